"""A progress bar: live in a terminal, and a line now and then in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from ps_trainer.terminal import console

_WIDTH = 20
_FIRST_LINE_SECONDS = 1.0
_LINE_SECONDS = 10.0

_activity = ""


def activity() -> str:
    """The bar that is under way, as text. A worker shows it to the chief, which waits as long as it changes."""
    return _activity


def bar(share: float) -> str:
    return f"[{'#' * int(_WIDTH * share):.<{_WIDTH}}]"


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. The total is None where it is not known."""
    global _activity
    title, done = console.one_line(title), 0

    with _live(title, total) if console.has_own_terminal() else _lines(total) as show:

        def advance(amount: int) -> None:
            global _activity
            nonlocal done
            done += amount
            _activity = f"{title} {bar(done / total)} {done:,}/{total:,}" if total else f"{title}: {done:,}"
            show(done)

        yield advance
    _activity = ""


@contextmanager
def _live(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    name = TextColumn("{task.description}", markup=False)
    columns = (name, *Progress.get_default_columns()[1:], MofNCompleteColumn())
    # rich prints standard output above the bar, which would take it away from a pipe.
    screen = Console(file=console.log_stream(), soft_wrap=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        row = bar.add_task(title, total=total)
        yield lambda done: bar.update(row, completed=done)


@contextmanager
def _lines(total: int | None) -> Iterator[Callable[[int], None]]:
    next_line, shown = monotonic() + _FIRST_LINE_SECONDS, False

    def show(done: int) -> None:
        nonlocal next_line, shown
        if monotonic() >= next_line or (shown and done == total):
            next_line, shown = monotonic() + _LINE_SECONDS, True
            console.say(_activity)

    yield show
