"""CTC's loss and greedy decoding. The blank is the last class."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from ps_trainer.data.audio import Floats
from ps_trainer.tasks import layers

NO_LABEL = -1  # pads the labels of a batch

# TensorFlow's op takes the softmax in float32, where a class further below the best than this has probability zero
# and the loss becomes infinite.
_LOGIT_RANGE = 80.0
_CUDNN_MOST_LABELS = 255


def ctc_losses(logits: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """A loss for each utterance. Logits on a GPU stay there, unless a transcript is too long for cuDNN."""
    logits = tf.cast(logits, tf.float32)
    floor = tf.reduce_max(logits, axis=2, keepdims=True) - _LOGIT_RANGE
    raised = logits + tf.stop_gradient(tf.nn.relu(floor - logits))
    with tf.device(layers.HOST):  # both ops read their labels there
        positions = tf.where(labels != NO_LABEL)
        values = tf.gather_nd(labels, positions)
        values_after_blank = values + 1
    shared = {"labels_indices": positions, "sequence_length": lengths}

    def on_cpu(inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(tf.raw_ops.CTCLoss(inputs=inputs, labels_values=values, **shared))

    def on_gpu(inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """cuDNN's blank is the first class, and it need not write the gradient of the padding."""
        blank_first = tf.roll(inputs, 1, axis=2)
        losses, gradient = tf.raw_ops.CTCLossV2(inputs=blank_first, labels_values=values_after_blank, **shared)
        return losses, layers.masked(tf.roll(gradient, -1, axis=2), lengths)

    @tf.custom_gradient  # each op returns its own gradient, so the backward pass needs no branch
    def on_either(inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        fits = tf.shape(labels)[1] <= _CUDNN_MOST_LABELS
        losses, gradient = tf.cond(fits, lambda: on_gpu(inputs), lambda: on_cpu(inputs))
        return losses, lambda upstream: gradient * upstream[:, None]

    is_on_gpu = tf.DeviceSpec.from_string(raised.device).device_type == "GPU"
    return on_either(raised) if is_on_gpu else on_cpu(raised)[0]


def greedy_texts(logits: tf.Tensor, lengths: tf.Tensor, labels: list[str]) -> tf.Tensor:
    """One string for each utterance: each frame's best class, without repeats, blanks or stray spaces."""
    best = tf.transpose(tf.argmax(logits, axis=2, output_type=tf.int32))
    previous = tf.pad(best, [[0, 0], [1, 0]], constant_values=NO_LABEL)[:, :-1]
    spoken = (best != previous) & tf.sequence_mask(lengths, tf.shape(best)[1])
    texts = tf.strings.reduce_join(tf.gather([*labels, ""], tf.where(spoken, best, len(labels))), axis=1)
    return tf.strings.strip(tf.strings.regex_replace(texts, " +", " "))


def greedy_text(logits: Floats, labels: Sequence[str]) -> str:
    """The same for one utterance, outside a graph."""
    return path_text(logits.argmax(axis=1).tolist(), labels)


def path_text(path: Iterable[int], labels: Sequence[str]) -> str:
    """The text of a path, which has a class for each frame."""
    return spelt((each for each, _ in itertools.groupby(path) if each < len(labels)), labels)


def spelt(classes: Iterable[int], labels: Sequence[str]) -> str:
    return unicodedata.normalize("NFC", " ".join("".join(labels[each] for each in classes).split()))
