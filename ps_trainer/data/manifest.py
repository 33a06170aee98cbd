"""DeepSpeech's CSV manifests. Every field stays text."""

import csv
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ps_trainer.errors import BadInput
from ps_trainer.files import text_lines

_AUDIO, _TEXT = "wav_filename", "transcript"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20


@dataclass(frozen=True, slots=True)
class Row:
    manifest: Path
    line: int
    audio: str
    text: str
    problem: str | None = None  # why the row itself cannot be read


def read_manifests(paths: Iterable[Path]) -> list[Row]:
    return [row for path in paths for row in _read_rows(path)]


def _read_rows(path: Path) -> Iterator[Row]:
    lines = text_lines(path)
    header_line, separator, columns = _find_header(path, lines)
    audio_column, text_column = columns.index(_AUDIO), columns.index(_TEXT)
    folder = path.absolute().parent
    for line, text in enumerate(lines, header_line + 1):
        fields = _split(text.rstrip("\n"), separator)
        if not any(field.strip() for field in fields) or _column_names(fields) == columns:
            continue  # an empty row, or the header again where files were joined
        if problem := _problem(fields, len(columns), audio_column, text_column):
            yield Row(path, line, "", "", problem)
        else:
            yield Row(path, line, _locate(folder, fields[audio_column].strip()), " ".join(fields[text_column].split()))


def _find_header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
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


def _split(line: str, separator: str) -> list[str]:
    """A row is one line, so that a stray quote cannot swallow the rows after it."""
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(separator)  # these quotes are part of the text


def _problem(fields: list[str], width: int, audio_column: int, text_column: int) -> str | None:
    if len(fields) <= max(audio_column, text_column):
        return f"the row has {len(fields)} of the header's {width} fields; keep each row whole and on one line"
    if any(field.strip() for field in fields[width:]):
        return f"the row has {len(fields)} fields and the header {width}; quote a field that holds the separator"
    if not fields[audio_column].strip():
        return f"{_AUDIO} is empty"
    return None if fields[text_column].strip() else "the transcript is empty"


def _locate(folder: Path, name: str) -> str:
    # Paths stay strings: a million Path objects cost several times the memory.
    path = os.path.join(folder, name)  # noqa: PTH118
    return path.replace("\\", "/") if "\\" in name and not os.path.exists(path) else path  # noqa: PTH110
