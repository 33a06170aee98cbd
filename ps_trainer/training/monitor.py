"""Reports the run's progress from background threads, to the terminal or log, to status.json and to TensorBoard."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from ps_trainer.artifacts.liveness import REGROUPING, identify, status_interval
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.config.settings import Settings
from ps_trainer.errors import Failure, StartAgain
from ps_trainer.membership.membership import Membership
from ps_trainer.telemetry import status as text
from ps_trainer.telemetry.status import Status, TaskStatus
from ps_trainer.telemetry.stopwatch import Stopwatch
from ps_trainer.telemetry.tensorboard import TensorBoard
from ps_trainer.telemetry.time_split import TimeSplit
from ps_trainer.telemetry.verdict import find_bottleneck
from ps_trainer.terminal import console, progress
from ps_trainer.terminal.live import LiveProgress
from ps_trainer.training.loop import TrainingLoop

_TICK_SECONDS = 1.0
_REVIEW_SECONDS = 60.0  # between TensorBoard's points within an epoch, and between changes of verdict in the log


class Monitor:
    def __init__(self, settings: Settings, record: RunRecord, membership: Membership) -> None:
        self._settings, self._record, self._membership = settings, record, membership
        self.stopwatch = Stopwatch()
        self.activity = "reading the data"
        self.own_tasks: list[TaskStatus] = []  # the roles that this process plays
        self._board = TensorBoard(settings.summary_dir or record.folder / "tensorboard")
        self._process, self._live = identify(os.getppid()), LiveProgress()
        self._training: TrainingLoop | None = None
        self._is_training, self._showing = False, threading.Lock()
        self._said_limit = "compute"
        self._closed = threading.Event()
        # Two threads, so that a bucket which does not answer cannot freeze the terminal.
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._keep_showing, self._keep_storing)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._stop_showing()
        if isinstance(error, StartAgain):
            self.activity = REGROUPING
        self._closed.set()
        for thread in self._threads:
            thread.join(timeout=10)

    def introduce_tasks(self) -> None:
        console.say(console.lines(text.task_table(self._status())))

    def follow(self, training: TrainingLoop) -> None:
        self._board.start_at(self._record.progress.steps)
        self._training, self._is_training, self.activity = training, True, "training"

    def end_training(self) -> None:
        self._stop_showing()
        self.activity = "exporting and testing"
        self._record.time_split = self.time_split()  # so that the summary says what the log does
        if (status := self._status()).verdict:
            table = [*text.time_table(status), text.chiefs_time(status.time_split)]
            console.say(console.lines([*table, status.verdict.sentence]))

    def time_split(self) -> TimeSplit:
        """The split to store, which stays that of the previous command until this one has trained."""
        return split if (split := self._own_split()).workers else self._record.time_split

    def scored(
        self, split: str, step: int, scores: Mapping[str, float | None], worst: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self._board.scalars(step, split, scores)
        self._board.samples(step, split, worst)
        if split == "train":
            self._chart_workers(self._status(), step)

    def _own_split(self) -> TimeSplit:
        split = self.stopwatch.split()
        split.run_steps = self._training.expected_steps() if self._training else None
        return split

    def _stop_showing(self) -> None:
        with self._showing:
            if self._is_training:
                self._is_training = False
                self._live.clear()

    def _keep_showing(self) -> None:
        reviewed_at = time.monotonic()
        while not self._closed.wait(_TICK_SECONDS):
            self.stopwatch.note(self._membership.absent_workers(), self._membership.ps_loads())
            status = self._status()
            self._membership.peers.news.steps = status.steps
            with self._showing:
                if self._is_training:
                    self._live.show(text.panel(status), text.log_lines(status))
            if self._is_training and time.monotonic() - reviewed_at > _REVIEW_SECONDS:
                reviewed_at = time.monotonic()
                self._review(status)

    def _keep_storing(self) -> None:
        self._store()
        while not self._closed.wait(status_interval(self._record.folder)):
            self._store()
        self._store()
        self._board.close()

    def _store(self) -> None:
        with suppress(OSError, Failure):  # the next checkpoint reports a full disk or an outage
            self._record.write_status(self._status())
        self._board.flush()

    def _review(self, status: Status) -> None:
        self._board.scalars(status.steps, "train", {"loss_so_far_in_epoch": status.train_loss})
        self._board.scalars(status.steps, "latest_update", self._training.last_applied if self._training else {})
        if status.verdict and status.verdict.limit != self._said_limit:
            self._said_limit = status.verdict.limit
            console.say(status.verdict.sentence)

    def _chart_workers(self, status: Status, step: int) -> None:
        rates = {f"worker_{task.task}": task.audio_seconds_per_second for task in status.tasks if task.job == "worker"}
        self._board.scalars(step, "audio_seconds_per_second", rates)
        if status.verdict:
            self._board.scalars(step, "share_of_time", status.time_split.of_all_workers.shares())

    def _status(self) -> Status:
        record, training = self._record, self._training
        split = self._own_split() if training else record.time_split
        reached, rates = training.progress if training else record.progress, self.stopwatch.rates()
        tasks = [task.model_copy() for task in (*self.own_tasks, *self._membership.task_statuses())]
        for task in tasks:
            if task.job == "worker":
                task.steps, task.audio_seconds_per_second = reached.worker_steps.get(task.task, 0), rates.get(task.task)
            if task.state == "ready" and self._is_training:
                task.state = "training"
        last = record.history[-1] if record.history else None
        return Status(
            time=time.time(),
            process=self._process,
            activity=progress.activity() or self.activity,
            scheme=record.scheme,
            epochs=reached.epochs,
            total_epochs=self._settings.total_epochs or 0,
            share_of_time=training.schedule.share_of_time if training and self._settings.time_limit else None,
            batch=training.batches_done if training else reached.batch,
            batches=training.batches if training else 0,
            steps=reached.steps,
            seconds_left=training.seconds_left(sum(rates.values())) if training and self._is_training else None,
            train_loss=reached.mean_loss or (last.train_loss if last else None),
            dev=next((epoch.dev for epoch in record.history[::-1] if epoch.dev), None),
            tasks=tasks,
            time_split=split,
            verdict=find_bottleneck(split, str(record.scheme)),
        )
