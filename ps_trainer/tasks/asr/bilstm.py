"""A stack of bidirectional LSTMs on log-mel features, with layer normalisation and residual connections."""

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, Weights
from ps_trainer.tasks.features import Frontend, LogMelOptions
from ps_trainer.tasks.lstm import bidirectional_lstm, lstm_specs

_CONTEXT = 2


class BiLSTM:
    Options = LogMelOptions

    def __init__(self, settings: Settings, classes: int) -> None:
        self.frontend: Frontend = settings.options(self.Options).frontend()
        self._dropout_rate = settings.dropout_rate
        self._blocks = [f"block_{number}" for number in range(1, settings.n_layers + 1)]
        self.layers_from_last = ["output", *reversed(self._blocks)]
        width = settings.n_hidden  # of each direction
        self.weight_specs = layers.dense_specs("input", (2 * _CONTEXT + 1) * self.frontend.width, 2 * width)
        for block in self._blocks:
            self.weight_specs |= layers.layer_norm_specs(block, 2 * width)
            for direction in ("forward", "backward"):
                self.weight_specs |= lstm_specs(f"{block}/{direction}", 2 * width, width, forget_bias=1.0)
        self.weight_specs |= layers.layer_norm_specs("output", 2 * width)
        self.weight_specs |= layers.output_specs("output", 2 * width, classes)

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        def normalised(name: str, inputs: tf.Tensor) -> tf.Tensor:
            return layers.dropout(layers.layer_norm(weights, name, inputs), self._dropout_rate, mode, name)

        hidden = tf.nn.relu(layers.dense(weights, "input", layers.with_context(features, lengths, _CONTEXT)))
        for block in self._blocks:
            hidden += bidirectional_lstm(weights, block, normalised(block, hidden), lengths, mode)
        return layers.dense(weights, "output", normalised("output", hidden))
