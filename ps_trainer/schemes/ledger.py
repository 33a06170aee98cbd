"""Which batches of the epoch are done, kept on a ps beside the weights.

A closure that is cut off runs again on another worker. It looks here first and skips what was finished, so at most the
one step that was under way is applied twice.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.schemes.base import Step, Workforce

_COLUMNS = 5  # the epoch, then the worker, loss, whether it was applied, and seconds


class Ledger:
    def __init__(self, workforce: Workforce, batches: int) -> None:
        self._rows = workforce.variable(np.full((batches, _COLUMNS), -1.0), 0)

    def pending(self, epoch: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        return self.read(numbers)[:, 0] != tf.cast(epoch, tf.float64)

    def write(
        self, epoch: tf.Tensor, numbers: tf.Tensor, worker: tf.Tensor, losses: tf.Tensor, applied: Any, seconds: Any
    ) -> None:
        columns = [epoch, worker, losses, applied, seconds]
        rows = tf.stack([tf.broadcast_to(tf.cast(column, tf.float64), tf.shape(numbers)) for column in columns], axis=1)
        self._rows.scatter_nd_update(numbers[:, None], rows)

    def read(self, numbers: tf.Tensor) -> tf.Tensor:
        return self._rows.sparse_read(numbers)


def as_step(batch: int, row: Any, wire_bytes: int) -> Step:
    _, worker, loss, applied, seconds = row.tolist()
    return Step(batch, int(worker), loss, bool(applied), seconds, wire_bytes)
