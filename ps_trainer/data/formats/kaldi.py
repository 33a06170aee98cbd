"""Kaldi's data folders."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ps_trainer.data.formats import pipes
from ps_trainer.data.formats.sources import Sources
from ps_trainer.data.rows import Part, Row, folder_of
from ps_trainer.data.transcripts import tidy
from ps_trainer.files import is_file
from ps_trainer.storage.paths import Location
from ps_trainer.text_files import text_lines

RECORDINGS, _TEXTS, _SEGMENTS, _SPEAKERS = "wav.scp", "text", "segments", "utt2spk"
_CHANNELS = {"A": 0, "B": 1}


class _Entry(NamedTuple):
    line: int
    key: str
    value: str


def recognises(path: Location) -> bool:
    return path.name in (RECORDINGS, _TEXTS, _SEGMENTS, _SPEAKERS) and is_file(path.parent / RECORDINGS)


def read(folder: Location) -> Iterator[Row]:
    recordings = _Table(folder / RECORDINGS)
    speakers = _Table(folder / _SPEAKERS).entries if is_file(folder / _SPEAKERS) else {}
    texts = _Table(folder / _TEXTS) if is_file(folder / _TEXTS) or not speakers else None
    clips = _Table(folder / _SEGMENTS) if is_file(folder / _SEGMENTS) else recordings
    sources = Sources(folder_of(recordings.path))

    def row_of(path: Location, entry: _Entry, problem: str | None = None) -> Row:
        text = tidy(texts.entries[entry.key].value) if texts and entry.key in texts.entries else ""
        speaker = speakers[entry.key].value if entry.key in speakers else ""
        return Row(path, entry.line, "", text, problem, speaker=speaker, name=entry.key)

    for clip in clips.entries.values():
        name, part = (clip.key, Part()) if clips is recordings else _segment(clip.value)
        problem = clips.problem_with(clip.key) or recordings.problem_with(name)
        if part is None:
            yield row_of(clips.path, clip, "expected an utterance, a recording, a start and a later end")
        elif problem := problem or (texts.problem_with(clip.key) if texts else None):
            yield row_of(clips.path, clip, problem)
        elif (recording := recordings.entries[name]).value in ("", "-"):
            yield row_of(recordings.path, clip._replace(line=recording.line), "the recording has no file")
        else:
            try:
                audio, whole = sources.find(recording.value)
                yield replace(row_of(clips.path, clip), audio=audio, part=pipes.within(whole, part))
            except pipes.UnreadableCommand as why:
                yield row_of(recordings.path, clip._replace(line=recording.line), why.for_a_row)
    for entry in texts.entries.values() if texts else ():
        if entry.key not in clips.entries:
            yield row_of(folder / _TEXTS, entry, clips.problem_with(entry.key))


class _Table:
    def __init__(self, path: Location) -> None:
        self.path = path
        self.entries: dict[str, _Entry] = {}
        self._repeated: dict[str, int] = {}
        for number, line in enumerate(text_lines(path), 1):
            if fields := line.split(None, 1):
                entry = _Entry(number, fields[0], "".join(fields[1:]).strip())
                if self.entries.setdefault(entry.key, entry).value != entry.value:
                    self._repeated[entry.key] = number

    def problem_with(self, key: str) -> str | None:
        """Why the table gives no one value for the key."""
        if key in self._repeated:
            lines = f"{self.entries[key].line} and {self._repeated[key]}"
            return f"{key[:80]} is on lines {lines} of {self.path.name}; remove one"
        return None if key in self.entries else f"{key[:80]} is not in {self.path.name}"


def _segment(value: str) -> tuple[str, Part | None]:
    try:
        name, start, end, *rest = value.split()
        channel = int(_CHANNELS.get(word := " ".join(rest), word)) if rest else None
        first, last = (float(time.replace(",", ".")) for time in (start, end))
    except ValueError:
        return "", None
    is_valid = 0 <= first < (math.inf if last == -1 else last) and max(first, last) < 1e9 and (channel or 0) >= 0
    return name, Part(first, None if last == -1 else last, channel) if is_valid else None
