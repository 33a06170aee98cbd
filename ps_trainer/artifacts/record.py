"""A run's folder: its lock, events.jsonl, status.json and summary.json."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, Self

from ps_trainer import __version__
from ps_trainer.artifacts.checkpoints import Checkpoints, write_failure
from ps_trainer.artifacts.folders import EVENTS, held_folder
from ps_trainer.artifacts.state import Epoch, Progress, SchemeChoice
from ps_trainer.data.corpus import Skipped, UnusableSet
from ps_trainer.errors import BadInput, Failure, Interrupted, StartAgain
from ps_trainer.files import atomic_write, write_text
from ps_trainer.storage.paths import Location
from ps_trainer.telemetry.errors import Analysis
from ps_trainer.telemetry.run import Change, ScoreCounts
from ps_trainer.telemetry.scores import Scores
from ps_trainer.telemetry.status import Status
from ps_trainer.telemetry.time_split import TimeSplit
from ps_trainer.telemetry.verdict import find_bottleneck
from ps_trainer.terminal import console

FORMAT_VERSION = 1
STATUS, SUMMARY = "status.json", "summary.json"
_JOB_VARIABLES = ("PS_TRAINER_JOB", "SLURM_JOB_ID", "CLOUD_ML_JOB_ID")


def this_job() -> str | None:
    """The platform's name for the submitted job, which stays the same when that is requeued or restarted."""
    return next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None)


class FolderRefused(BadInput):
    """The folder belongs to another run, so nothing in it is changed."""


class RunRecord:
    """Holds the run's folder for the length of a `with` block, and writes a summary however that block ends."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.status = "finished"
        self.scheme: str | None = None
        self.choice: SchemeChoice | None = None
        self.precision: str | None = None
        self.sized: dict[str, Any] = {}
        self.worker_count = 0
        self.progress = Progress()  # as of the latest checkpoint
        self.history: list[Epoch] = []
        self.time_split = TimeSplit()
        self.skipped: list[Skipped] = []
        self.clips_in_common = 0
        self.changes: list[Change] = []
        self.scores: dict[str, Scores | None] = {"dev": None, "test": None}
        self.worst: list[dict[str, Any]] = []
        self.score_counts: ScoreCounts | None = None
        self.analysis: Analysis | None = None
        self.calibration: dict[str, Any] = {}
        self.chosen: dict[str, Any] | None = None
        self._held = held_folder(folder)
        self._earlier_status = b""
        self._has_begun = False

    def __enter__(self) -> Self:
        with self._writing(self.folder):
            if not self._held.acquire():
                raise FolderRefused(f"Another run is using {self.folder}. Stop it, or choose another --checkpoint_dir.")
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        try:
            if isinstance(error, StartAgain):
                self.event("regroup", reason=str(error))
            elif not isinstance(error, FolderRefused):
                self._finish(error)
            elif self._has_begun:
                self._restore_status()
        except (OSError, Failure) as problem:
            if error is None:
                raise
            cause = problem.__cause__ or problem
            console.warn(f"Cannot write the summary in {self.folder}: {getattr(cause, 'strerror', cause)}")
        finally:
            self._held.release()

    def begin(self, *, is_new_command: bool) -> None:
        """Call this before the first status is written, so that the earlier one can be put back."""
        with suppress(OSError):
            self._earlier_status = (self.folder / STATUS).read_bytes()
        self._has_begun = True
        if is_new_command:
            self.event("command_start")

    def continue_from(self, checkpoints: Checkpoints) -> None:
        if latest := checkpoints.latest:
            self.progress, self.scheme, self.choice = latest.state.progress, latest.state.scheme, latest.state.choice
            self.history, self.time_split = list(latest.state.history), latest.state.time_split
            self.precision, self.changes = latest.state.precision, list(latest.state.changes)
            self.sized = latest.state.sized

    def write_file(self, name: str, text: str) -> None:
        with self._writing(self.folder / name):
            write_text(self.folder / name, text)

    def write_status(self, status: Status) -> None:
        with atomic_write(self.folder / STATUS, durable=False) as file:
            file.write(json.dumps(status.model_dump(), indent=1).encode())

    def run_start(self, settings: dict[str, Any], weights_on: list[str]) -> None:
        versions = {"format_version": FORMAT_VERSION, "version": __version__}
        placement = {"scheme": self.scheme, "choice": self._choice(), "weights_on": weights_on}
        self.event("run_start", **versions, step=self.progress.steps, **placement, job=this_job(), settings=settings)

    def event(self, event: str, **fields: Any) -> None:
        with self._writing(self.folder / EVENTS):
            self._held.append(json.dumps({"time": time.time(), "event": event, **fields}).encode() + b"\n")

    @contextmanager
    def _writing(self, path: Location) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_failure(self.folder, path, error) from error

    def _restore_status(self) -> None:
        """A command that was refused after reading its data leaves the run's own status and summary as they were."""
        self.event("run_end", status="refused")
        if self._earlier_status:
            self.write_file(STATUS, self._earlier_status.decode(errors="replace"))
        else:
            (self.folder / STATUS).unlink(missing_ok=True)

    def _finish(self, error: BaseException | None) -> None:
        if error:
            self.status = "interrupted" if isinstance(error, Interrupted) else "failed"
        if isinstance(error, UnusableSet):
            self.skipped += error.skipped
        self.write_file(SUMMARY, json.dumps(self._summary(str(error) if error else None), indent=2) + "\n")
        self.event("run_end", status=self.status)

    def _choice(self) -> dict[str, Any] | None:
        return self.choice.model_dump(exclude_defaults=True) if self.choice else None

    def _summary(self, error: str | None) -> dict[str, Any]:
        progress, verdict = self.progress, find_bottleneck(self.time_split, str(self.scheme))
        return {
            "format_version": FORMAT_VERSION,
            "time": time.time(),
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
            "time_split": self.time_split.model_dump(),
            "verdict": verdict.model_dump() if verdict else None,
            "skipped": [row._asdict() for row in self.skipped],
            "clips_in_common": self.clips_in_common,
            "changes": [change.model_dump() for change in self.changes],
            "checkpoint": self.chosen,
            "calibration": self.calibration,
            **self.scores,
            "worst": self.worst,
            "score_counts": self.score_counts.model_dump() if self.score_counts else None,
            "analysis": self.analysis.model_dump() if self.analysis else None,
        }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
