"""A task whose step costs next to nothing: one layer on each clip's first frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.data.rows import Row
from ps_trainer.tasks import layers
from ps_trainer.tasks.audio_task import AudioTask
from ps_trainer.tasks.base import Batch, Mode, Weights


class Stub(AudioTask):
    def __init__(self, settings: Settings, _state: object = None) -> None:
        super().__init__(settings)
        self.weight_specs = layers.dense_specs("only", self.frontend.width, 10)

    def outputs(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        return tf.matmul(features[0], weights["only/weights"]) + weights["only/bias"]

    def targets(self, rows: Sequence[Row], lengths: Any) -> Batch:
        return (np.array([len(row.text) for row in rows], np.int32),)

    def loss(self, weights: Weights, outputs: tf.Tensor, lengths: tf.Tensor, *targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets[0], outputs)
