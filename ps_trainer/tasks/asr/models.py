"""The acoustic models, by the name that --model gives."""

from collections.abc import Callable
from typing import Protocol

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.tasks.asr.bilstm import BiLSTM
from ps_trainer.tasks.asr.conv import Conv
from ps_trainer.tasks.asr.deepspeech import DeepSpeech
from ps_trainer.tasks.asr.glu import Glu
from ps_trainer.tasks.base import Mode, Weights, WeightSpec
from ps_trainer.tasks.features import Frontend


class AcousticModel(Protocol):
    """It may also have `Options`, `stride`, `output_lengths` and `layers_from_last`: see docs/extending.md."""

    frontend: Frontend
    weight_specs: dict[str, WeightSpec]

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Frames x batch x classes, with the blank last. Padding changes no frame."""


MODELS: dict[str, Callable[[Settings, int], AcousticModel]] = {
    "deepspeech": DeepSpeech,
    "bilstm": BiLSTM,
    "conv": Conv,
    "glu": Glu,
}
