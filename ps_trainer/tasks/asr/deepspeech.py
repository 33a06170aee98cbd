"""DeepSpeech 0.9.3: three clipped dense layers, one forward LSTM, a clipped dense layer and the output."""

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, Weights
from ps_trainer.tasks.features import MFCC, Frontend
from ps_trainer.tasks.lstm import lstm, lstm_specs

CONTEXT = 9
NORM_EPSILON = 1e-12


class DeepSpeech:
    frontend: Frontend = MFCC

    def __init__(self, settings: Settings, classes: int) -> None:
        self._settings = settings
        self.layers_from_last = ["layer_6", "layer_5", "lstm", "layer_3", "layer_2"]
        rates = settings.dropout_rate2, settings.dropout_rate3, settings.dropout_rate6
        self._dropout_rates = dict(zip(("layer_2", "layer_3", "layer_5"), rates, strict=True))
        width = settings.n_hidden
        self.weight_specs = {
            **layers.dense_specs("layer_1", (2 * CONTEXT + 1) * MFCC.width, width),
            **layers.dense_specs("layer_2", width, width),
            **layers.dense_specs("layer_3", width, width),
            **lstm_specs("lstm", width, width),
            **layers.dense_specs("layer_5", width, width),
            **layers.output_specs("layer_6", width, classes),
        }
        if settings.layer_norm:
            for name in ("layer_1", "layer_2", "layer_3", "layer_5"):
                self.weight_specs |= layers.layer_norm_specs(name, width)

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        hidden = layers.with_context(features, lengths, CONTEXT)
        for name in ("layer_1", "layer_2", "layer_3"):
            hidden = self._clipped(weights, name, hidden, mode)
        hidden = lstm(weights, "lstm", hidden, lengths, mode)
        return layers.dense(weights, "layer_6", self._clipped(weights, "layer_5", hidden, mode))

    def _clipped(self, weights: Weights, name: str, inputs: tf.Tensor, mode: Mode) -> tf.Tensor:
        # relu6 clips both ends in one pass, and so does its gradient.
        stretch = self._settings.relu_clip / 6
        hidden = tf.nn.relu6(layers.dense(weights, name, inputs) * (1 / stretch)) * stretch
        if self._settings.layer_norm:
            hidden = layers.layer_norm(weights, name, hidden, NORM_EPSILON)
        rate = self._dropout_rates.get(name)
        return layers.dropout(hidden, self._settings.dropout_rate if rate is None else rate, mode, name)
