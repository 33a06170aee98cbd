"""Separable convolutions on log-mel features."""

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, Weights
from ps_trainer.tasks.convolutions import ConvolutionStack
from ps_trainer.tasks.features import Frontend, LogMelOptions


class Conv:
    Options = LogMelOptions

    def __init__(self, settings: Settings, classes: int) -> None:
        self.frontend: Frontend = settings.options(self.Options).frontend()
        self._stack = ConvolutionStack(settings, self.frontend.width)
        self.weight_specs = self._stack.weight_specs | layers.output_specs("output", settings.n_hidden, classes)
        self.layers_from_last = ["output", *reversed(self._stack.blocks)]

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        return layers.dense(weights, "output", self._stack(weights, features, lengths, mode))
