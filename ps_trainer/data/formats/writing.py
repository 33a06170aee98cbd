"""Writing rows as a CSV manifest, which reads back as the same clips with the same text."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ps_trainer.data.rows import PART_COLUMNS, Row
from ps_trainer.storage.paths import Location, is_url

_FORMULA_MARKS = ("=", "+", "-", "@")


def manifest_text(rows: Sequence[Row], folder: Location, more: Mapping[str, Sequence[object]] | None = None) -> str:
    """For a file in that folder, with any `more` columns. One that no row needs is left out."""
    path, size = cache(partial(_seen_from, folder.resolve() if isinstance(folder, Path) else None)), cache(_size)
    columns: dict[str, Sequence[object]] = {
        "wav_filename": [path(row.audio) for row in rows],
        "wav_filesize": [size(row.audio) for row in rows],  # DeepSpeech needs it
        "transcript": [row.text for row in rows],
    }
    optional: dict[str, Sequence[object]] = {"speaker": [row.speaker or None for row in rows]}
    for place, name in enumerate(PART_COLUMNS):
        optional[name] = [_part_cell(row, place) for row in rows]
    columns |= {name: cells for name, cells in optional.items() if any(cell is not None for cell in cells)}
    columns |= more or {}
    text = io.StringIO()
    table = [list(columns), *zip(*(map(_as_text, cells) for cells in columns.values()), strict=True)]
    csv.writer(text, lineterminator="\n").writerows(table)
    return text.getvalue()


def _part_cell(row: Row, place: int) -> str | None:
    value, part = row.part[place], row.part
    is_needed = value or (place == 0 and part.end is not None) or (part._fields[place] == "channel" and value == 0)
    return f"{value:.7f}".rstrip("0").rstrip(".") if is_needed else None


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts as a formula does. Reading drops the space again."""
    return f" {cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_MARKS) else cell


def _seen_from(folder: Path | None, audio: str) -> str:
    """Relative where the two lie in one tree, which can then be moved or copied as a whole."""
    if is_url(audio):
        return audio
    above, name = os.path.split(audio)
    path = Path(above).resolve() / name
    if folder is None or os.path.commonpath([folder, path]) == os.sep:
        return str(path)
    relative = os.path.relpath(path, folder)
    return f"./{relative}" if relative.startswith((*_FORMULA_MARKS, "~", " ")) else relative


def _size(audio: str) -> int:
    with suppress(OSError):
        return 0 if is_url(audio) else Path(audio).stat().st_size
    return 0
