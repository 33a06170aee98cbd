"""Variables that stay on whichever worker runs a closure, from one closure to the next.

The chief's graph only names them, so each worker finds its own, and one that has restarted finds them unset.
TensorFlow's experimental per-worker variables are not used, because they read stale values.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf


class WorkerLocalVariable:
    """Make it inside the traced function. With a worker's full device name, the chief can also use it directly."""

    def __init__(self, name: str, device: str, shape: tuple[int | None, ...], dtype: tf.DType = tf.float32) -> None:
        self.device, self._dtype = device, dtype
        with tf.device(device):
            self.handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=name)

    def is_set(self) -> tf.Tensor:
        with tf.device(self.device):
            return tf.raw_ops.VarIsInitializedOp(resource=self.handle)

    def read_value(self) -> tf.Tensor:
        with tf.device(self.device):
            return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)

    def assign(self, value: Any) -> Any:
        with tf.device(self.device):
            return tf.raw_ops.AssignVariableOp(resource=self.handle, value=tf.cast(value, self._dtype))

    def assign_add(self, value: Any) -> Any:
        with tf.device(self.device):
            return tf.raw_ops.AssignAddVariableOp(resource=self.handle, value=tf.cast(value, self._dtype))


def resizable(device: str, shape: tuple[int | None, ...], dtype: tf.DType) -> Callable[[], WorkerLocalVariable]:
    """A variable on a ps, with None for a length that changes. Call this inside each traced function that uses it.

    A worker aborts if it is handed an ordinary variable of such a shape.
    """
    return partial(WorkerLocalVariable, new_name(), device, shape, dtype)


def new_name() -> str:
    """A prefix for such variables, so that those which an earlier chief left on a worker are not used."""
    return f"ps_trainer_{secrets.token_hex(4)}"
