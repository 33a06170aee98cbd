"""Signals and process lifetimes, shared by the launcher and the roles."""

import os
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

# The launcher names itself here, so that its roles can tell when it has been killed.
LAUNCHER_PID = "PS_TRAINER_LAUNCHER_PID"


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
