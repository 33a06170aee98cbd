"""Reading a run's folder from outside, whether the run is alive, ended or dead. Nothing here writes or locks."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from ps_trainer.artifacts.folders import EVENTS
from ps_trainer.artifacts.record import FORMAT_VERSION, STATUS, SUMMARY
from ps_trainer.errors import BadInput, check_format_version
from ps_trainer.report import status as status_format
from ps_trainer.report.run import Event, Run, Summary
from ps_trainer.report.status import Process, Status
from ps_trainer.storage.paths import Location, ObjectPath

_SILENT_SECONDS = 45.0  # a regrouping chief is silent while its new process starts


def beat_seconds(folder: Location) -> float:
    """Between a live chief's writes of its status."""
    return 10.0 if isinstance(folder, ObjectPath) else 1.0


def identify(pid: int) -> Process:
    return Process(host=socket.gethostname(), pid=pid, started=psutil.Process(pid).create_time())


def read_run(folder: Location) -> Run:
    status = read_status(folder)
    is_over = not status.alive and status.status != "dead"
    return Run(str(folder), status, _read_summary(folder) if is_over else None, list(_read_events(folder)))


def read_status(folder: Location) -> Status:
    status, summary = _read_beat(folder), _read_summary(folder)
    if summary and (status is None or summary.time >= status.time):
        return _ended(status or Status(time=summary.time), summary)
    if status is None:
        raise BadInput(
            f"{folder} holds no run, or one that is only just starting: it has no {STATUS} or {SUMMARY}. "
            "Give the --checkpoint_dir of a training run, on the chief's machine."
        )
    silence = time.time() - status.time
    if status.process and _is_running_here(status.process):
        return status if silence < _SILENT_SECONDS else status.model_copy(update={"status": "unresponsive"})
    # Another container can have this host's name, and another host can have a wrong clock. A beat settles both.
    if (status.process and status.process.host == socket.gethostname()) or silence > _SILENT_SECONDS:
        deadline = time.monotonic() + 2.5 * beat_seconds(folder)
        while (latest := _read_beat(folder)) == status and time.monotonic() < deadline:
            time.sleep(0.1 * beat_seconds(folder))
        return _over(status, "dead") if latest == status else latest or status
    return status


def _is_running_here(process: Process) -> bool:
    with suppress(psutil.Error):
        here = identify(process.pid)
        is_the_same = here.host == process.host and abs(here.started - process.started) < 2
        return is_the_same and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    return False


def _ended(status: Status, summary: Summary) -> Status:
    """The summary counts only what was kept."""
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


def _read_beat(folder: Location) -> Status | None:
    with _unless_absent(folder / STATUS):
        return Status.model_validate(_versioned(folder / STATUS, status_format.FORMAT_VERSION))
    return None


def _read_summary(folder: Location) -> Summary | None:
    with _unless_absent(folder / SUMMARY):
        return Summary.model_validate(_versioned(folder / SUMMARY, FORMAT_VERSION))
    return None


def _read_events(folder: Location) -> Iterator[Event]:
    with _unless_absent(folder / EVENTS):
        for line in (folder / EVENTS).read_bytes().splitlines():
            with suppress(ValueError):  # a killed run can leave half a line
                yield Event.model_validate(json.loads(line))


def _versioned(path: Location, supported: int) -> Any:
    values = json.loads(path.read_bytes())
    check_format_version(values["format_version"], supported, path)
    return values


@contextmanager
def _unless_absent(path: Location) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(
            f"{path} is damaged, or is not ps-trainer's. Remove it: the checkpoints do not need it, and the run's "
            "own command writes it again."
        ) from None
