"""Lines for the user. The log never ends a run, and no name or text in it can steer the terminal.

A message is one line, and any indented ones below it. Several lines that stand alone are made with `lines`.
"""

import io
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from ps_trainer.errors import Failure, Interrupted

_lock = threading.RLock()
_prefix = ""
_output_is_data = False
_shares_terminal = False  # with a footer, which another process may draw
_may_draw = True
_ERASE_BELOW = "\r\x1b[J"
# C0 but for tab and newline, C1, Unicode's own line breaks, and what overrides the direction of text.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_STRAY_BREAK = re.compile(r"\n(?!  )")


class _Lines(str):
    """Each of its line breaks is ours."""


def one_line(text: object) -> str:
    """With every control character spelt out, as Python would."""
    return _printable(str(text)).replace("\n", "\\n")


def lines(each: Iterable[object]) -> str:
    return _Lines("\n".join(map(one_line, each)))


def without_stray_breaks(message: str) -> str:
    return _STRAY_BREAK.sub(r"\\n", message)


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def label_lines(label: str, *, is_rank: bool = False) -> None:
    """For a role that shares its terminal with another. A rank's terminal is one that mpirun or srun copies from."""
    global _prefix, _may_draw, _shares_terminal
    _prefix, _may_draw = f"[{label}] ", not is_rank
    _shares_terminal = can_draw()


def can_draw() -> bool:
    return _may_draw and log_stream().isatty() and os.environ.get("TERM", "dumb") != "dumb"


def draw_footer(footer: Sequence[str]) -> None:
    """The cursor is left above them, so that the next line from any role takes their place."""
    global _shares_terminal
    _shares_terminal = True
    with _lock, suppress(OSError):
        columns, rows = (
            known or usual for known, usual in zip(os.get_terminal_size(log_stream().fileno()), (80, 24), strict=True)
        )
        shown = [one_line(line)[: columns - 1] for line in footer[: rows - 2]]
        back = f"\r\x1b[{len(shown)}A" if shown else ""
        log_stream().write(_ERASE_BELOW + "".join(f"\n{line}" for line in shown) + back)
        log_stream().flush()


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


def output(text: str, *, is_data: bool = False, end: str = "\n") -> None:
    """A command's result. Unlike a line of the log, it must arrive. Data reaches a pipe or a file as it is."""
    try:
        print(text if is_data and not sys.stdout.isatty() else _printable(text), end=end, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            raise SystemExit(128 + signal.SIGPIPE) from None
        raise Failure(f"Cannot write to standard output: {error.strerror}.") from None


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
    if not isinstance(message, _Lines):  # a relayed line may end as ssh's own do
        message = without_stray_breaks(message.removesuffix("\r"))
    write_as_it_is(stream, "".join(f"{one_line(prefix + line)}\n" for line in message.split("\n")))


def write_as_it_is(stream: TextIO, text: str) -> None:
    with _lock, suppress(OSError):  # a closed pipe, a full disk
        stream.write((_ERASE_BELOW if _shares_terminal and stream.isatty() else "") + text)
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


def size(byte_count: float) -> str:
    power = min(4, max(0, len(str(int(byte_count))) - 1) // 3)
    return f"{byte_count / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def table(rows: Iterable[Sequence[str]], numbers_from: int | None = None, indent: int = 0) -> list[str]:
    """Plain lines, never wrapped. Columns from `numbers_from` on are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(one_line(cell).expandtabs()) for cell in row))  # a str would be read as markup
    for column in [] if numbers_from is None else grid.columns[numbers_from:]:
        column.justify = "right"
    rendered = Console(width=sys.maxsize, height=1).render_lines(grid, pad=False) if grid.rows else []
    return [" " * indent + "".join(segment.text for segment in line).rstrip() for line in rendered]
