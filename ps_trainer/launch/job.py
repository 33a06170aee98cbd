"""Running a job's processes: labelled output, one exit code, and nothing left behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TextIO

from ps_trainer.errors import Failure
from ps_trainer.launch.command import RoleCommand
from ps_trainer.processes import ANOTHER_ROLE_FAILED, LAUNCHER_PID, shell_exit_code, stop_request, stop_signals_held
from ps_trainer.report import console

_POLL_SECONDS = 0.1
_LEAVING_SECONDS = 2.0  # for the others to leave by themselves after the chief
_CHIEF_FIRST_SECONDS = 3.0  # for the chief to report another role's failure itself


def run_job(commands: Sequence[RoleCommand]) -> int:
    """Returns the exit code of the chief, whose command is the first, or of a role that failed before it."""
    stop_request.listen()
    width = max(len(str(command.role)) for command in commands) + 2
    processes: list[_Process] = []
    try:
        for command in commands:
            with stop_signals_held():
                processes.append(_Process(command, f"{f'[{command.role}]':<{width}} "))
        chief, *others = processes
        exit_code = _follow(chief, others)
        _wait(others, _LEAVING_SECONDS)
        return exit_code
    finally:
        for process in processes:
            process.end()


def _follow(chief: "_Process", others: Sequence["_Process"]) -> int:
    failure = None
    while not stop_request.signal and not _wait([chief], _POLL_SECONDS):
        if (failed := _fatal_failure(others)) and not _wait([chief], _CHIEF_FIRST_SECONDS):
            console.error(f"{failed.role} ended with exit code {failed.exit_code}, so the job stops.")
            failure = Failure.exit_code if (failed.exit_code or 0) > 128 else failed.exit_code
            stop_request.receive(ANOTHER_ROLE_FAILED)
    if stop_request.signal and chief.exit_code is None:
        if not failure:
            console.say("Stopping, after a last checkpoint. Press Ctrl-C again to stop at once.")
        chief.send(stop_request.signal)  # only the chief: it needs the others in order to save
        while not _wait([chief], _POLL_SECONDS):
            if stop_request.is_overdue:
                return failure or 128 + stop_request.signal
    return failure or chief.exit_code or 0


def _fatal_failure(others: Sequence["_Process"]) -> "_Process | None":
    """The run goes on without a worker that died, while it has another. A role that reports an error ends it."""
    workers_left = any(process.role.job == "worker" and process.exit_code is None for process in others)
    for process in others:
        if (code := process.exit_code) and not (process.role.job == "worker" and code > 128 and workers_left):
            return process
    return None


def _wait(processes: Sequence["_Process"], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(process.exit_code is None for process in processes):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


class _Process:
    def __init__(self, command: RoleCommand, label: str) -> None:
        self.role = command.role
        # In a session of its own, so that Ctrl-C reaches the launcher alone and the role can be killed as a group.
        self._process = subprocess.Popen(
            command.arguments,
            env={**os.environ, **command.environment, LAUNCHER_PID: str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, command.cores)
        self._relays = [
            threading.Thread(target=_relay, args=(pipe, stream, label), daemon=True)
            for pipe, stream in ((self._process.stdout, console.log_stream()), (self._process.stderr, sys.stderr))
        ]
        for relay in self._relays:
            relay.start()

    @property
    def exit_code(self) -> int | None:
        code = self._process.poll()
        return None if code is None else shell_exit_code(code)

    def send(self, number: int) -> None:
        self._process.send_signal(number)

    def end(self) -> None:
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for relay in self._relays:  # a pipe closes when the role's last process has gone
            relay.join(timeout=5)


def _relay(pipe: IO[bytes], stream: TextIO, label: str) -> None:
    with pipe:
        for line in pipe:
            console.write(stream, line.decode(errors="backslashreplace").rstrip("\n"), label)
