"""DeepSpeech's CSV manifests. Every field stays text."""

import csv
import itertools
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ps_trainer.errors import BadInput
from ps_trainer.files import text_lines
from ps_trainer.storage.paths import Location, ObjectPath, is_url

_AUDIO, _TEXT = "wav_filename", "transcript"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_MOST_LINES_IN_A_FIELD = 20
_A_CLIP = re.compile(r"\.(wav|flac|mp3|ogg|opus)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Row:
    manifest: Location
    line: int
    audio: str
    text: str
    problem: str | None = None  # why the row itself cannot be read


def read_manifests(paths: Iterable[Location]) -> list[Row]:
    return [row for path in paths for row in _read_rows(path)]


def _read_rows(path: Location) -> Iterator[Row]:
    lines = text_lines(path)
    header_line, separator, columns = _find_header(path, lines)
    audio_column, text_column = columns.index(_AUDIO), columns.index(_TEXT)
    folder = path.parent if isinstance(path, ObjectPath) else path.absolute().parent
    for line, fields in _records(enumerate(lines, header_line + 1), separator):
        if fields is None:
            yield Row(path, line, "", "", 'a quote is never closed; close it, and write a quote within quotes as ""')
        elif not any(field.strip() for field in fields) or _column_names(fields) == columns:
            continue  # an empty row, or the header again where files were joined
        elif problem := _problem(fields, len(columns), audio_column, text_column):
            yield Row(path, line, "", "", problem)
        else:
            yield Row(path, line, _locate(folder, fields[audio_column].strip()), _tidy(fields[text_column]))


def _find_header(path: Location, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(itertools.islice(lines, _HEADER_WITHIN_LINES), 1):
        for separator in _SEPARATORS:
            columns = _column_names(line.split(separator))
            if _AUDIO in columns and _TEXT in columns:
                if max(columns.count(_AUDIO), columns.count(_TEXT)) > 1:
                    raise BadInput(f"{path}, line {number}: a column is named twice. Keep one {_AUDIO}, one {_TEXT}.")
                return number, separator, columns
    raise BadInput(
        f"{path}: no header names the columns {_AUDIO} and {_TEXT}. "
        f"Make its first line {_AUDIO},wav_filesize,{_TEXT} (the size is optional)."
    )


def _column_names(fields: list[str]) -> list[str]:
    names = [field.strip('\ufeff\xa0" \t\n').lower().replace(" ", "_").replace("-", "_") for field in fields]
    while names and not names[-1]:
        names.pop()
    return names


def _records(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with its first line; None where a quote is left open.

    Quotes may hold line breaks, but never a line that names an audio file: a stray quote must not swallow other rows.
    """
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(lines, None):
        number, text = first
        fields = _split(text, separator)
        if fields is None:
            ahead.extend(itertools.islice(lines, _MOST_LINES_IN_A_FIELD - len(ahead)))
            for used, (_, more) in enumerate(itertools.takewhile(lambda line: not _A_CLIP.search(line[1]), ahead), 1):
                text += more
                if (fields := _split(text, separator)) is not None:
                    ahead = deque(itertools.islice(ahead, used, None))
                    break
        yield number, fields


def _split(text: str, separator: str) -> list[str] | None:
    if '"' in text:
        try:
            return next(csv.reader([text.rstrip(" \n")], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                return None
    return text.rstrip("\n").split(separator)  # any quotes here are part of the text


def _problem(fields: list[str], width: int, audio_column: int, text_column: int) -> str | None:
    if len(fields) <= max(audio_column, text_column):
        return f"the row has {len(fields)} of the header's {width} fields; fill in the others"
    if any(field.strip() for field in fields[width:]):
        return f"the row has {len(fields)} fields and the header {width}; quote a field that holds the separator"
    if not fields[audio_column].strip():
        return f"{_AUDIO} is empty"
    return None if fields[text_column].strip() else "the transcript is empty"


def _tidy(text: str) -> str:
    """An accent typed as a character of its own, as macOS does, is the same text as the accented letter."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _locate(folder: Location, name: str) -> str:
    if is_url(name):
        return name
    if isinstance(folder, ObjectPath):
        return name if name.startswith("/") else str(folder / name.replace("\\", "/"))
    # Paths stay strings: a million Path objects cost several times the memory.
    path = os.path.join(folder, name)  # noqa: PTH118
    return path.replace("\\", "/") if "\\" in name and not os.path.exists(path) else path  # noqa: PTH110
