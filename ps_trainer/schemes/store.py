"""The weights and Adam's state: an equal slice of each on every ps, updated where it lives."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import TrainingSettings
from ps_trainer.data.audio import Floats
from ps_trainer.schemes.base import Workforce
from ps_trainer.schemes.layout import Layout

_MOMENTS = ("first_moment/", "second_moment/")


class Shard(NamedTuple):
    weights: tf.Variable
    first_moment: tf.Variable
    second_moment: tf.Variable
    updates: tf.Variable


class WeightStore:
    def __init__(
        self, workforce: Workforce, layout: Layout, settings: TrainingSettings, weights: Arrays, optimiser: Arrays
    ) -> None:
        """`optimiser` is empty for a new run."""
        self._layout, self._settings = layout, settings
        vectors = [layout.flatten(weights)]
        vectors += [layout.flatten(optimiser, name) if optimiser else np.zeros_like(vectors[0]) for name in _MOMENTS]
        updates = np.float64(optimiser.get("updates", 0))
        slices = zip(*(np.array_split(vector, workforce.parameter_servers or 1) for vector in vectors), strict=True)
        self.shards = [
            Shard(*(workforce.variable(value, index) for value in (*values, updates)))
            for index, values in enumerate(slices)
        ]

    @property
    def devices(self) -> list[str]:
        return [shard.weights.device for shard in self.shards]

    def pull(self, dtype: tf.DType) -> tf.Tensor:
        parts = []
        for shard in self.shards:
            with tf.device(shard.weights.device):  # cast before the network, not after
                parts.append(tf.cast(shard.weights.read_value(), dtype))
        return tf.concat(parts, axis=0)

    def apply(self, gradient: tf.Tensor, learning_rate: tf.Tensor) -> None:
        settings = self._settings
        parts = tf.split(gradient, [shard.weights.shape[0] for shard in self.shards])
        for shard, part in zip(self.shards, parts, strict=True):
            with tf.device(shard.weights.device):
                updates = tf.cast(shard.updates.assign_add(1), tf.float32)
                tf.raw_ops.ResourceApplyAdam(
                    var=shard.weights.handle,
                    m=shard.first_moment.handle,
                    v=shard.second_moment.handle,
                    beta1_power=settings.beta1**updates,
                    beta2_power=settings.beta2**updates,
                    lr=learning_rate,
                    beta1=settings.beta1,
                    beta2=settings.beta2,
                    epsilon=settings.epsilon,
                    grad=part,
                    use_locking=True,
                )

    def state(self) -> tuple[Arrays, Arrays]:
        def joined(part: str) -> Floats:
            return np.concatenate([getattr(shard, part).numpy() for shard in self.shards])

        optimiser = {"updates": np.asarray(self.shards[0].updates.numpy())}
        for name in _MOMENTS:
            optimiser |= self._layout.arrays(joined(name.rstrip("/")), name)
        return self._layout.arrays(joined("weights")), optimiser
