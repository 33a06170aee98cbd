"""NeMo's manifests and an audiofolder's: a JSON object on each line, or an array. NeMo's clips may be in tar files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from ps_trainer.data.formats.shards import SPEAKER_NAMES, TEXT_NAMES
from ps_trainer.data.formats.tarred import TarredClips
from ps_trainer.data.rows import Part, Row, folder_of, locate_audio, unreadable_row
from ps_trainer.data.transcripts import is_text, tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import is_file
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import LONGEST_LINE, text_lines, whole_text

_TARRED = re.compile(r"(.*?)tarred_audio_manifest(?:_version_(\d{1,9}))?\.json")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')


def recognises(opening: list[str]) -> bool:
    return any(re.match(r'[\s\[]*(\{.*)?"(audio_file(path|name)|file_name)"\s*:', line) for line in opening)


def tarred_among(names: list[str]) -> list[str]:
    """The latest manifest of each tarred set. It includes the earlier ones."""
    found = sorted(filter(None, map(_TARRED.fullmatch, names)), key=lambda match: int(match[2] or 0))
    return sorted({match[1]: match[0] for match in found}.values())


def read(path: Location) -> Iterator[Row]:
    folder, tarred = folder_of(path), TarredClips()

    @cache
    def shard(number: str) -> Location | None:
        places = (folder, folder.parent)  # sharded_manifests/ lies below
        return next(filter(is_file, (place / f"audio_{number}.tar" for place in places)), None)

    def row_of(number: int, entry: dict[str, Any]) -> Row:
        row, shard_id = _row(path, number, entry, folder), str(entry.get("shard_id"))
        if row.problem or not shard_id.isdecimal() or not (archive := shard(shard_id)):
            return row
        stem = _string(entry, "audio_filepath", "audio_filename").strip().rpartition(".")[0]
        # The further parts of one recording are NAME-sub1 and so on.
        if audio := tarred.find(archive, stem) or tarred.find(archive, re.sub(r"-sub\d+$", "", stem)):
            return replace(row, audio=audio)
        return replace(row, audio="", problem=f"{stem[-80:]} is not in {archive.name}")

    for number, entry in entries(path):
        yield unreadable_row(path, number, entry) if isinstance(entry, str) else row_of(number, entry)


def entries(path: Location) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each line's objects, or what is wrong with it."""
    for number, text in _records(path):
        try:
            yield from ((number, entry) for entry in _entries_in(text))
        except BadInput as problem:
            yield number, str(problem)


def _records(path: Location) -> Iterator[tuple[int, str]]:
    """Each line, or all those of an object that was printed over several, without an array's own marks."""
    lines = enumerate(text_lines(path), 1)
    for number, line in lines:
        text = line.strip().removeprefix("[").lstrip()
        depth = int(text == "{")
        while depth > 0 and len(text) <= LONGEST_LINE and (more := next(lines, (0, ""))[1]):
            marks = _STRING.sub("", more)
            text, depth = text + more.strip(), depth + marks.count("{") - marks.count("}")
        if (text := text.removesuffix("]").rstrip().removesuffix(",")) and not text.startswith(("#", "//")):
            yield number, text


def _entries_in(text: str) -> list[dict[str, Any]]:
    try:
        entries = json.loads(f"[{text}]", parse_int=str, parse_float=str, parse_constant=str, strict=False)
    except json.JSONDecodeError as error:
        raise BadInput(f"not JSON, at column {error.pos} ({error.msg}); write one object on each line") from None
    except RecursionError:
        entries = [None]
    if not all(isinstance(entry, dict) for entry in entries):
        raise BadInput("not a flat JSON object; write one on each line")
    return list(entries)


def _row(path: Location, number: int, entry: dict[str, Any], folder: Location) -> Row:
    text = speaker = ""
    speakers = SPEAKER_NAMES if "file_name" in entry else ("speaker", "label")
    try:
        text, speaker = tidy(_text(entry, folder)), tidy(_string(entry, *speakers))
        if not (audio := _string(entry, "audio_filepath", "audio_filename", "file_name").strip()):
            raise BadInput("audio_filepath is missing or empty")
        row = Row(path, number, locate_audio(folder, audio), text, speaker=speaker)
        return _with_its_times(row, entry)
    except BadInput as problem:
        return unreadable_row(path, number, str(problem), text, speaker)


def _string(entry: dict[str, Any], *keys: str) -> str:
    """The first of the keys that has a value. Numbers were kept as they were written."""
    key = next((key for key in keys if entry.get(key) is not None), None)
    value = entry[key] if key else ""
    if not is_text(value):
        raise BadInput(f"{key} is not text")
    return str(value)


def _text(entry: dict[str, Any], folder: Location) -> str:
    if entry.get("text") is not None or not (name := _string(entry, "text_filepath")):
        return _string(entry, *(TEXT_NAMES if "file_name" in entry else ("text", "normalized_text")))
    return whole_text(locate(locate_audio(folder, name)))


def _with_its_times(row: Row, entry: dict[str, Any]) -> Row:
    """NeMo reads `duration` seconds with or without an offset, but without one that is mostly the file's own length."""
    if entry.get("offset") is not None:
        start, duration = _seconds(entry, "offset"), _seconds(entry, "duration")
        return replace(row, part=Part(start, start + duration if duration else None))
    with suppress(BadInput):  # such as -1, for a length that was never measured
        return replace(row, duration=_seconds(entry, "duration"))
    return row


def _seconds(entry: dict[str, Any], key: str) -> float:
    text = _string(entry, key)
    with suppress(ValueError):
        if 0 <= (seconds := float(text or 0)) < 1e9:
            return seconds
    raise BadInput(f"{key} is not a number of seconds")
