"""Variables that stay on whichever worker runs a closure, from one closure to the next.

The chief's graph only names them, so each worker finds its own, and one that has restarted finds them unset.
TensorFlow's experimental per-worker variables are not used, because they read stale values.
"""

from typing import Any

import tensorflow as tf

from ps_trainer.schemes.optimiser import AdamVariables
from ps_trainer.schemes.outer import OuterStore
from ps_trainer.schemes.store import pull


class Resident:
    """Make it inside the traced function, under the device that should hold it."""

    def __init__(self, name: str, shape: list[int], dtype: tf.DType = tf.float32) -> None:
        self._dtype = dtype
        self.handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=name)

    def is_set(self) -> tf.Tensor:
        return tf.raw_ops.VarIsInitializedOp(resource=self.handle)

    def read(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)

    def assign(self, value: Any) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=tf.cast(value, self._dtype))

    def assign_add(self, value: Any) -> tf.Tensor:
        tf.raw_ops.AssignAddVariableOp(resource=self.handle, value=tf.cast(value, self._dtype))
        return self.read()


class WorkerCopy:
    """What a worker keeps between rounds."""

    def __init__(self, name: str, size: int) -> None:
        self._size = size
        self._start, self.remainder, weights, first, second = (
            Resident(f"{name}_{part}", [size]) for part in ("start", "remainder", "weights", "first", "second")
        )
        self.adam = AdamVariables(weights, first, second, Resident(f"{name}_updates", [], tf.float64))
        self._round = Resident(f"{name}_round", [], tf.float64)

    def catch_up(self, store: OuterStore, round_number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Take the round's weights, and return them with the bytes that it took."""

        def begin() -> tf.Tensor:
            for vector in (self._start, self.remainder, self.adam.first_moment, self.adam.second_moment):
                vector.assign(tf.zeros([self._size]))
            self.adam.updates.assign(0)
            return tf.constant(-2, tf.float64)

        def pulled(weights: tf.Tensor, count: int) -> Any:
            return tf.ensure_shape(weights, [self._size]), tf.constant(count, tf.int64)

        rounds_behind = tf.cast(round_number, tf.float64) - tf.cond(self._round.is_set(), self._round.read, begin)
        start, count = tf.cond(
            rounds_behind == 1,
            lambda: pulled(self._start.read() + store.last_change(), store.message_bytes),
            lambda: tf.cond(
                rounds_behind == 0,  # it also took the closure of a worker that is away
                lambda: pulled(self._start.read(), 0),
                lambda: pulled(pull(store.weights, tf.float32), 4 * self._size),
            ),
        )
        self._start.assign(start)
        self.adam.weights.assign(start)
        with tf.control_dependencies([start]):
            self._round.assign(round_number)
        return start, count
