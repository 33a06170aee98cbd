"""Lines for the user. Printing never ends a run."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ps_trainer.errors import Interrupted

_lock = threading.RLock()
_prefix = ""
_output_is_data = False


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def label_lines(label: str) -> None:
    """For a role that shares its terminal with another."""
    global _prefix
    _prefix = f"[{label}] "


def has_own_terminal() -> bool:
    return log_stream().isatty() and not _prefix


def reserve_output_for_data() -> None:
    """From now on, `say` writes to standard error."""
    global _output_is_data
    _output_is_data = True


def log_stream() -> TextIO:
    return sys.stderr if _output_is_data else sys.stdout


def say(message: str) -> None:
    write(log_stream(), message, _prefix)


def warn(message: str) -> None:
    write(sys.stderr, f"Warning: {message}", _prefix)


def error(message: str) -> None:
    write(sys.stderr, f"Error: {message}", _prefix)


def explain(problem: BaseException) -> None:
    """The last words of a command."""
    if isinstance(problem, Interrupted):
        write(sys.stderr, str(problem), _prefix)
    elif isinstance(problem, OSError) and problem.strerror:
        error(f"{problem.filename or 'A file or socket'}: {problem.strerror}.")
    else:
        error(str(problem))


def write(stream: TextIO, message: str, prefix: str = "") -> None:
    with _lock, suppress(OSError):  # a closed pipe, a full disk
        stream.write("".join(f"{prefix}{line}\n" for line in message.split("\n")))
        stream.flush()


@contextmanager
def muting_libraries() -> Iterator[None]:
    """Drops what native code writes to standard error, while our own lines still get there."""
    ours, descriptor = sys.stderr, os.dup(2)
    with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as real, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        with _lock:
            sys.stderr = real if ours is sys.__stderr__ else ours
            os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            with _lock:
                os.dup2(descriptor, 2)
                sys.stderr = ours


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('tch') else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
