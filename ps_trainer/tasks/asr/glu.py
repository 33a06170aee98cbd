"""Gated convolutions on patches of log-mel features: the model of the general recipe.

Its first layer applies the same filters at every frequency, which is most of its gain over `conv` on little data.
"""

import math
from typing import Literal

import numpy as np
import tensorflow as tf
from pydantic import Field

from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import Floats
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, Weights, WeightSpec
from ps_trainer.tasks.convolutions import in_time, in_time_spec
from ps_trainer.tasks.features import Frontend, LogMelOptions

_HOP = 4  # frames and bands from one patch to the next. A patch is twice as long and as high
_WIDTH_OVER_FILTERS = 4
# Most frames are blanks. A model that must first learn that turns its blocks to making a constant, and at the rate of
# many workers it then cannot learn from the sound. So the blank starts with these odds, and the blocks start small.
_BLANK_ODDS = 3


class Glu:
    class Options(LogMelOptions):
        mel_bands: int = Field(40, ge=2 * _HOP, le=256, multiple_of=_HOP)
        frame_stride: Literal[1, 2, 4] = 2

    def __init__(self, settings: Settings, classes: int) -> None:
        options, width = settings.options(self.Options), settings.n_hidden
        self.frontend: Frontend = options.frontend()
        self.stride, self._classes, self._dropout_rate = options.frame_stride, classes, settings.dropout_rate
        self._blocks = [f"block_{number}" for number in range(1, settings.n_layers + 1)]
        self._patches, filters = options.mel_bands // _HOP - 1, max(1, width // _WIDTH_OVER_FILTERS)
        self.weight_specs = layers.dense_specs("patches", (2 * _HOP) ** 2, filters)
        self.weight_specs |= layers.dense_specs("input", self._patches * filters, width)
        for block in self._blocks:
            self.weight_specs[f"{block}/in_time"] = in_time_spec(settings.kernel_size, width)
            self.weight_specs |= layers.dense_specs(f"{block}/gate", width, width)
            self.weight_specs[f"{block}/value"] = WeightSpec((width, width), layers.glorot_uniform)
            self.weight_specs[f"{block}/out"] = WeightSpec((width, width), self._small)
        self.weight_specs |= layers.output_specs("output", width, classes * _HOP // self.stride)
        self.weight_specs["output/bias"] = self.weight_specs["output/bias"]._replace(initialise=self._mostly_blank)
        self.layers_from_last = ["output", *reversed(self._blocks)]

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        hidden = layers.dense(weights, "input", self._filtered(weights, layers.masked(features, lengths)))
        starts = _HOP * tf.range(tf.shape(hidden)[0])
        inside = tf.cast(starts[:, None, None] < lengths[None, :, None], hidden.dtype)
        for block in self._blocks:
            branch = in_time(layers.rms_norm(hidden, inside), weights[f"{block}/in_time"])
            gate = tf.nn.relu(layers.dense(weights, f"{block}/gate", branch))
            branch = layers.dropout(
                gate * layers.affine(branch, weights[f"{block}/value"]), self._dropout_rate, mode, block
            )
            hidden += layers.affine(branch, weights[f"{block}/out"])
        # The blocks run at a quarter of the input's rate, which is too few frames for CTC to spell fluent speech.
        outputs, batch = layers.dense(weights, "output", layers.rms_norm(hidden, inside)), tf.shape(hidden)[1]
        outputs = tf.transpose(tf.reshape(outputs, [-1, batch, _HOP // self.stride, self._classes]), [0, 2, 1, 3])
        return tf.reshape(outputs, [-1, batch, self._classes])[
            : (tf.shape(features)[0] + self.stride - 1) // self.stride
        ]

    def _small(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return np.asarray(layers.glorot_uniform(generator, shape) / len(self._blocks), np.float32)

    def _mostly_blank(self, _: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        biases = np.zeros(shape, np.float32)
        biases[self._classes - 1 :: self._classes] = math.log(_BLANK_ODDS * (self._classes - 1))
        return biases

    def _filtered(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        """For every fourth frame, the filters' responses to its patches."""
        frames, batch = tf.shape(features)[0], tf.shape(features)[1]
        padded = tf.pad(features, [[_HOP // 2, -frames % _HOP + _HOP // 2], [0, 0], [0, 0]])
        tiles = tf.transpose(tf.reshape(padded, [-1, _HOP, batch * (self._patches + 1), _HOP]), [0, 2, 1, 3])
        tiles = tf.reshape(tiles, [-1, batch, self._patches + 1, _HOP**2])
        tiles = tf.concat([tiles[:-1], tiles[1:]], 3)
        patches = tf.reshape(tf.concat([tiles[:, :, :-1], tiles[:, :, 1:]], 3), [-1, 1, (2 * _HOP) ** 2])
        responses = tf.nn.relu(layers.dense(weights, "patches", patches))
        return tf.reshape(responses, [-1, batch, self._patches * responses.shape[-1]])
