"""Signals and process lifetimes, shared by the launcher and the roles."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from ps_trainer.errors import Failure, Interrupted

Result = TypeVar("Result")

ANOTHER_ROLE_FAILED = signal.SIGUSR2  # from the launcher to the chief: save and stop, as a failure
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, ANOTHER_ROLE_FAILED)
STOP_DEADLINE_SECONDS = 120
COMMAND_STARTED = time.time()  # a role's process is forked, so one that starts again inherits it

# The launcher names itself here, so that its roles can tell when it has been killed.
LAUNCHER_PID = "PS_TRAINER_LAUNCHER_PID"
# In its place, this says that the launcher is on another host and writes a line to standard input each second.
OVER_SSH = "ssh"
_LAUNCHER_SILENT_SECONDS = 30.0


class StopRequest:
    """A stop signal is remembered, and acted on where the work can be left whole."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._insisted = False
        self._since = 0.0

    def listen(self) -> None:
        for number in STOP_SIGNALS:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, lambda received, _frame: self.receive(received))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def receive(self, number: int) -> None:
        if self.signal is None:
            self.signal, self._since = number, time.monotonic()
        # One Ctrl-C can arrive twice in an instant: from the terminal, and from a wrapper that passes it on.
        elif number == signal.SIGINT and self.seconds_ago > 0.5:
            self._insisted = True

    @property
    def seconds_ago(self) -> float:
        return time.monotonic() - self._since if self.signal else 0.0

    @property
    def is_overdue(self) -> bool:
        """After a second Ctrl-C, or too long a wait, what still runs is killed."""
        return self._insisted or self.seconds_ago > STOP_DEADLINE_SECONDS

    def check(self) -> None:
        if self.signal == ANOTHER_ROLE_FAILED:
            raise Failure("The run stopped because another role failed. That role's own lines say why.")
        if self.signal:
            raise Interrupted(self.signal)


stop_request = StopRequest()


class Lifeline:
    """A role's hold on the launcher that started it, if one did. A launcher that has gone counts as a SIGTERM."""

    def __init__(self) -> None:
        self._launcher, self._silence, self._checked_at = os.environ.get(LAUNCHER_PID), 0.0, time.monotonic()

    def check(self) -> None:
        if self._launcher and (self._ssh_has_gone() if self._launcher == OVER_SSH else self._parent_has_gone()):
            stop_request.receive(signal.SIGTERM)

    def _parent_has_gone(self) -> bool:
        return self._launcher != str(os.getppid())

    def _ssh_has_gone(self) -> bool:
        """ssh passes on no signals, so a line may hold the number of one."""
        now = time.monotonic()
        self._silence, self._checked_at = self._silence + min(1.0, now - self._checked_at), now
        if select.select([0], [], [], 0)[0]:
            if not (lines := os.read(0, 65536)):
                return True
            self._silence = 0.0
            for number in filter(bytes.isdigit, lines.split()):
                signal.raise_signal(int(number))
        return self._silence > _LAUNCHER_SILENT_SECONDS


@contextmanager
def stop_signals_held() -> Iterator[None]:
    """A process started in this block holds back any stop signal until it listens for them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """In a thread that nothing waits for, so the call may never return."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGKILL)


def shell_exit_code(return_code: int) -> int:
    """Python reports death by a signal as a negative number; shells add the signal to 128."""
    return 128 - return_code if return_code < 0 else return_code


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """How many threads can run at once. A container's quota may allow fewer than there are usable cores."""
    from loky import cpu_count

    return int(cpu_count())
