"""Timing the network between the workers and the ps tasks, with all the workers on it at once, as in training."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.schemes.base import Workforce
from ps_trainer.schemes.step import INTEGER, traced

_SIZES = [2**power for power in range(17, 25, 2)]  # bytes for each worker
_ENOUGH_SECONDS = 0.25


class Link(NamedTuple):
    bandwidth: float  # bytes a second over all the ps tasks, in the slower direction
    latency: float


def measure_link(workforce: Workforce) -> Link:
    marks = [workforce.variable(np.uint8(0), index) for index in range(workforce.parameter_servers)]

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

    with ThreadPoolExecutor(workforce.workers) as lanes:

        def seconds(closure: Any, size: int) -> float:
            start = perf_counter()
            list(lanes.map(lambda _: workforce.run(closure, np.int64(size)), range(workforce.workers)))
            return perf_counter() - start

        def direction(transfer: Callable[[tf.Tensor], tf.Tensor]) -> Link:
            closure = traced(transfer, INTEGER)
            latency = min(seconds(closure, 0) for _ in range(4))  # a worker's first also sets the closure up
            for size in _SIZES:
                if (taken := seconds(closure, size)) > _ENOUGH_SECONDS:
                    break
            taken = min(taken, seconds(closure, size))
            return Link(workforce.workers * size / max(taken - latency, taken / 2), latency)

        return min(direction(pull), direction(push))
