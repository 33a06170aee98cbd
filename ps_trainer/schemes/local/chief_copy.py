"""The chief's copy of the model under local. It follows the ps's changes as a worker does, so a snapshot is free.

Workers start from Nesterov's look-ahead, `model + momentum * velocity`. The model itself scores better, so the chief
also tracks the lead of the one over the other.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.data.audio import Floats
from ps_trainer.engine.buckets import Bucket, Buckets
from ps_trainer.engine.graphs import in_turn
from ps_trainer.schemes.local.outer import OuterStore

_VELOCITY = "outer_velocity/"


class ChiefCopy:
    def __init__(self, buckets: Buckets, store: OuterStore, momentum: float, start: Snapshot) -> None:
        """It also gives the store its starting values."""
        self._buckets, self._store, self._momentum = buckets, store, momentum
        self._ahead, self._leads = [], []
        # The lead is small and forgets its rounding, so 16 bits do where memory is scarce.
        dtype = tf.bfloat16 if buckets.parameters.is_large else tf.float32
        # The velocity belongs to its run: a new one that starts from these weights begins at rest.
        needed = {_VELOCITY + name for name in buckets.parameters.trained}
        is_moving = start.progress.steps and needed <= set(start.optimiser)
        for bucket in buckets:
            model, velocity = bucket.pack(start.weights), bucket.pack(start.optimiser, _VELOCITY) if is_moving else None
            ahead = model if velocity is None else model + momentum * velocity
            store.load(bucket, ahead, velocity)
            self._ahead.append(tf.Variable(ahead))
            self._leads.append(tf.Variable(tf.cast(ahead - model, dtype)))

    def follow(self) -> None:
        """In a graph, after the store has applied a round."""

        def move(bucket: Bucket) -> tf.Operation:
            ahead, lead, momentum = self._ahead[bucket.number], self._leads[bucket.number], self._momentum
            with tf.device(ahead.device):
                change = self._store.last_change(bucket)
                ahead.assign_add(change)
                value = (tf.cast(lead, tf.float32) + change) * (momentum / (1 + momentum))
                return lead.assign(tf.cast(value, lead.dtype), read_value=False)

        in_turn(self._buckets, move)

    def weights(self) -> Arrays:
        models = (np.asarray(ahead - lead) for ahead, lead in zip(self._ahead, self._read_leads(), strict=True))
        return dict(self._buckets.unpack(zip(self._buckets, models, strict=True)))

    def velocity(self) -> Iterator[tuple[str, Floats]]:
        """The ps's, which the lead gives with no traffic."""
        if self._momentum:
            velocities = (np.asarray(lead / self._momentum) for lead in self._read_leads())
            yield from self._buckets.unpack(zip(self._buckets, velocities, strict=True), _VELOCITY)

    def _read_leads(self) -> Iterator[tf.Tensor]:
        return (tf.cast(lead, tf.float32) for lead in self._leads)
