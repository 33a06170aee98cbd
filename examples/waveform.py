"""A recogniser on raw samples, with settings of its own: it learns its filters. From the clone's root:

./run-cluster.sh --model examples.waveform:LearntFilters --model_settings filters=48 --epochs 40 --learning_rate 0.003 \
  --train_files ps_trainer/demo/corpus/train.csv --dev_files ps_trainer/demo/corpus/dev.csv --checkpoint_dir run
"""

import tensorflow as tf
from pydantic import BaseModel, Field

from ps_trainer.tasks import layers
from ps_trainer.tasks.base import WeightSpec
from ps_trainer.tasks.convolutions import ConvolutionStack
from ps_trainer.tasks.features import RawSamples


class LearntFilters:
    class Options(BaseModel):
        filters: int = Field(64, ge=1)
        taps: int = Field(128, ge=1)  # samples that a filter spans
        hop: int = Field(32, ge=1)  # samples between its outputs
        pooling: int = Field(10, ge=1)  # outputs that make one frame
        n_hidden: int = 64  # a field that is named after a flag gives the flag another default

    def __init__(self, settings, classes):
        self.options = options = settings.options(self.Options)
        self.stack = ConvolutionStack(settings, options.filters)
        self.stride = options.hop * options.pooling * self.stack.stride
        self.frontend = RawSamples(least_samples=options.taps + options.hop * (options.pooling - 1))
        self.weight_specs = {
            "filters/kernel": WeightSpec((options.taps, 1, options.filters), layers.glorot_uniform),
            **self.stack.weight_specs,
            **layers.output_specs("output", settings.n_hidden, classes),
        }

    def frames(self, samples):
        """Only whole frames count, so that none reaches into the padding."""
        return ((samples - self.options.taps) // self.options.hop + 1) // self.options.pooling

    def output_lengths(self, lengths):
        return (self.frames(lengths) + self.stack.stride - 1) // self.stack.stride

    def logits(self, weights, features, lengths, mode):
        filtered = tf.nn.conv1d(tf.transpose(features, [1, 0, 2]), weights["filters/kernel"], self.options.hop, "VALID")
        levels = tf.nn.avg_pool1d(tf.abs(filtered), self.options.pooling, self.options.pooling, "VALID")
        frames = tf.transpose(tf.math.log(levels + 0.01), [1, 0, 2])
        return layers.dense(weights, "output", self.stack(weights, frames, self.frames(lengths), mode))
