"""Keeps the workers busy from a thread of its own, and hands the chief a snapshot whenever there is one to save."""

import gc
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

import numpy as np

from ps_trainer.artifacts.arrays import SpooledArrays
from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.data.audio import Floats
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.backend import ParameterServerBackend
from ps_trainer.engine.feed import feed_failure
from ps_trainer.engine.step import Stepper
from ps_trainer.membership.arrivals import Roster
from ps_trainer.membership.membership import Membership
from ps_trainer.processes import stop_request
from ps_trainer.schemes.base import Scheme
from ps_trainer.telemetry.steps import StepReport
from ps_trainer.telemetry.stopwatch import Stopwatch
from ps_trainer.tf_setup import release_freed_memory
from ps_trainer.training.divergence import diverged
from ps_trainer.training.time_limit import REHEARSALS, has_ended, seconds_used

_POLL_SECONDS = 0.25
_MOST_DISCARDED_IN_A_ROW = 25


class TrainingLoop:
    def __init__(
        self,
        stepper: Stepper,
        corpus: Corpus,
        scheme: Scheme,
        membership: Membership,
        stopwatch: Stopwatch,
        start: Progress,
        before_epoch: Callable[[int], None],
    ) -> None:
        self._stopwatch, self._before_epoch = stopwatch, before_epoch
        self.progress = start.model_copy(deep=True)
        self.batches, self.batches_done = stepper.batches, start.batch  # of an epoch
        self._settings, self.schedule, self._corpus = stepper.settings, stepper.schedule, corpus
        self._passed: list[Progress] = []
        self._scheme, self._stepper, self._backend, self._membership = scheme, stepper, stepper.backend, membership
        self._outbox: queue.Queue[Snapshot | BaseException | None] = queue.Queue()
        self._chief_is_free = threading.Event()
        self._chief_is_free.set()
        # One overflow discards a step on every worker, if they share an update or a loss scale.
        is_shared = self._settings.scheme in ("sync", "allreduce") or self._backend.hardware.precision == "float16"
        at_once = self._backend.workers if is_shared else 1
        self.last_applied: dict[str, float] = {}
        self._abandoned, self._most_discarded = False, _MOST_DISCARDED_IN_A_ROW * stepper.devices * at_once
        self._saved_at = self._timed_at = time.monotonic()
        self._interval = min(self._settings.checkpoint_secs, (self._settings.time_limit or math.inf) / REHEARSALS)
        self._discarded_in_a_row = self._counted_bytes = 0

    def snapshots(self, meanwhile: Callable[[], None]) -> Generator[Snapshot, None, None]:
        """One at each epoch's end, every --checkpoint_secs, and before a stop. Training goes on while they are used.

        The chief's first work is done `meanwhile`, so that the workers need not wait for it.
        """
        self._membership.worker_history.start_counting(self.progress.live_worker_seconds, self.progress.times_lost)
        thread = threading.Thread(target=self._run, args=(self.progress,), daemon=True)
        self._membership.admit_to(self._roster())
        if is_large := self._stepper.parameters.is_large:
            self._chief_is_free.clear()  # it holds the starting weights, which are as large as a snapshot
        thread.start()
        try:
            meanwhile()
            if is_large:
                self._chief_is_free.set()
            while snapshot := self._next():
                yield snapshot
                del snapshot  # so that two are never in memory
                self._chief_is_free.set()
        finally:
            self._abandoned = True
            self._membership.admit_to(None)
            self._chief_is_free.set()
            self._stopwatch.stop()

    def seconds_left(self, audio_seconds_per_second: float) -> float | None:
        progress, total = self.progress, self._settings.total_epochs
        seconds = max(0.0, self.schedule.clock()[1])
        if total and audio_seconds_per_second and progress.steps:
            batches = max(0, (total - progress.epochs) * self.batches - self.batches_done)
            seconds = min(seconds, batches * progress.audio_seconds / progress.steps / audio_seconds_per_second)
        return seconds if math.isfinite(seconds) else None

    def expected_steps(self) -> float | None:
        """Of all the workers, in the whole run."""
        steps, share = self.progress.steps, self.schedule.share_of_time
        batches = min(self._settings.epoch_limit * self.batches, steps / share if share else math.inf)
        return batches / self._stepper.devices if 0 < batches < math.inf else None

    def _roster(self) -> Roster | None:
        if not isinstance(backend := self._backend, ParameterServerBackend):
            return None
        frozen = self._stepper.frozen

        def rehearse(worker: int) -> None:
            frozen.send_to(worker)
            if scheme := getattr(self, "_scheme", None):  # which is gone once training has ended
                scheme.rehearse(worker)

        size = frozen.nbytes + 8 * self._stepper.parameters.trained_size
        return Roster(backend.connect, rehearse, backend.start, backend.dismiss, size)

    def _next(self) -> Snapshot | None:
        while True:
            try:
                item = self._outbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._membership.check()
                continue
            if isinstance(item, BaseException):
                self._membership.explain(feed_failure(item) or item)
            return item

    def _run(self, progress: Progress) -> None:
        try:
            with self._backend.on_chief():
                while not has_ended(self._settings, progress) and not self._must_stop():
                    if self._train_until_pause(progress) and not self._abandoned:
                        self._hand_over(progress)
            del self._scheme  # the export needs the memory of any weights that it holds here
            gc.collect()
            self._outbox.put(None)
        except BaseException as error:
            self._outbox.put(error)

    def _must_stop(self) -> bool:
        return self._abandoned or bool(self._membership.why_regroup or stop_request.signal)

    def _train_until_pause(self, progress: Progress) -> bool:
        """Returns whether anything was trained."""
        self._before_epoch(progress.epochs)
        epoch, steps_before, self._timed_at = progress.epochs, progress.steps, time.monotonic()

        def pause() -> bool:
            is_due = time.monotonic() - self._saved_at > self._interval and self._chief_is_free.is_set()
            return self._must_stop() or ((is_due or self.schedule.share_of_time == 1) and progress.steps > steps_before)

        if progress.batch == 0:
            progress.begin_epoch()
        batches = range(progress.batch, self._epochs_to_snapshot(epoch) * self.batches)
        reached = self._scheme.train(epoch, batches, pause, partial(self._count, progress, epoch))
        progress.ended_by_limit = None
        if self.schedule.share_of_time == 1 and progress.steps > steps_before:
            progress.ended_by_limit, reached = self._settings.time_limit, reached + -reached % self.batches
        progress.epochs, progress.batch = divmod(epoch * self.batches + reached, self.batches)
        self.batches_done = progress.batch
        if has_ended(self._settings, progress):
            self._stopwatch.stop()
        with self._stopwatch.workers_idle(for_snapshot=False):
            self._chief_is_free.wait()
        self._count_time_and_bytes(progress)
        progress.live_worker_seconds, progress.times_lost = self._membership.worker_history.totals()
        return progress.steps > steps_before

    def _epochs_to_snapshot(self, epoch: int) -> int:
        """Rounds cross the ends of short epochs whose weights nothing needs."""
        settings, step = self._settings, self._settings.validation_step
        if settings.reduce_lr_on_plateau:
            return 1
        needed = (step and step * (epoch // step + 1), settings.total_epochs, settings.use_epoch)
        return min([self._scheme.epochs_at_once, *(end - epoch for end in needed if end and end > epoch)])

    def _count_time_and_bytes(self, progress: Progress) -> None:
        progress.seconds_used, progress.counted_at = seconds_used(progress), time.time()
        progress.training_seconds += (now := time.monotonic()) - self._timed_at
        self._timed_at = now
        if self._backend.is_remote:
            progress.wire_bytes += self._scheme.moved_bytes - self._counted_bytes
            self._counted_bytes = self._scheme.moved_bytes

    def _hand_over(self, progress: Progress) -> None:
        with self._stopwatch.chief_at("checkpoints"), self._stopwatch.workers_idle(for_snapshot=True):
            state = itertools.chain(self._scheme.optimiser_state(), self._stepper.loss_scale.state().items())
            optimiser = SpooledArrays(self._if_finite(state, progress))
            if self._stepper.parameters.is_large:
                release_freed_memory()  # gRPC's buffers, before the largest allocation
            weights = dict(self._if_finite(self._scheme.weights().items(), progress))
        self._count_time_and_bytes(progress)
        self._chief_is_free.clear()
        self._saved_at = time.monotonic()
        frozen, passed, self._passed = self._stepper.frozen.arrays, tuple(self._passed), []
        self._outbox.put(Snapshot(weights | frozen, optimiser, progress.model_copy(deep=True), tuple(frozen), passed))

    def _if_finite(self, arrays: Iterable[tuple[str, Floats]], progress: Progress) -> Iterator[tuple[str, Floats]]:
        for name, array in arrays:
            if not np.isfinite([array.min(), array.max()]).all():
                raise diverged(self._settings, progress)
            yield name, array
            del array  # before the next one is read

    def _count(self, progress: Progress, first_epoch: int, step: StepReport) -> None:
        epoch, batch = divmod(first_epoch * self.batches + step.batch, self.batches)
        while progress.epochs < epoch:
            self._count_time_and_bytes(progress)
            progress.epochs, progress.batch, self.batches_done = progress.epochs + 1, 0, 0
            self._passed.append(progress.model_copy(deep=True))
            progress.begin_epoch()
        audio_seconds = float(self._corpus.seconds[self._stepper.shares.plan(epoch)[batch]].sum())
        self._stopwatch.count(step, audio_seconds)
        self.batches_done += 1
        progress.steps += 1
        progress.steps_beside_idle += step.beside_idle
        progress.samples += step.samples
        progress.audio_seconds += audio_seconds
        progress.staleness_sum += step.staleness
        progress.staleness_max = max(progress.staleness_max, step.staleness)
        progress.worker_steps[step.worker] = progress.worker_steps.get(step.worker, 0) + 1
        if step.applied:
            self._discarded_in_a_row = 0
            progress.epoch_loss += step.loss
            progress.epoch_samples += step.samples
            applied = self._scheme.rule.applied(step.rate, step.norm)
            self.last_applied = {name: value for name, value in applied.items() if math.isfinite(value)}
            share, means = step.samples / progress.epoch_samples, self.last_applied | progress.applied
            progress.applied = means | {
                name: means[name] + share * (value - means[name]) for name, value in self.last_applied.items()
            }
            progress.useful_worker_seconds += step.seconds
        else:
            self._discarded_in_a_row += 1
            progress.discarded_steps += 1
            if self._discarded_in_a_row >= self._most_discarded:
                raise diverged(self._settings, progress)
