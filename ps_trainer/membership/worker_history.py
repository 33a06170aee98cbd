"""Which workers take part, how often each was lost, and their total time in training."""

import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Literal

from pydantic import BaseModel

from ps_trainer.cluster.spec import Address

# An expected worker has come back, and waits for the cluster to regroup.
WorkerState = Literal["present", "absent", "expected"]

_MOST_BYTES = 1 << 20


class _History(BaseModel):
    states: dict[int, WorkerState] = {}
    unlisted: dict[int, Address] = {}
    times_lost: dict[int, int] = {}
    worker_seconds: float = 0.0
    counted_at: float | None = None  # None until training starts


class WorkerHistory:
    """The supervisor makes this in shared memory before it forks the chief, so it survives the chief's restarts."""

    def __init__(self) -> None:
        self._memory, self._lock = mmap.mmap(-1, _MOST_BYTES), RLock()

    @property
    def is_blank(self) -> bool:
        """Whether no chief of this command has gathered the workers yet."""
        return not self._history.states

    def state_of(self, worker: int) -> WorkerState | None:
        return self._history.states.get(worker)

    def unlisted(self) -> dict[int, Address]:
        """The workers that have joined, and where each was last."""
        return dict(self._history.unlisted)

    def note_unlisted(self, worker: int, address: Address) -> None:
        with self._updating() as history:
            history.unlisted[worker] = address

    def mark(self, worker: int, state: WorkerState) -> None:
        with self._updating() as history:
            if (history.states.get(worker), state) == ("present", "absent"):
                history.times_lost[worker] = history.times_lost.get(worker, 0) + 1
            history.states[worker] = state

    def start_counting(self, worker_seconds: float, times_lost: dict[int, int]) -> None:
        """Starts from a checkpoint's totals, unless an earlier chief of this command has counted further."""
        with self._updating() as history:
            if history.counted_at is None:
                history.worker_seconds, history.counted_at = worker_seconds, time.monotonic()
                for worker, count in times_lost.items():
                    history.times_lost[worker] = history.times_lost.get(worker, 0) + count

    def totals(self) -> tuple[float, dict[int, int]]:
        with self._updating() as history:
            return history.worker_seconds, dict(history.times_lost)

    @cached_property
    def _history(self) -> _History:
        """Read once by each chief. The supervisor never reads it, and so passes on no copy."""
        return _History.model_validate_json(self._memory[: self._memory.find(b"\0", 0)] or b"{}")

    @contextmanager
    def _updating(self) -> Iterator[_History]:
        with self._lock:
            history = self._history
            if history.counted_at is not None:
                now, live = time.monotonic(), sum(state != "absent" for state in history.states.values())
                history.worker_seconds += live * (now - history.counted_at)
                history.counted_at = now
            yield history
            text = history.model_dump_json().encode() + b"\0"
            self._memory[: len(text)] = text
