"""Layers as functions of their weights. Sequences are time-major: frames x batch x width."""

import math
import zlib
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.tasks.base import Mode, Weights, WeightSpec

# For arithmetic on shapes, seeds and labels. GPU kernels read those from the host, and would wait for a copy back.
HOST = "/device:CPU:0"


def glorot_uniform(generator: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    return (generator.random(shape, np.float32) * 2 - 1) * math.sqrt(6 / sum(shape))


def filled(width: int, value: float) -> WeightSpec:
    return WeightSpec((width,), lambda _, shape: np.full(shape, value))


def for_sums(dtype: tf.DType) -> tf.DType:
    """The type to accumulate in: 16 bits lose too much in a long sum."""
    return tf.float32 if dtype.size == 2 else dtype


def dense_specs(name: str, inputs: int, outputs: int) -> dict[str, WeightSpec]:
    return {f"{name}/weights": WeightSpec((inputs, outputs), glorot_uniform), f"{name}/bias": filled(outputs, 0)}


def output_specs(name: str, inputs: int, classes: int) -> dict[str, WeightSpec]:
    """A dense layer with a column for each class."""
    return {name: spec._replace(mixes_features=False) for name, spec in dense_specs(name, inputs, classes).items()}


def dense(weights: Weights, name: str, inputs: tf.Tensor) -> tf.Tensor:
    return affine(inputs, weights[f"{name}/weights"], weights[f"{name}/bias"])


def affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    """All frames in one matrix product."""
    outputs = tf.matmul(tf.reshape(inputs, [-1, kernel.shape[0]]), kernel)
    outputs = outputs if bias is None else tf.nn.bias_add(outputs, bias)
    return tf.reshape(outputs, [tf.shape(inputs)[0], tf.shape(inputs)[1], kernel.shape[1]])


def layer_norm_specs(name: str, width: int) -> dict[str, WeightSpec]:
    return {f"{name}/gamma": filled(width, 1), f"{name}/beta": filled(width, 0)}


def layer_norm(weights: Weights, name: str, inputs: tf.Tensor, epsilon: float = 1e-5) -> tf.Tensor:
    """Normalises each frame by itself, so padding has no effect."""
    return standardised(inputs, epsilon) * weights[f"{name}/gamma"] + weights[f"{name}/beta"]


def standardised(inputs: tf.Tensor, epsilon: float) -> tf.Tensor:
    @tf.custom_gradient  # half the passes over memory of the automatic gradient
    def standardise(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
        centred = values - _mean(values)
        scale = tf.math.rsqrt(_mean(tf.square(centred)) + epsilon)
        outputs = centred * scale
        return outputs, lambda upstream: (upstream - _mean(upstream) - outputs * _mean(upstream * outputs)) * scale

    return tf.cast(standardise(tf.cast(inputs, for_sums(inputs.dtype))), inputs.dtype)


def rms_norm(inputs: tf.Tensor, inside: tf.Tensor) -> tf.Tensor:
    """Each frame with a root mean square of 1, or of 0 where it is not `inside` its utterance."""
    dtype = for_sums(inputs.dtype)

    @tf.custom_gradient
    def normalise(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
        scale = tf.math.rsqrt(_mean(tf.square(values)) + 1e-5) * tf.cast(inside, dtype)
        outputs = values * scale
        return outputs, lambda upstream: (upstream - outputs * _mean(upstream * outputs)) * scale

    return tf.cast(normalise(tf.cast(inputs, dtype)), inputs.dtype)


def _mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, axis=-1, keepdims=True)


def dropout(inputs: tf.Tensor, rate: float, mode: Mode, name: str) -> tf.Tensor:
    """The mask depends only on the mode's seed and the name, so a resumed run repeats it."""
    if mode.seed is None or rate == 0:
        return inputs
    # Random bits are the cost here, so each 32 of them decide two outputs.
    size = tf.size(inputs, tf.int64)
    with tf.device(HOST):
        seed = tf.bitwise.bitwise_xor(mode.seed, tf.constant([zlib.crc32(name.encode()) << 31, 0], tf.int64))
        pairs, begin, end, step = (tf.cast([each], tf.int64) for each in ((size + 1) // 2, 0, size, 1))
    bits = tf.raw_ops.StatelessRandomUniformFullInt(shape=pairs, seed=seed, dtype=tf.int32)
    halves = tf.reshape(tf.bitcast(bits, tf.int16), [-1])
    draws = tf.reshape(tf.strided_slice(halves, begin, end, step), tf.shape(inputs))  # Slice has no GPU kernel
    kept = draws >= tf.constant(int(rate * 2**16) - 2**15, tf.int16)
    return inputs * (tf.cast(kept, inputs.dtype) * (1 / (1 - rate)))


def masked(frames: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """The frames, with zeros beyond the end of each utterance."""
    inside = tf.range(tf.shape(frames)[0])[:, None, None] < lengths[None, :, None]
    return tf.where(inside, frames, tf.zeros([], frames.dtype))


def with_context(frames: tf.Tensor, lengths: tf.Tensor, context: int) -> tf.Tensor:
    """Each frame joined with `context` before and after it, and zeros beyond the ends of its own utterance."""
    count = tf.shape(frames)[0]
    padded = tf.pad(masked(frames, lengths), [[context, context], [0, 0], [0, 0]])
    return tf.concat([padded[offset : offset + count] for offset in range(2 * context + 1)], axis=2)


def stacked(frames: tf.Tensor, lengths: tf.Tensor, stride: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each `stride` frames joined as one, with zeros beyond the end of an utterance; and the new lengths."""
    if stride == 1:
        return frames, lengths
    whole = tf.pad(masked(frames, lengths), [[0, -tf.shape(frames)[0] % stride], [0, 0], [0, 0]])
    return tf.concat([whole[offset::stride] for offset in range(stride)], axis=2), (lengths + stride - 1) // stride


def mean_over_time(frames: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Each utterance's mean frame, without its padding: batch x width, in float32."""
    inside = tf.cast(masked(frames, lengths), tf.float32)
    return tf.squeeze(tf.reduce_sum(inside, axis=0, keepdims=True), 0) / tf.cast(lengths, tf.float32)[:, None]
