"""Reading a run's folder from outside, whether the run is alive, ended or dead. Nothing here writes or locks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ps_trainer.artifacts.folders import EVENTS
from ps_trainer.artifacts.liveness import chiefs_state
from ps_trainer.artifacts.reading import ABSENT, retried
from ps_trainer.artifacts.record import FORMAT_VERSION, STATUS, SUMMARY
from ps_trainer.errors import BadInput, check_format_version
from ps_trainer.storage.paths import Location
from ps_trainer.telemetry import status as status_format
from ps_trainer.telemetry.run import Event, Run, Summary
from ps_trainer.telemetry.status import Status

_DAMAGED = (ValueError, KeyError, TypeError, RecursionError)


def read_run(folder: Location) -> Run:
    status = read_status(folder)
    is_over = not status.alive and status.status != "dead"
    return Run(str(folder), status, read_summary(folder) if is_over else None, list(read_events(folder)))


def settings_last_trained_with(folder: Location) -> dict[str, Any]:
    starts = [event for event in read_events(folder) if event.event == "run_start" and event.weights_on]
    return starts[-1].settings if starts else {}


def read_status(folder: Location) -> Status:
    status, summary = _read_status_file(folder), read_summary(folder)
    if summary and (status is None or summary.time >= status.time):
        return _ended(status or Status(time=summary.time), summary)
    if status is None:
        raise BadInput(
            f"{folder} holds no run, or one that is only just starting: it has no whole {STATUS} or {SUMMARY}. "
            "Give the --checkpoint_dir of a training run, on the chief's machine."
        )
    state = chiefs_state(status, folder, lambda: _read_status_file(folder) != status)
    return _over(status, state) if state == "dead" else status.model_copy(update={"status": state})


def _ended(status: Status, summary: Summary) -> Status:
    """The status of a run that has ended. Its counts come from the summary, which has only the work that was kept."""
    kept = {name: getattr(summary, name) for name in ("time", "error", "scheme", "epochs", "steps", "verdict")}
    position = {"batch": status.batch if (summary.epochs, summary.steps) == (status.epochs, status.steps) else 0}
    scores = {"dev": summary.dev or status.dev, "time_split": summary.time_split}
    return _over(status.model_copy(update=kept | position | scores), summary.status)


def _over(status: Status, how: str) -> Status:
    def rate(job: str, index: int) -> float | None:
        timed = status.time_split.workers.get(index)
        return timed.audio_seconds / timed.seconds if job == "worker" and timed and timed.audio_seconds else None

    state = "unknown" if how == "dead" else "ended"
    tasks = [
        task.model_copy(update={"state": state, "audio_seconds_per_second": rate(task.job, task.task)})
        for task in status.tasks
    ]
    return status.model_copy(update={"status": how, "alive": False, "seconds_left": None, "tasks": tasks})


def _read_status_file(folder: Location) -> Status | None:
    """A damaged file counts as missing, because a power cut can leave it empty and nothing else depends on it."""
    with suppress(*ABSENT, *_DAMAGED):
        return Status.model_validate(_versioned(folder / STATUS, status_format.FORMAT_VERSION))
    return None


def read_summary(folder: Location) -> Summary | None:
    try:
        return Summary.model_validate(_versioned(folder / SUMMARY, FORMAT_VERSION))
    except ABSENT:
        return None
    except _DAMAGED:
        raise BadInput(
            f"{folder / SUMMARY} is damaged, or is not ps-trainer's. Check the folder. A run's own command writes "
            "its summary again."
        ) from None


def read_events(folder: Location) -> Iterator[Event]:
    with suppress(*ABSENT):
        for line in retried(folder / EVENTS, (folder / EVENTS).read_bytes).splitlines():
            with suppress(*_DAMAGED):  # a killed run can leave half a line
                yield Event.model_validate(json.loads(line))


def _versioned(path: Location, supported: int) -> Any:
    values = json.loads(retried(path, path.read_bytes))
    check_format_version(values["format_version"], supported, path)
    return values
