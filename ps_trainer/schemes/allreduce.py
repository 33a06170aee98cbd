"""The allreduce scheme: every worker holds the weights and optimiser, and collectives sum their gradients at each step.

Each bucket travels with its sample count, as soon as it is computed. Every worker gets the same sums, so the copies
stay equal. The chief only hands out batch numbers and takes snapshots. It cannot go on without a worker.
"""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Snapshot
from ps_trainer.data.plan import Indices
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.buckets import Bucket
from ps_trainer.engine.graphs import (
    IN_FLIGHT,
    INTEGER,
    INTEGERS,
    NUMBERS,
    in_turn,
    squared_norm,
    time_after,
    traced,
    when,
)
from ps_trainer.engine.model_state import ModelState
from ps_trainer.engine.reports import read_report, report_loop, with_network, with_outcome
from ps_trainer.engine.shares import deal_a_step
from ps_trainer.engine.step import Gradient, Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.engine.worker_variables import new_name
from ps_trainer.errors import Failure
from ps_trainer.schemes.assignments import LEAST_STEPS, steps_to_assign
from ps_trainer.schemes.gradient_sums import mean_of, with_count
from ps_trainer.schemes.single_model import SingleModel
from ps_trainer.telemetry.steps import StepReport, network_seconds, noting_idle, sharing_network

_LEAST_PATIENCE_SECONDS = 300.0


