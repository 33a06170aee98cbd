"""Parquet files that hold their clips, as Hugging Face publishes them."""

import sys
from collections.abc import Iterator
from typing import Any

from ps_trainer.data import archives
from ps_trainer.data.formats.shards import SPEAKER_NAMES, TEXT_NAMES
from ps_trainer.data.rows import Row, absolute, folder_of, locate_audio, unreadable_row
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location


def recognises(name: str) -> bool:
    return name.lower().endswith(".parquet")


def read(path: Location, *, needs_text: bool) -> Iterator[Row]:
    """A row's number stands for a line. None of the audio is read."""
    with archives.parquet_file(path) as table:
        place, leaves = archives.audio_column(path, table), {each.path.lower(): each.path for each in table.schema}
        text, speaker = (next(filter(None, map(leaves.get, names)), None) for names in (TEXT_NAMES, SPEAKER_NAMES))
        if needs_text and not text:
            raise BadInput(
                f"{path} has no column of transcripts among {', '.join(table.schema_arrow.names)}. "
                f"Name it one of {', '.join(TEXT_NAMES)}."
            )
        link = leaves.get(table.schema.column(place).path.lower().removesuffix(".bytes") + ".path")
        line, whole_path = 0, absolute(path)
        for group in range(table.num_row_groups):
            counts = table.metadata.row_group(group).column(place).statistics
            # A data set that was saved without its audio names the files instead.
            are_linked = link and counts and counts.has_null_count and not counts.num_values
            columns = (_texts(table, group, name) for name in (text, speaker, link if are_linked else None))
            for row, (words, who, file) in enumerate(zip(*columns, strict=True)):
                line, words, who = line + 1, tidy(words), sys.intern(tidy(who))
                if "\0" in words + file:
                    yield unreadable_row(path, line, "it holds a NUL character, which is not text", speaker=who)
                else:
                    audio = locate_audio(folder_of(path), file) if file else f"{whole_path}#{group}:{row}"
                    yield Row(path, line, audio, words, speaker=who)


def _texts(table: Any, group: int, name: str | None) -> list[str]:
    if not name:
        return [""] * int(table.metadata.row_group(group).num_rows)
    values = table.read_row_group(group, [name], use_threads=False).flatten().column(0).to_pylist()
    return ["" if value is None else value.decode() if isinstance(value, bytes) else str(value) for value in values]
