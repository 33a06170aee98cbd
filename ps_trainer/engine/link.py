"""Timing the network between workers and ps tasks."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.engine.backend import Backend
from ps_trainer.engine.graphs import INTEGER, traced

_SIZES = [2**power for power in range(17, 25, 2)]  # bytes for each worker
_ENOUGH_SECONDS = 0.25


class Link(NamedTuple):
    bandwidth: float  # bytes a second over all the ps tasks, in the slower direction
    latency: float


def measure_link(backend: Backend) -> Link:
    """With all the workers on it at once, as in training."""

    def on_all(closure: Any, size: Any) -> None:
        for each in [backend.submit(closure, lambda _: [size]) for _ in range(backend.workers)]:
            each.result()

    return _measure(backend, on_all, backend.workers, range(backend.parameter_servers))


def measure_one_link(backend: Backend, worker: int, shard: int) -> Link:
    return _measure(backend, partial(backend.run_on, worker), 1, [shard])


def _measure(backend: Backend, run: Callable[[Any, Any], object], workers: int, shards: Sequence[int]) -> Link:
    marks = [backend.zeros((), tf.uint8, shard) for shard in shards]

    def pull(size: tf.Tensor) -> tf.Tensor:
        parts = []
        for mark in marks:
            with tf.device(mark.device):
                parts.append(tf.fill([size // len(marks) + 1], mark))
        return tf.stack([part[-1] for part in parts])

    def push(size: tf.Tensor) -> tf.Tensor:
        receipts = []
        for index, mark in enumerate(marks):
            part = tf.fill([size // len(marks) + 1], np.uint8(index))
            with tf.device(mark.device):
                receipts.append(mark.assign(part[-1]))
        return tf.stack(receipts)

    def seconds(closure: Any, size: int) -> float:
        start = perf_counter()
        run(closure, np.int64(size))
        return perf_counter() - start

    def direction(transfer: Callable[[tf.Tensor], tf.Tensor]) -> Link:
        closure = traced(transfer, INTEGER)
        latency = min(seconds(closure, 0) for _ in range(4))  # a worker's first also sets the closure up
        for size in _SIZES:
            if (taken := seconds(closure, size)) > _ENOUGH_SECONDS:
                break
        taken = min(taken, seconds(closure, size))
        return Link(workers * size / max(taken - latency, taken / 2), latency)

    return min(direction(pull), direction(push))
