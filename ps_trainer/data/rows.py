"""A row of a corpus, in whatever layout it came, and where its audio is."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ps_trainer.processes import usable_cpus
from ps_trainer.storage.paths import THREADS_FOR_A_BUCKET, Location, ObjectPath, is_url

AUDIO_SUFFIXES = (
    *(".wav", ".w64", ".rf64", ".flac", ".wv", ".sph", ".nist", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".spx", ".m4a", ".m4b", ".aac", ".ac3", ".wma", ".amr", ".awb"),
    *(".webm", ".mka", ".mkv", ".mp4", ".mov", ".3gp", ".avi", ".m4v", ".mpg", ".mpeg", ".mts", ".wmv", ".ogv"),
)

Split = Literal["train", "dev", "test", "metrics"]
SCORED = ("test", "metrics")  # to drop a row of these would flatter the result


class Part(NamedTuple):
    """The part of a file that a clip is."""

    start: float = 0.0  # seconds
    end: float | None = None
    channel: int | None = None
    byte_offset: int = 0  # of a recording within an archive
    speed: float = 1.0  # at which it is played


WHOLE = Part()
PART_COLUMNS = tuple(f"wav_{name}" for name in Part._fields if name != "speed")  # of a CSV manifest


class Reading(NamedTuple):
    """What a command wants of a corpus."""

    needs_text: bool = False
    tiers: tuple[str, ...] = ()  # --tier
    only_audio: bool = False  # a table may then have no other column


@dataclass(frozen=True, slots=True)
class Row:
    manifest: Location
    line: int
    audio: str
    text: str
    problem: str | None = None  # why the row itself cannot be read
    part: Part = WHOLE
    speaker: str = ""
    name: str = ""  # where its corpus gives it one, which a list of trials may use
    origin: str = ""  # in a set that is scored and was given as several files, the one that led here
    duration: float = 0.0  # seconds, at which the clip ends if its file goes on; 0 if not stated


def unreadable_row(manifest: Location, line: int, problem: str, text: str = "", speaker: str = "") -> Row:
    """A row with a problem and no audio. In a test set, all its words count as errors."""
    return Row(manifest, line, "", text, problem, speaker=speaker)


def place_of(audio: str, part: Part) -> dict[str, Any]:
    """A clip as JSON names it."""
    stated = {name: value for name, value in part._asdict().items() if value != getattr(WHOLE, name)}
    return {"audio": audio} | ({"part": {"start": part.start} | stated} if stated else {})


def absolute(path: Location) -> Location:
    return path if isinstance(path, ObjectPath) else path.absolute()


def folder_of(manifest: Location) -> Location:
    return absolute(manifest).parent


def locate_audio(folder: Location, name: str) -> str:
    """Paths stay strings: a million Path objects cost several times the memory."""
    if is_url(name):
        return name
    if isinstance(folder, ObjectPath):
        return name if name.startswith("/") else str(folder / name.replace("\\", "/"))
    path = os.path.join(folder, os.path.expanduser(name) if name.startswith("~/") else name)  # noqa: PTH111, PTH118
    if name.isascii() and "\\" not in name:
        return path
    # Windows turns the slashes, and macOS spells accents in file names apart from their letters.
    turned = path.replace("\\", "/")
    relative = name.replace("\\", "/")
    respelt = (turned.removesuffix(relative) + unicodedata.normalize(form, relative) for form in ("NFC", "NFD"))
    return next((each for each in (path, turned, *respelt) if os.path.exists(each)), turned)  # noqa: PTH110


def reading_threads(rows: Sequence[Row]) -> int:
    """Decoding and features release the GIL. A hundred of the rows stand for all."""
    is_in_a_bucket = any(is_url(row.audio) for row in rows[:: 1 + len(rows) // 100])
    return max(THREADS_FOR_A_BUCKET * is_in_a_bucket, usable_cpus())
