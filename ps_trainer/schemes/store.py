"""The weights and Adam's state: an equal slice of each on every ps, updated where it lives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.config.settings import TrainingSettings
from ps_trainer.schemes.base import Workforce
from ps_trainer.schemes.layout import Layout
from ps_trainer.schemes.optimiser import AdamVariables, apply_adam

_MOMENTS = ("first_moment", "second_moment")


def sliced(workforce: Workforce, vector: Any) -> list[tf.Variable]:
    parts = np.array_split(vector, workforce.parameter_servers or 1)
    return [workforce.variable(part, index) for index, part in enumerate(parts)]


def pull(slices: Sequence[tf.Variable], dtype: tf.DType) -> tf.Tensor:
    parts = []
    for variable in slices:
        with tf.device(variable.device):  # cast before the network, not after
            parts.append(tf.cast(variable.read_value(), dtype))
    return tf.concat(parts, axis=0)


def split_like(slices: Sequence[tf.Variable], vector: tf.Tensor) -> list[tf.Tensor]:
    return list(tf.split(vector, [variable.shape[0] for variable in slices]))


class WeightStore:
    def __init__(self, workforce: Workforce, layout: Layout, settings: TrainingSettings, start: Snapshot) -> None:
        """Adam starts afresh if the snapshot has no state for it."""
        self._layout, self._settings = layout, settings
        self.weights = sliced(workforce, layout.flatten(start.weights))
        updates = np.float64(start.optimiser.get("updates", 0))
        moments = [
            sliced(workforce, layout.flatten(start.optimiser, f"{name}/") if updates else np.zeros(layout.size, "f4"))
            for name in _MOMENTS
        ]
        self._shards = [
            AdamVariables(weights, first, second, workforce.variable(updates, index))
            for index, (weights, first, second) in enumerate(zip(self.weights, *moments, strict=True))
        ]
        self.nbytes = 3 * 4 * layout.size

    def updates(self) -> tf.Tensor:
        return self._shards[0].updates.read_value()

    def apply(self, slices: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        for shard, gradient in zip(self._shards, slices, strict=True):
            with tf.device(shard.weights.device):
                apply_adam(self._settings, shard, gradient, rate)

    def state(self) -> tuple[Arrays, Arrays]:
        def arrays(part: str, prefix: str = "") -> Arrays:
            return self._layout.arrays(np.concatenate([getattr(shard, part).numpy() for shard in self._shards]), prefix)

        optimiser = {"updates": np.asarray(self._shards[0].updates.numpy())}
        for name in _MOMENTS:
            optimiser |= arrays(name, f"{name}/")
        return arrays("weights"), optimiser
