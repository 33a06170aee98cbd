"""Lhotse's manifests: cuts, supervisions with their recordings, and Shar. Each supervision is a row."""

import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from ps_trainer.data.formats import json_lines, pipes
from ps_trainer.data.formats.sources import Sources
from ps_trainer.data.formats.tarred import TarredClips
from ps_trainer.data.rows import Part, Row, folder_of, unreadable_row
from ps_trainer.data.transcripts import is_text, tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import is_file
from ps_trainer.storage.paths import Location, is_url

_SLACK_SECONDS = 0.001  # Lhotse's own, for times that were rounded
_NAME = re.compile(r"(?<![a-z])(cuts|supervisions)(?![a-z])[^/]*\.jsonl(\.gz)?$")
_KEYS = re.compile(r'"(supervisions|recording_id|sources)"\s*:')


def _text(value: str) -> str:
    if not is_text(value):
        raise ValueError("it is not text")
    return value


_Text = Annotated[str, AfterValidator(_text)]
_Seconds = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Channels = Annotated[list[int], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class _Entry(BaseModel):
    id: _Text


class _Source(BaseModel):
    type: str
    channels: list[int]
    source: Any = ""


class _Recording(_Entry):
    sources: list[_Source]
    duration: _Seconds
    transforms: list[dict[str, Any]] | None = None


class _Supervision(_Entry):
    recording_id: _Text
    start: _Seconds
    duration: Annotated[_Seconds, Field(gt=0)]
    channel: _Channels = Field([0], min_length=1)
    text: _Text | None = None
    speaker: _Text | None = None


class _Cut(_Entry):
    type: str = "MonoCut"
    start: _Seconds = 0
    duration: _Seconds = 0
    channel: _Channels = Field([0], min_length=1)
    supervisions: list[_Supervision] = Field([])
    recording: _Recording | None = None


class _UnusableRow(Exception):
    """Unlike a damaged shard, it does not end the reading."""


_Parsed = TypeVar("_Parsed", bound=_Entry)


def recognises(opening: list[str]) -> bool:
    return any('"id"' in line for line in opening) and any(map(_KEYS.search, opening))


def manifests_among(names: list[str]) -> list[str]:
    """Cuts are made from supervisions, so where there are both they hold the same speech."""
    kinds = {name: found[1] for name in names if (found := _NAME.search(name))}
    return [name for name, kind in kinds.items() if kind == "cuts"] or list(kinds)


def read(path: Location, opening: list[str]) -> Iterator[Row]:
    keys = {key for line in opening for key in _KEYS.findall(line)}
    if "supervisions" in keys:
        return _Reader(path).cuts()
    if "recording_id" in keys:
        return _Reader(path).supervisions(_partner(path, "supervisions", "recordings"))
    return _Reader(_partner(path, "recordings", "supervisions")).supervisions(path)


class _Reader:
    def __init__(self, path: Location) -> None:
        self._path, self._sources, self._tarred = path, Sources(folder_of(path)), TarredClips()

    def cuts(self) -> Iterator[Row]:
        for line, cut in _entries(self._path, _Cut):
            if isinstance(cut, str):
                yield unreadable_row(self._path, line, cut)
            elif not cut.supervisions:
                is_plain = cut.type not in ("MixedCut", "PaddingCut")
                problem = "the cut has no supervision" if is_plain else f"a {cut.type} is not read; use plain cuts"
                yield unreadable_row(self._path, line, problem)
            else:
                yield from (self._row(line, each, cut.recording, cut) for each in cut.supervisions)

    def supervisions(self, recordings: Location) -> Iterator[Row]:
        known = {each.id: each for _, each in _entries(recordings, _Recording) if not isinstance(each, str)}
        for line, each in _entries(self._path, _Supervision):
            if isinstance(each, str):
                yield unreadable_row(self._path, line, each)
            else:
                yield self._row(line, each, known.get(each.recording_id), None)

    def _row(self, line: int, speech: _Supervision, recording: _Recording | None, cut: _Cut | None) -> Row:
        text, speaker = tidy(speech.text or ""), sys.intern(tidy(speech.speaker or ""))
        try:
            if not recording:
                raise _UnusableRow(f"its recording, {speech.recording_id[:80]}, is missing or malformed")
            audio, part = self._clip(speech, recording, cut)
        except _UnusableRow as problem:
            return unreadable_row(self._path, line, str(problem), text, speaker)
        except pipes.UnreadableCommand as why:
            return unreadable_row(self._path, line, why.for_a_row, text, speaker)
        return Row(self._path, line, audio, text, part=part, speaker=speaker, name=speech.id)

    def _clip(self, speech: _Supervision, recording: _Recording, cut: _Cut | None) -> tuple[str, Part]:
        if effects := [name for each in recording.transforms or () if (name := each.get("name")) != "Resample"]:
            raise _UnusableRow(f"its recording has the transform {effects[0]}; use plain cuts, with --augment")
        start, end = speech.start, speech.start + speech.duration
        if start < -_SLACK_SECONDS or (cut and end > cut.duration + _SLACK_SECONDS):
            raise _UnusableRow("the supervision reaches beyond its cut; trim the cuts to their supervisions")
        channels = cut.channel if cut and len(cut.channel) == 1 else speech.channel
        source = next((each for each in recording.sources if channels[0] in each.channels), None)
        if source is None:
            raise _UnusableRow(f"its recording has no channel {channels[0]}")
        audio, whole = self._located(source, cut)
        offset = cut.start if cut and source.type != "shar" else 0.0  # a shard holds only the cut
        is_whole = offset + start < _SLACK_SECONDS and offset + end > recording.duration - _SLACK_SECONDS
        channel = None if set(source.channels) <= set(channels) else source.channels.index(channels[0])
        part = Part(channel=channel) if is_whole else Part(max(0.0, offset + start), offset + end, channel)
        return audio, pipes.within(whole, part)

    def _located(self, source: _Source, cut: _Cut | None) -> tuple[str, Part]:
        if source.type == "shar" and cut:
            number = self._path.name.partition(".jsonl")[0].removeprefix("cuts")
            if audio := self._tarred.find(archive := self._path.parent / f"recording{number}.tar", cut.id):
                return audio, Part()
            raise _UnusableRow(f"{cut.id[:80]} is not in {archive.name}")
        if not is_text(source.source) or not (source.type in ("file", "command") or is_url(source.source)):
            raise _UnusableRow(f"a source of type {source.type[:20]} is not read; save the audio as files or as Shar")
        return self._sources.find(source.source + " |" * (source.type == "command"))


def _entries(path: Location, kind: type[_Parsed]) -> Iterator[tuple[int, _Parsed | str]]:
    """Each line's entry, or what is wrong with it."""
    for number, entry in json_lines.entries(path):
        try:
            yield number, entry if isinstance(entry, str) else kind.model_validate(entry)
        except ValidationError as error:
            first = error.errors()[0]
            yield number, f"{'.'.join(map(str, first['loc']))} is wrong: {first['msg'].lower()}"


def _partner(path: Location, own: str, other: str) -> Location:
    partner = path.parent / other.join(path.name.rsplit(own, 1))
    if partner == path or not is_file(partner):
        raise BadInput(
            f"{path} holds Lhotse's {own}, and their {other} are not beside it. "
            f"Give the two files the same name but for the words {own} and {other}, or name a file of cuts."
        )
    return partner
