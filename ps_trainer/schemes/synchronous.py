"""The sync scheme: every update is the sample-weighted mean of a gradient from each worker.

Workers add their gradients to a sum on the ps, which counts each once, so a closure may safely run twice.
With backup workers the update does not wait for the slowest few, and their batches are handed out again.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Snapshot
from ps_trainer.engine.graphs import INTEGER, INTEGERS, NUMBER, in_turn, traced
from ps_trainer.engine.model_state import ModelState, pull
from ps_trainer.engine.reports import read_report
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.gradient_sums import GradientSums
from ps_trainer.schemes.pace import Paces
from ps_trainer.schemes.single_model import SingleModel
from ps_trainer.telemetry.steps import StepReport, network_seconds, noting_idle, sharing_network
from ps_trainer.terminal import console


class _Job(NamedTuple):
    update: int
    place: int  # among the update's gradients


class Sync(SingleModel):
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        backend = stepper.backend
        self._quorum = max(1, backend.workers - stepper.settings.backup_workers)
        rule = UpdateRule(stepper.settings, stepper.buckets(), batches=self._quorum)
        super().__init__(stepper, rule, ModelState.on_ps(rule, backend))
        self._model.load(start)
        self._sums, self._update = GradientSums(backend, rule.buckets), 0
        self._running: dict[Future[Any], _Job] = {}
        self._lanes, self._paces = ThreadPoolExecutor(backend.workers), Paces()
        self._named_as_slow: set[int] = set()
        self._closure = traced(self._contribute, INTEGER, INTEGERS, INTEGER, INTEGER)
        self._apply, self._discard = traced(self._apply_mean, NUMBER), traced(self._discard_sums)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        devices = self._stepper.devices
        queue = BatchQueue(batches, pause)
        while numbers := queue.take((workers := self._backend.workers_present()) * devices):
            groups = [numbers[start : start + devices] for start in range(0, len(numbers), devices)]
            gathered = self._gather(epoch, groups, workers)
            began = time.monotonic()
            outcome = self._end_update(epoch, gathered)
            on_ps = time.monotonic() - began
            steps = [
                step._replace(**outcome)
                for each in gathered
                for step in sharing_network(each, network_seconds(each) + on_ps)
            ]
            queue.settle(numbers, noting_idle(steps, min(self._quorum, workers)), report)
            self._name_slow_workers(spare=workers - min(self._quorum, workers))
        return queue.position

    def _name_slow_workers(self, spare: int) -> None:
        slow = self._paces.slow()
        for worker in slow.keys() - self._named_as_slow if len(slow) > spare else ():
            self._named_as_slow.add(worker)
            console.warn(
                f"A step takes {slow[worker].times:.1f} times as long on worker {worker} as on the fastest, and sync "
                f"waits for it at every update. Give every task --backup_workers {len(slow)}, or --scheme local."
            )

    def _gather(self, epoch: int, groups: list[list[int]], workers: int) -> list[list[StepReport]]:
        """Waits for a quorum of gradients on the current weights. A group has a batch for each device of a worker."""
        # With backups, an epoch's last few batches go to several workers, so that a slow one cannot hold them.
        places = [place % len(groups) for place in range(workers if self._quorum < workers else len(groups))]
        gathered: dict[int, list[StepReport]] = {}
        while len(gathered) < min(self._quorum, len(groups)):
            while places and len(self._running) < self._backend.workers:
                job = _Job(self._update, places.pop(0))
                arguments = (np.int64(epoch), np.array(groups[job.place]), *map(np.int64, job))
                self._running[self._lanes.submit(self._backend.run, self._closure, *arguments)] = job
            for finished in wait(self._running, return_when=FIRST_COMPLETED).done:
                job, steps = self._running.pop(finished), read_report(finished.result())
                self._count_pulls_and_pushes(1)
                self._paces.note(steps)
                if job.update == self._update:
                    gathered.setdefault(job.place, steps)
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

    def _contribute(self, epoch: tf.Tensor, numbers: tf.Tensor, update: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        stepper = self._stepper
        later = numbers + self._backend.workers * stepper.devices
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
