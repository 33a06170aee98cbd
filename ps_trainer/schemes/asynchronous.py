"""The async scheme: for each batch a worker pulls the weights and pushes a gradient, and waits for no other.

A gradient is stale by the number of updates that the ps applied while it was computed: about one for each other worker.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Snapshot
from ps_trainer.engine.backend import Arguments, Outcome, then
from ps_trainer.engine.graphs import INTEGER, INTEGERS, NUMBERS, copy_to, once_arrived, traced, when
from ps_trainer.engine.model_state import ModelState, pull
from ps_trainer.engine.reports import read_report, report_loop
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.schemes.assignments import Assignments, Take
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.single_model import SingleModel
from ps_trainer.telemetry.steps import StepReport


def damping(staleness: tf.Tensor, workers: int) -> tf.Tensor:
    """An update shrinks with the root of its staleness from 2 on, and in proportion past what the workers explain."""
    explained = tf.maximum(tf.minimum(staleness, workers), 2)
    return tf.cast(tf.sqrt(2 / explained) * workers / tf.maximum(staleness, workers), tf.float32)


def momentum_left(momentum: float, workers: int) -> float:
    """Stale gradients act as a momentum of 1 - 1/workers. The optimiser's own makes up the rest."""
    return max(0.0, 1 - (1 - momentum) * workers) if workers > 1 else momentum


class Async(SingleModel):
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        backend = stepper.backend
        rule = UpdateRule(stepper.settings, stepper.buckets(), momentum=partial(momentum_left, workers=backend.workers))
        super().__init__(stepper, rule, ModelState.on_ps(rule, backend))
        self._model.load(start)
        # For each batch, the first epoch that has not trained it. A closure that is cut off runs again on another
        # worker, and a frozen worker may wake. The ps applies only the first gradient of a batch that reaches it.
        self._due_in = backend.zeros((stepper.batches,), tf.int64, 0)
        self._assignments = Assignments(backend.present, stepper.devices)
        self._closure = traced(self._train_assignment, INTEGER, INTEGERS, NUMBERS, INTEGERS)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        def start(take: Take) -> Future[tuple[list[StepReport], float]]:
            return then(self._backend.submit(self._closure, lambda worker: self._arguments(epoch, *take(worker))), read)

        def read(outcome: Outcome) -> tuple[list[StepReport], float]:
            return read_report(outcome.result), outcome.seconds

        queue = BatchQueue(batches, pause)
        self._assignments.hand_out(queue, partial(self._stepper.shares.holder, epoch), start, report)
        self._count_pulls_and_pushes(math.ceil((queue.position - batches.start) / self._stepper.devices))
        return queue.position

    def rehearse(self, worker: int) -> None:
        self._backend.run_on(worker, self._closure, *self._arguments(0, [], []))

    def _arguments(self, epoch: int, numbers: list[int], later: list[int]) -> Arguments:
        rates = np.array([self._stepper.schedule.rate(epoch, number) for number in numbers], np.float32)
        return np.int64(epoch), np.array(numbers, np.int64), rates, np.array(later, np.int64)

    def _train_assignment(self, epoch: tf.Tensor, numbers: tf.Tensor, rates: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
        def step(first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            end = first + self._stepper.devices
            return end, self._step(epoch, numbers[first:end], tf.concat([numbers[end:], later], 0), rates[first])

        return report_loop(tf.size(numbers), step)

    def _step(self, epoch: tf.Tensor, numbers: tf.Tensor, later: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        stepper, model, counter = self._stepper, self._model, self._model.updates[0]
        with tf.device(counter.device):
            pulled_at = counter.read_value()
        with tf.control_dependencies([pulled_at]):
            weights = pull(self._buckets, model.weights, stepper.dtype, stepper.device)
        gradient = stepper.gradient(self._buckets, weights, epoch, numbers, later, from_ps=True)
        # Each bucket leaves as soon as it is computed. None is applied before all have arrived and proved finite.
        parts = [copy_to(variable.device, part) for variable, part in zip(model.weights, gradient.parts, strict=True)]
        with tf.device(counter.device):
            staleness = once_arrived(parts, counter.read_value) - pulled_at
            rate *= damping(staleness, self._backend.workers)
            with tf.control_dependencies([staleness]):
                is_due = gradient.finite & (self._due_in.sparse_read(numbers[0]) <= epoch)
            next_due = tf.fill(tf.shape(numbers), (epoch + 1) * tf.cast(is_due, tf.int64))
            tf.raw_ops.ResourceScatterMax(resource=self._due_in.handle, indices=numbers, updates=next_due)
        applied = []
        for shard, updates in enumerate(model.updates):
            with tf.device(updates.device):
                update = partial(model.apply, shard, lambda bucket: parts[bucket.number], gradient.norm, rate)
                applied.append(when(is_due, update))
        return gradient.report(applied, staleness=staleness, rate=rate)