class AllReduce(SingleModel):
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        backend, self._name = stepper.backend, new_name()
        self._ranks = range(backend.workers)
        rule = UpdateRule(stepper.settings, stepper.buckets(), batches=backend.workers)
        devices = [backend.worker_task(rank) + stepper.device for rank in self._ranks]
        copies = [ModelState.on_worker(rule, self._name, device) for device in devices]
        super().__init__(stepper, rule, copies[0])
        self.weights_on = devices
        for rank, copy in enumerate(copies):
            copy.load(start)
            stepper.frozen.send_to(rank)  # now, since on a slow link that would outlast the patience with a step
        self._key = new_group_key()
        self._lanes, self._updates_a_call = ThreadPoolExecutor(backend.workers), LEAST_STEPS
        self._patience = max(_LEAST_PATIENCE_SECONDS, stepper.settings.startup_timeout)
        self._closure = traced(self._train_updates, INTEGER, INTEGERS, NUMBERS, INTEGERS, INTEGER)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        stepper = self._stepper
        abreast, left = len(self._ranks) * stepper.devices, batches
        while left and not pause():
            numbers, left = left[: self._updates_a_call * abreast], left[self._updates_a_call * abreast :]
            updates = [numbers[first : first + abreast] for first in range(0, len(numbers), abreast)]
            rates = [stepper.schedule.joined_rate(epoch, each[0], len(each[:: stepper.devices])) for each in updates]
            began = time.monotonic()
            dealt, later = self._dealt(epoch, updates), self._dealt(epoch, [range(left.start, left.start + abreast)])
            steps = self._on_every_worker(np.int64(epoch), dealt, np.array(rates, np.float32), later)
            self._updates_a_call = steps_to_assign(len(updates), time.monotonic() - began)
            self.moved_bytes += len(updates) * 2 * (len(self._ranks) - 1) * 4 * stepper.parameters.trained_size
            for first in range(0, len(steps), abreast):
                for step in noting_idle(_without_waiting(steps[first : first + abreast]), len(self._ranks)):
                    report(step)
        return left.start

    def rehearse(self, worker: int) -> None:
        """No worker comes later."""

    def _dealt(self, epoch: int, updates: list[range]) -> Indices:
        """Each update's batches, in the order of the workers that take them."""
        deal = partial(deal_a_step, holder=self._stepper.shares.holder(epoch, self._ranks), workers=self._ranks)
        return np.concatenate([hand for each in updates for hand in deal(each, devices=self._stepper.devices).values()])

    def _on_every_worker(self, *arguments: Any) -> list[StepReport]:
        calls = [
            self._lanes.submit(self._backend.run_on, rank, self._closure, *arguments, np.int64(rank))
            for rank in self._ranks
        ]
        try:  # The collective's own timeout would keep a thread asleep for every step.
            return sorted(step for call in as_completed(calls, self._patience) for step in read_report(call.result()))
        except TimeoutError:
            raise Failure(
                f"The workers did not finish an all-reduce in {self._patience:g} s. Check that each can reach the "
                "others' ports. If a step can take that long, raise --startup_timeout."
            ) from None

    def _train_updates(
        self, epoch: tf.Tensor, numbers: tf.Tensor, rates: tf.Tensor, following: tf.Tensor, rank: tf.Tensor
    ) -> tf.Tensor:
        stepper, copy = self._stepper, ModelState.on_worker(self.rule, self._name, self._stepper.device)

        def update(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first = (index * len(self._ranks) + tf.cast(rank, tf.int32)) * stepper.devices
            own = numbers[first:][: stepper.devices]
            # A worker with no batch left must still join the collectives. It repeats one, which counts for nothing.
            batches = tf.concat([own, numbers[-1:]], 0)[: tf.maximum(1, tf.size(own))]
            weights = [variable.read_value() for variable in copy.weights]
            later = tf.concat([numbers, following], 0)[first + len(self._ranks) * stepper.devices :][: stepper.devices]
            gradient = stepper.gradient(self._buckets, weights, epoch, batches, later)
            share, rate = tf.cast(tf.size(own) > 0, tf.float32), rates[index]
            with tf.device(stepper.device):
                means, samples = self._mean_over_workers(copy, gradient, gradient.weight * share)
                norm = tf.sqrt(tf.add_n(list(map(squared_norm, means))))
                summary = tf.stack([norm, samples])  # one copy from a GPU
            is_sound = tf.math.is_finite(summary[0]) & (summary[1] > 0)
            # The report's own time ends with the computing, and the rest of the exchange is added to it.
            report = gradient.report([], rate=rate)
            report = with_network(report, time_after(is_sound) - gradient.computed)
            applied = when(is_sound, lambda: copy.apply_everywhere(lambda bucket: means[bucket.number], norm, rate))
            with tf.control_dependencies([applied]):
                return index + 1, with_outcome(report, is_sound, summary[0])[: tf.size(own)]

        return report_loop(tf.size(rates), update)

    def _mean_over_workers(
        self, copy: ModelState, gradient: Gradient, weight: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """By bucket, and the samples that it is over. A worker with a weight of 0 adds nothing, not even a NaN."""

        def reduce(bucket: Bucket) -> tf.Tensor:
            message = tf.math.multiply_no_nan(with_count(gradient.parts[bucket.number]), weight)
            return sum_over_workers(self._backend, message, self._key, bucket.number, copy.weights[bucket.number])

        # NCCL needs every worker to start its collectives in one order.
        totals = in_turn(reversed(self._buckets), reduce, 1 if self._backend.hardware.nccl_gpu else IN_FLIGHT)
        return list(map(mean_of, self._buckets, totals)), totals[0][-1]


def _without_waiting(update: list[StepReport]) -> list[StepReport]:
    """The last worker to reach the collective spends the least in it. Whatever more the others do is waiting."""
    workers = [[step for step in update if step.worker == worker] for worker in {step.worker for step in update}]
    seconds = min(map(network_seconds, workers))
    return sorted(step for steps in workers for step in sharing_network(steps, seconds))


def new_group_key() -> int:
    """Workers remember the groups of an earlier chief."""
    return 1 + secrets.randbelow(2**30)


def sum_over_workers(backend: Backend, message: tf.Tensor, key: int, number: int = 0, about: Any = None) -> tf.Tensor:
    """In a closure that every worker runs with the same key, which numbers its collectives.

    One that names the variable that it is `about` is ordered by that alone. Otherwise TensorFlow starts it only after
    every earlier operation with a side effect.
    """
    if backend.workers == 1:
        return message
    with tf.device(backend.hardware.device(0)):
        return tf.raw_ops.CollectiveReduceV2(
            input=message,
            group_size=backend.workers,
            group_key=key,
            instance_key=key + number,
            ordering_token=[about.handle] if about else [],
            merge_op="Add",
            final_op="Id",
            communication_hint="nccl" if backend.hardware.nccl_gpu else "ring",
        )
