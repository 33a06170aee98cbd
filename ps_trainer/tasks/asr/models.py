"""The acoustic models, by the name that --model gives."""

from collections.abc import Callable
from typing import Protocol

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks.asr.bilstm import BiLSTM
from ps_trainer.tasks.asr.deepspeech import DeepSpeech
from ps_trainer.tasks.base import Mode, Weights, WeightSpec
from ps_trainer.tasks.features import Frontend


class AcousticModel(Protocol):
    frontend: Frontend
    weight_specs: dict[str, WeightSpec]
    layers_from_last: list[str]

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Frames x batch x classes. Whatever stands past an utterance's length must not change its frames."""


MODELS: dict[str, Callable[[Settings, int], AcousticModel]] = {"deepspeech": DeepSpeech, "bilstm": BiLSTM}
