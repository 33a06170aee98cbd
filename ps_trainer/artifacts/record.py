"""A run's folder: its lock, events.jsonl and summary.json."""

import json
import threading
import time
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from filelock import FileLock, Timeout

from ps_trainer import __version__
from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.artifacts.state import Choice, Progress, Scores
from ps_trainer.data.corpus import Skipped, UnusableSet
from ps_trainer.errors import BadInput, Interrupted, StartAgain
from ps_trainer.files import write_json
from ps_trainer.report import console

FORMAT_VERSION = 1


class FolderRefused(BadInput):
    """The folder belongs to another run, so nothing in it is changed."""


class RunRecord:
    """Leaves a summary however its `with` block ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.status = "finished"
        self.scheme: str | None = None
        self.choice: Choice | None = None
        self.precision: str | None = None
        self.worker_count = 0
        self.progress = Progress()  # of the latest checkpoint: what has been kept
        self.skipped: list[Skipped] = []
        self.scores: dict[str, Scores | None] = {"dev": None, "test": None}
        self.worst: list[dict[str, Any]] = []
        self.chosen: dict[str, Any] | None = None
        self._lock = FileLock(folder / ".lock")  # the kernel releases a dead process's lock
        self._events_lock = threading.Lock()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise FolderRefused(
                f"Another run is using {self.folder}. Stop it, or choose another --checkpoint_dir."
            ) from None
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        try:
            if isinstance(error, StartAgain):
                self.event("regroup", reason=str(error))
            elif not isinstance(error, FolderRefused):
                self._finish(error)
        except OSError as problem:
            if error is None:
                raise
            console.warn(f"Cannot write the summary in {self.folder}: {problem.strerror}.")
        finally:
            self._lock.release()

    def continue_from(self, checkpoints: Checkpoints) -> None:
        if latest := checkpoints.latest:
            self.progress, self.scheme, self.choice = latest.state.progress, latest.state.scheme, latest.state.choice

    def run_start(self, settings: dict[str, Any], weights_on: list[str]) -> None:
        versions = {"format_version": FORMAT_VERSION, "version": __version__}
        placement = {"scheme": self.scheme, "choice": self._choice(), "weights_on": weights_on}
        self.event("run_start", **versions, step=self.progress.steps, **placement, settings=settings)

    def event(self, event: str, **fields: Any) -> None:
        line = json.dumps({"time": time.time(), "event": event, **fields}).encode() + b"\n"
        with self._events_lock, (self.folder / "events.jsonl").open("a+b") as file:
            if file.tell():
                file.seek(-1, 2)
                line = line if file.read(1) == b"\n" else b"\n" + line  # a killed run can leave half a line
            file.write(line)

    def _finish(self, error: BaseException | None) -> None:
        if error:
            self.status = "interrupted" if isinstance(error, Interrupted) else "failed"
        if isinstance(error, UnusableSet):
            self.skipped += error.skipped
        write_json(self.folder / "summary.json", self._summary(str(error) if error else None))
        self.event("run_end", status=self.status)

    def _choice(self) -> dict[str, Any] | None:
        return self.choice.model_dump() if self.choice else None

    def _summary(self, error: str | None) -> dict[str, Any]:
        progress = self.progress
        return {
            "format_version": FORMAT_VERSION,
            "status": self.status,
            "error": error,
            "scheme": self.scheme,
            "choice": self._choice(),
            "precision": self.precision,
            **progress.model_dump(
                include={"epochs", "steps", "discarded_steps", "steps_beside_idle", "samples", "wire_bytes"}
            ),
            "audio_seconds_per_second": _share(progress.audio_seconds, progress.training_seconds),
            "goodput": min(1.0, _share(progress.useful_worker_seconds, progress.live_worker_seconds)),
            "staleness": {"mean": _share(progress.staleness_sum, progress.steps), "max": progress.staleness_max},
            "workers": [
                {
                    "task": task,
                    "steps": progress.worker_steps.get(task, 0),
                    "times_lost": progress.times_lost.get(task, 0),
                }
                for task in sorted({*range(self.worker_count), *progress.worker_steps})
            ],
            "skipped": [row._asdict() for row in self.skipped],
            "checkpoint": self.chosen,
            **self.scores,
            "worst": self.worst,
        }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
