"""The running sum of an update's gradients, bucket by bucket on the ps tasks. Its size is that of one gradient."""

import math

import numpy as np
import tensorflow as tf

from ps_trainer.cluster.spec import MOST_WORKERS
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.buckets import Bucket, Buckets
from ps_trainer.engine.graphs import IN_FLIGHT, in_turn, squared_norm, when
from ps_trainer.engine.step import Gradient


def with_count(part: tf.Tensor) -> tf.Tensor:
    """A bucket's gradient as a vector that ends in 1, so that a weighted sum of such vectors ends in their weight."""
    with tf.device(part.device):
        return tf.concat([tf.reshape(part, [-1]), [1.0]], 0)


def mean_of(bucket: Bucket, total: tf.Tensor) -> tf.Tensor:
    total = tf.cast(total, tf.float32)
    return tf.reshape(total[:-1] * tf.math.reciprocal_no_nan(total[-1]), bucket.shape)


class GradientSums:
    """Each gradient of an update has a place, which is counted once however often a worker sends it.

    A bucket and its weight are added in one operation, so the mean stays a mean even if a late worker races the update.
    """

    def __init__(self, backend: Backend, buckets: Buckets) -> None:
        self._buckets = buckets
        # The order of arrival must not change the result. With two gradients it cannot.
        self._dtype = tf.float64 if backend.workers > 2 else tf.float32
        self._totals = [backend.zeros((math.prod(each.shape) + 1,), self._dtype, each.shard) for each in buckets]
        # For each place, the first update that has not had it.
        self._due_in = [
            backend.zeros((max(backend.workers, MOST_WORKERS),), tf.int64, bucket.shard) for bucket in buckets
        ]
        self._open_update = [backend.zeros((), tf.int64, shard) for shard in range(buckets.shards)]

    def push(self, gradient: Gradient, update: tf.Tensor, place: tf.Tensor) -> list[tf.Tensor]:
        """In a worker's closure. The last layers' buckets go first, while the others' are still being computed.

        The ps drops a bucket that is not finite, or that arrives after its update has closed.
        """

        def send(bucket: Bucket) -> tf.Tensor:
            total, due_in = self._totals[bucket.number], self._due_in[bucket.number]
            message = with_count(gradient.parts[bucket.number])

            def add() -> None:
                scaled = {"alpha": -tf.cast(gradient.weight, self._dtype), "delta": tf.cast(arrived, self._dtype)}
                added = tf.raw_ops.ResourceApplyGradientDescent(var=total.handle, **scaled, use_locking=True)
                with tf.control_dependencies([added]):
                    tf.raw_ops.ResourceScatterMax(resource=due_in.handle, indices=place, updates=update + 1)

            with tf.device(total.device):
                arrived = tf.identity(message)
                is_finite = tf.math.is_finite(squared_norm(arrived))
                with tf.control_dependencies([is_finite]):
                    is_wanted = (self._open_update[bucket.shard] == update) & (due_in.sparse_read(place) <= update)
                return when(is_finite & is_wanted, add)

        return in_turn(reversed(self._buckets), send, IN_FLIGHT)

    def close(self) -> tf.Tensor:
        """Take no more gradients for this update. Returns the norm of their mean."""
        closed = [counter.assign_add(np.int64(1), read_value=False) for counter in self._open_update]

        def square(bucket: Bucket) -> tf.Tensor:
            total = self._totals[bucket.number]
            with tf.device(total.device), tf.control_dependencies([closed[bucket.shard]]):
                return squared_norm(mean_of(bucket, total.read_value()))

        squares = in_turn(self._buckets, square)
        with tf.device(self._totals[0].device):
            return tf.sqrt(tf.add_n(squares))

    def take(self, bucket: Bucket) -> tf.Tensor:
        """The mean of a bucket's gradients, weighted by their samples. Its sum starts again."""
        total = self._totals[bucket.number]
        with tf.device(total.device):
            value = total.read_value()
            total.assign_sub(value)  # TensorFlow would keep a constant of zeros in memory for every bucket
            return mean_of(bucket, value)
