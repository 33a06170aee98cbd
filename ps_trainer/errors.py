"""Failures that are explained in one message, with no traceback."""

import difflib
import signal
from collections.abc import Iterable


class Failure(Exception):
    """The command cannot go on. The message names the cause, the place and the fix."""

    exit_code = 1


class BadInput(Failure):
    """A mistake in the user's settings or files."""

    exit_code = 2


class Interrupted(BaseException):
    """A signal asked us to stop. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Interrupted by {signal.Signals(signal_number).name}.")
        self.exit_code = 128 + signal_number


class StartAgain(BaseException):
    """This role's TensorFlow process ends, and its command starts another. Users never see these exit codes."""

    PLANNED, CRASHED = 75, 76

    def __init__(self, reason: str, *, is_crash: bool = False) -> None:
        super().__init__(reason)
        self.exit_code = self.CRASHED if is_crash else self.PLANNED


def missing_extra(extra: str, needed_by: str) -> BadInput:
    return BadInput(f"{needed_by} needs ps-trainer's {extra} extra. In a clone, run: pip install '.[{extra}]'")


def exit_code_of(error: BaseException) -> int:
    return error.exit_code if isinstance(error, Failure | Interrupted | StartAgain) else 1


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def check_format_version(found: object, supported: int, place: object) -> None:
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise BadInput(
            f"{place} has format version {found}, and this ps-trainer reads up to {supported}. Upgrade ps-trainer."
        )
