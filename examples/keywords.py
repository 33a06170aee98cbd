"""Keyword spotting as a task of your own: which of the training set's words does a clip hold? From the clone's root:

./run-cluster.sh --task examples.keywords:KeywordSpotting --n_hidden 64 --n_layers 3 --epochs 20 --learning_rate 0.005 \
  --train_files ps_trainer/demo/corpus/train.csv --dev_files ps_trainer/demo/corpus/dev.csv --checkpoint_dir run
"""

import numpy as np
import tensorflow as tf

from ps_trainer.tasks import layers
from ps_trainer.tasks.audio_task import AudioTask
from ps_trainer.tasks.convolutions import ConvolutionStack


class KeywordSpotting(AudioTask):
    needs_text = True
    target_spec = (tf.TensorSpec([None, None], tf.float32),)

    def __init__(self, settings, state=None):
        super().__init__(settings)
        self.words = (
            state["words"] if state else sorted({word for row in self.training_rows for word in row.text.split()})
        )
        self.stack = ConvolutionStack(settings, self.frontend.width)
        self.weight_specs = self.stack.weight_specs | layers.output_specs("words", settings.n_hidden, len(self.words))

    def state(self):
        return {"words": self.words}

    def outputs(self, weights, features, lengths, mode):
        """Each word's logit is that of the frame which is surest of it."""
        logits = layers.dense(weights, "words", self.stack(weights, features, lengths, mode))
        is_inside = tf.range(tf.shape(logits)[0])[:, None, None] * self.stack.stride < lengths[:, None]
        return tf.reduce_max(tf.where(is_inside, logits, logits.dtype.min), axis=0)

    def targets(self, rows, lengths):
        return (np.array([[word in row.text.split() for word in self.words] for row in rows], np.float32),)

    def loss(self, weights, outputs, lengths, is_spoken):
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(is_spoken, outputs), axis=1)

    def errors(self, outputs, is_spoken):
        """A clip is wrong if any word is missed or made up."""
        return np.any((outputs.numpy() > 0) != is_spoken, axis=1)
