"""The sync scheme: every update is the sample-weighted mean of a gradient from each worker.

Workers add their gradients to a sum on the ps, which counts each once, so a closure may safely run twice.
With backup workers the update does not wait for the slowest few, and their batches are handed out again.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Snapshot
from ps_trainer.engine.backend import Arguments, Outcome
from ps_trainer.engine.graphs import INTEGER, INTEGERS, NUMBER, in_turn, traced
from ps_trainer.engine.model_state import ModelState, pull
from ps_trainer.engine.reports import read_report
from ps_trainer.engine.shares import deal_a_step
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.gradient_sums import GradientSums
from ps_trainer.schemes.pace import Paces
from ps_trainer.schemes.seats import Seats
from ps_trainer.schemes.single_model import SingleModel
from ps_trainer.telemetry.steps import StepReport, network_seconds, noting_idle, sharing_network
from ps_trainer.terminal import console


class Sync(SingleModel):
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        backend = stepper.backend
        self._least_quorum = max(1, backend.workers - stepper.settings.backup_workers)  # a lost worker is the backup
        rule = UpdateRule(stepper.settings, stepper.buckets(), batches=self._least_quorum)
        super().__init__(stepper, rule, ModelState.on_ps(rule, backend))
        self._model.load(start)
        self._sums, self._update = GradientSums(backend, rule.buckets), 0
        self._ended, self._running, self._paces = SimpleQueue[Future[Outcome]](), 0, Paces()
        self._named_as_slow: set[int] = set()
        self._closure = traced(self._contribute, INTEGER, INTEGER, INTEGER, INTEGERS, INTEGERS)
        self._apply, self._discard = traced(self._apply_mean, NUMBER), traced(self._discard_sums)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        devices = self._stepper.devices
        queue = BatchQueue(batches, pause)
        while numbers := queue.take(len(workers := self._backend.present()) * devices):
            quorum = max(min(self._least_quorum, len(workers)), len(workers) - self._stepper.settings.backup_workers)
            gathered = self._gather(epoch, numbers, queue.position, workers, quorum)
            began = time.monotonic()
            outcome = self._end_update(epoch, gathered)
            on_ps = time.monotonic() - began
            steps = [
                step._replace(**outcome)
                for each in gathered
                for step in sharing_network(each, network_seconds(each) + on_ps)
            ]
            queue.settle(numbers, noting_idle(steps, quorum), report)
            self._name_slow_workers(workers, spare=len(workers) - quorum)
        return queue.position

    def rehearse(self, worker: int) -> None:
        """The ps drops a gradient for an update that is not open."""
        self._backend.run_on(worker, self._closure, *map(np.int64, (-1, 0, 0)), np.array([0]), np.zeros(0, np.int64))

    def _name_slow_workers(self, workers: tuple[int, ...], spare: int) -> None:
        slow = self._paces.slow(workers)
        for worker in slow.keys() - self._named_as_slow if len(slow) > spare else ():
            self._named_as_slow.add(worker)
            console.warn(
                f"A step takes {slow[worker].times:.1f} times as long on worker {worker} as on the fastest, and sync "
                f"waits for it at every update. Give every task --backup_workers {len(slow)}, or --scheme local."
            )

    def _gather(
        self, epoch: int, numbers: list[int], following: int, workers: tuple[int, ...], quorum: int
    ) -> list[list[StepReport]]:
        """Waits for a quorum of gradients on the current weights. A group has a batch for each device of a worker."""
        devices, holder = self._stepper.devices, self._stepper.shares.holder(epoch, workers)
        groups = list(deal_a_step(numbers, holder, workers, devices).values())
        later = deal_a_step(range(following, following + len(workers) * devices), holder, workers, devices)
        # With backups, an epoch's last few batches go to several workers, so that a slow one cannot hold them.
        takers = workers if quorum < len(workers) else workers[: len(groups)]
        seats, update = Seats({worker: place % len(groups) for place, worker in enumerate(takers)}), self._update
        begun, needed = set[int](), min(quorum, len(groups))

        def arguments(worker: int) -> Arguments:
            begun.add(place := seats.take(worker))
            batches = groups[place], later.get(worker, [])
            return *map(np.int64, (update, place, epoch)), *(np.array(each, np.int64) for each in batches)

        gathered, unsent = dict[int, list[StepReport]](), len(takers)
        while len(gathered) < needed:
            # A worker that has done its part takes no spare group, which would make it late for the next update.
            resting = len(gathered) if len(begun) >= needed else 0
            while unsent and self._running + resting < len(workers):
                self._backend.submit(self._closure, arguments).add_done_callback(self._ended.put)
                unsent, self._running = unsent - 1, self._running + 1
            (its_update, place, *_), rows, _ = self._ended.get().result()
            self._running -= 1
            self._count_pulls_and_pushes(1)
            self._paces.note(steps := read_report(rows))
            if its_update == update:
                gathered.setdefault(int(place), steps)
        return list(gathered.values())

    def _end_update(self, epoch: int, gathered: list[list[StepReport]]) -> dict[str, Any]:
        """Returns what every step's report gains from the update."""
        self._update += 1
        usable = [steps[0].batch for steps in gathered if steps[0].applied]
        # A gradient that overflowed on its way back has already added its last layers, which may be huge.
        is_spoilt = any(not steps[0].applied and math.isfinite(sum(step.loss for step in steps)) for steps in gathered)
        if is_spoilt or not usable:
            self._discard()
            return {"applied": False}
        rate = self._stepper.schedule.joined_rate(epoch, min(usable), len(usable))
        return {"rate": rate, "norm": float(self._apply(tf.constant(rate, tf.float32)))}

    def _contribute(
        self, update: tf.Tensor, place: tf.Tensor, epoch: tf.Tensor, numbers: tf.Tensor, later: tf.Tensor
    ) -> tf.Tensor:
        stepper = self._stepper
        weights = pull(self._buckets, self._model.weights, stepper.dtype, stepper.device)
        gradient = stepper.gradient(self._buckets, weights, epoch, numbers, later, from_ps=True)
        return gradient.report(self._sums.push(gradient, update, place))

    def _apply_mean(self, rate: tf.Tensor) -> tf.Tensor:
        norm = self._sums.close()
        self._model.apply_everywhere(self._sums.take, norm, rate)
        return norm

    def _discard_sums(self) -> None:
        self._sums.close()
        in_turn(self._buckets, self._sums.take)
