"""The ps's side of local rounds: slots for the workers' differences, and the outer optimiser that applies them.

The weights only ever change by a compressed message, which the ps keeps until the next round. Whoever holds the
previous weights can therefore catch up exactly for the price of that message.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ps_trainer.data.audio import Floats
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.buckets import Bucket, Buckets
from ps_trainer.engine.graphs import INTEGER, copy_to, in_turn, once_arrived, traced
from ps_trainer.engine.worker_variables import WorkerLocalVariable, resizable
from ps_trainer.schemes.local.codec import Codec


class _Stored(NamedTuple):
    """For one bucket."""

    weights: tf.Variable
    velocity: tf.Variable
    remainder: tf.Variable
    slots: Callable[[], WorkerLocalVariable]  # a message from each worker
    change: tf.Variable
    rounds: tf.Variable  # that have been applied
    codec: Codec


class OuterStore:
    def __init__(self, backend: Backend, buckets: Buckets, bits: int) -> None:
        self._buckets, self._stored, self._slots = buckets, [], 0
        for bucket in buckets:
            codec = Codec(bucket.shape, bits)
            floats = [(bucket.shape, tf.float32)] * 3
            others = [(codec.shape, tf.uint8), ((), tf.int64)]
            weights, velocity, remainder, change, rounds = (
                backend.zeros(shape, dtype, bucket.shard) for shape, dtype in (*floats, *others)
            )
            slots = resizable(rounds.device, (None, *codec.shape), tf.uint8)
            self._stored.append(_Stored(weights, velocity, remainder, slots, change, rounds, codec))
        self.weights = [stored.weights for stored in self._stored]
        self.weight_bytes = 4 * buckets.parameters.trained_size
        self.message_bytes = sum(stored.codec.nbytes for stored in self._stored)
        self._blank_slots = traced(self._blank, INTEGER)
        self.make_slots(backend.workers)

    def make_slots(self, count: int) -> None:
        """Between rounds."""
        if count != self._slots:
            self._slots = count
            self._blank_slots(tf.constant(count, tf.int64))

    def _blank(self, count: tf.Tensor) -> None:
        for stored in self._stored:
            with tf.device(stored.rounds.device):  # so that the zeros do not cross the network
                stored.slots().assign(tf.zeros([count, *stored.codec.shape], tf.uint8))

    def load(self, bucket: Bucket, weights: Floats, velocity: Floats | None) -> None:
        self._stored[bucket.number].weights.assign(weights)
        if velocity is not None:
            self._stored[bucket.number].velocity.assign(velocity)

    def push(self, bucket: Bucket, round_number: tf.Tensor, slot: tf.Tensor, difference: tf.Tensor) -> tf.Tensor:
        """Overwrite a slot, which is safe to do twice. Returns what compression left out.

        The ps drops a message that arrives after its round has ended.
        """
        stored = self._stored[bucket.number]
        message, remainder = stored.codec.encode(difference)
        message = copy_to(stored.rounds.device, message)
        with tf.device(stored.rounds.device):
            rows = tf.cast(once_arrived([message], stored.rounds.read_value) == round_number, tf.int32)
            written = {"indices": slot[None][:rows], "updates": message[None][:rows]}
            tf.raw_ops.ResourceScatterUpdate(resource=stored.slots().handle, **written)
        return remainder

    def apply(self, momentum: float) -> None:
        """Nesterov's step on the sum of the slots."""

        def step(bucket: Bucket) -> tf.Tensor:
            stored = self._stored[bucket.number]
            codec, variable = stored.codec, stored.slots()
            with tf.device(stored.weights.device):
                with tf.control_dependencies([stored.rounds.assign_add(1, read_value=False)]):
                    slots = variable.read_value()
                _, total = tf.while_loop(
                    lambda slot, _: slot < tf.shape(slots)[0],
                    lambda slot, total: (slot + 1, total + codec.decode(slots[slot])),
                    (1, codec.decode(slots[0])),
                    parallel_iterations=1,
                )
                velocity = momentum * stored.velocity + total
                change, remainder = codec.encode(total + momentum * velocity + stored.remainder)
                variable.assign(tf.zeros_like(slots))  # for a lost worker's
                stored.velocity.assign(velocity)
                stored.remainder.assign(remainder)
                stored.change.assign(change)
                return stored.weights.assign_add(codec.decode(change), read_value=False)

        in_turn(self._buckets, step)

    def last_change(self, bucket: Bucket) -> tf.Tensor:
        """Decoded by the caller's own device, after the network."""
        stored = self._stored[bucket.number]
        return stored.codec.decode(stored.change.read_value())
