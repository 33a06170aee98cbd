"""--time_limit: how much of it the run has used, and how much must be kept for the test and the export."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Progress
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.rows import Split
from ps_trainer.errors import BadInput
from ps_trainer.processes import COMMAND_STARTED
from ps_trainer.tasks.base import Task
from ps_trainer.terminal import console

REHEARSALS = 4  # in a run, at the least. Each takes a checkpoint's weights
_REHEARSED_SECONDS = 60.0  # of audio
_LONGEST_REHEARSAL = 3.0  # seconds
_MOST_HINDRANCE = 3.0  # that is put down to the workers, where other programs or a slow disk may be the cause
_EXPORT_OVER_TRACING = 2.0  # an export traces the model several times, where training traces it and its gradient once


def has_ended(settings: Settings, progress: Progress) -> bool:
    """Whether the run has reached its --epochs or its --time_limit."""
    is_out_of_time = (settings.time_limit or math.inf) <= (progress.ended_by_limit or 0)
    return is_out_of_time or progress.epochs >= settings.epoch_limit


def seconds_used(progress: Progress) -> float:
    """By all the run's commands. One that was killed counts up to its last checkpoint."""
    since = max(progress.counted_at, COMMAND_STARTED)
    return _counted(progress) + max(0.0, time.time() - since)


def _counted(progress: Progress) -> float:
    """An older checkpoint has only its time in training."""
    return max(progress.seconds_used, progress.training_seconds)


class TimeLimit:
    def __init__(
        self, settings: Settings, task: Task, sets: Mapping[Split, Corpus], start: Progress, tracing_seconds: float
    ) -> None:
        """`tracing_seconds` is how long it took to build the graph of a step, times the formats to export."""
        assert settings.time_limit
        self._settings, self._task, self._sets = settings, task, sets
        self._limit, self._began, self._trained = settings.time_limit, time.monotonic(), start.training_seconds
        self._deadline = self._began + self._limit - seconds_used(start)
        self._export_seconds = _EXPORT_OVER_TRACING * tracing_seconds
        self._kept, self._rehearsed_at = self._export_seconds, -math.inf
        if (before := _counted(start)) > self._limit:
            raise BadInput(
                f"--time_limit is the run's total, and this run has already taken {console.duration(before)}. "
                "Raise it, or use `ps-trainer export` for the weights as they are."
            )
        if not start.steps and not self.seconds_left():
            raise BadInput(
                f"Starting took {console.duration(seconds_used(start))}, which leaves no time to train and export "
                f"within a --time_limit of {console.duration(self._limit)}. Raise it."
            )

    def clock(self) -> tuple[float, float]:
        """The seconds of training that are spent, and that are left."""
        now = time.monotonic()
        return self._trained + now - self._began, self._deadline - self._kept - now

    def seconds_left(self) -> float:
        return max(0.0, self.clock()[1])

    def rehearse(self, weights: Arrays, checkpoint_seconds: float, dev_seconds: float) -> None:
        """Times a little of what follows training. A slow model is judged by its last validation, of `dev_seconds`."""
        if time.monotonic() - self._rehearsed_at < self._limit / (2 * REHEARSALS):
            return
        self._rehearsed_at, settings, task = time.monotonic(), self._settings, self._task
        audio = {split: float(corpus.seconds.sum()) for split, corpus in self._sets.items() if split != "train"}
        scoring = 0.0
        if audio:
            sample = _sample(self._sets[max(audio, key=audio.__getitem__)])
            pace = dev_seconds / audio["dev"] if dev_seconds else 0.0
            if pace * sample.seconds.sum() < _LONGEST_REHEARSAL:
                seconds = min(_timed(lambda: task.evaluate(weights, sample, settings.dev_batch_size)) for _ in range(2))
                pace = seconds / sample.seconds.sum()
            # Dev is scored for the last epoch, for a mean of epochs, and then to calibrate and with the result of that.
            more_passes = (
                (settings.average_best > 1) + task.calibrates + bool(task.calibrates or settings.lm_binary_path)
            )
            scoring = pace * (sum(audio.values()) + more_passes * audio.get("dev", 0))
            scoring += task.search_seconds(weights, sample, self._sets.get("dev"), self._sets.get("test"))
        # The last checkpoint is written twice, and each of those that are averaged is read twice.
        self._kept = self._export_seconds + scoring + checkpoint_seconds * (2 + settings.average_best)


def _sample(corpus: Corpus) -> Corpus:
    every = math.ceil(corpus.seconds.sum() / _REHEARSED_SECONDS)
    return corpus.only(np.arange(len(corpus)) % every == 0, b"")


def unhindered_timer() -> Callable[[], float]:
    """The seconds that this process's work from now on would take, once the workers have left its cores."""
    began, cpu_began = time.monotonic(), time.process_time()

    def seconds() -> float:
        wall, cpu = time.monotonic() - began, time.process_time() - cpu_began
        return wall if tf.config.get_visible_devices("GPU") else min(wall, max(cpu, wall / _MOST_HINDRANCE))

    return seconds


def _timed(action: Callable[[], object]) -> float:
    timer = unhindered_timer()
    action()
    return timer()
