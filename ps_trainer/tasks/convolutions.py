"""A residual stack of time-channel-separable convolutions, in the line of wav2letter and QuartzNet.

Each frame is normalised alone. Unlike batch normalisation, that keeps no running statistics for workers to disagree
on, and neither padding nor the other clips of a batch play any part.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, Weights, WeightSpec


class ConvolutionStack:
    def __init__(self, settings: Settings, inputs: int) -> None:
        self._dropout_rate, self.stride, width = settings.dropout_rate, settings.frame_stride, settings.n_hidden
        self.blocks = [f"block_{number}" for number in range(1, settings.n_layers + 1)]
        self.weight_specs = layers.dense_specs("input", 3 * self.stride * inputs, width)
        for block in self.blocks:
            self.weight_specs |= layers.layer_norm_specs(block, width)
            self.weight_specs[f"{block}/in_time"] = in_time_spec(settings.kernel_size, width)
            self.weight_specs |= layers.dense_specs(f"{block}/mix", width, width)
            self.weight_specs |= layers.dense_specs(f"{block}/out", width, width)
        self.weight_specs |= layers.layer_norm_specs("output", width)

    def __call__(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        """One frame for each `stride` of the input's."""
        features, lengths = layers.stacked(features, lengths, self.stride)
        inside = tf.cast(tf.range(tf.shape(features)[0])[:, None, None] < lengths[None, :, None], features.dtype)
        hidden = layers.dense(weights, "input", layers.with_context(features, lengths, 1))
        for block in self.blocks:
            branch = in_time(layers.layer_norm(weights, block, hidden) * inside, weights[f"{block}/in_time"])
            branch = tf.nn.relu(layers.dense(weights, f"{block}/mix", branch))
            hidden += layers.dense(weights, f"{block}/out", layers.dropout(branch, self._dropout_rate, mode, block))
        return layers.layer_norm(weights, "output", hidden)


def in_time_spec(taps: int, width: int) -> WeightSpec:
    return WeightSpec((taps, width), _near_identity, mixes_features=False)


def in_time(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Each channel convolved with its own odd-sized column of the kernel. The batch stands for an image's width."""
    steps, shape = [1, 1, 1, 1], [kernel.shape[0], 1, kernel.shape[1], 1]

    @tf.custom_gradient  # on a CPU, TensorFlow's own gradient for the image is three times as slow as a convolution
    def convolve(image: tf.Tensor, filters: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.nn.depthwise_conv2d(image, filters, steps, "SAME"), lambda upstream: (
            tf.nn.depthwise_conv2d(upstream, tf.reverse(filters, [0]), steps, "SAME"),
            tf.nn.depthwise_conv2d_backprop_filter(image, shape, upstream, steps, "SAME"),
        )

    # Indexing would copy the tensor in the backward pass, and these do not.
    return tf.squeeze(convolve(tf.expand_dims(inputs, 0), tf.reshape(kernel, shape)), 0)


def _near_identity(generator: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """A random kernel with a peak at its centre, so that the convolution starts near the identity."""
    kernel = generator.normal(0, 0.5 / math.sqrt(shape[0]), shape)
    kernel[shape[0] // 2] += 0.7
    return kernel
