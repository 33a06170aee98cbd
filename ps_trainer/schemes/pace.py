"""How long each worker takes for a step, so that a slow one gets no batch that the others would have to wait for."""

import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from ps_trainer.telemetry.steps import StepReport

_SLOW = 2.5  # times the fastest worker's step. Batches of other lengths can explain less
_LEAST_STEPS, _RECENT_STEPS = 5, 15
# A worker that has been silent for longer than both is tried again if it was slow, and not counted on if it was fast.
_SILENT_SECONDS, _SILENT_STEPS = 10.0, 50


class Slow(NamedTuple):
    times: float  # as long as the fastest worker's step
    lead: int  # the steps that the others take in the difference. With fewer left, it would finish last


class Paces:
    def __init__(self) -> None:
        self._recent: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_STEPS))
        self._heard_at: dict[int, float] = {}

    def note(self, steps: Iterable[StepReport]) -> None:
        for step in steps:
            self._recent[step.worker].append(max(step.seconds, 1e-6))
            self._heard_at[step.worker] = time.monotonic()

    def slow(self, present: Iterable[int]) -> dict[int, Slow]:
        paces = {}
        for worker in filter(self._recent.__contains__, present):
            recent = self._recent[worker]
            pace, silence = statistics.median(recent), time.monotonic() - self._heard_at[worker]
            if len(recent) >= _LEAST_STEPS and silence < max(_SILENT_SECONDS, _SILENT_STEPS * pace):
                paces[worker] = pace
        fastest = min(paces.values(), default=0.0)
        rate = sum(1 / pace for pace in paces.values() if pace <= _SLOW * fastest)
        return {
            worker: Slow(pace / fastest, round((pace - fastest) * rate))
            for worker, pace in paces.items()
            if pace > _SLOW * fastest
        }
