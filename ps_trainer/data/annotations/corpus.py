"""Annotated recordings as a corpus: each annotation of the chosen tiers is a clip."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from ps_trainer.data.annotations import elan, praat, subtitles
from ps_trainer.data.annotations.document import Annotation, Document, Tier
from ps_trainer.data.annotations.recordings import Recordings
from ps_trainer.data.rows import Part, Row, unreadable_row
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.processes import stop_request
from ps_trainer.storage.paths import Location
from ps_trainer.terminal import console

_READERS: dict[str, Callable[[Location], Document]] = {
    "eaf": elan.read,
    "textgrid": praat.read,
    "srt": subtitles.read,
    "vtt": subtitles.read,
}
_SHOWN_TIERS, _SHOWN_CHARACTERS = 30, 60
_warn_once = cache(console.warn)


class _File(NamedTuple):
    path: Location
    tiers: list[Tier]
    audio: str  # empty if it was not found
    origin: float
    lacking: str  # what to say then


def recognises(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in _READERS


def read(source: Location, paths: Sequence[Location], patterns: Sequence[str]) -> Iterator[Row]:
    """The `source` is what the user named: the one path, or their folder. `patterns` are those of --tier."""
    recordings = Recordings(None if list(paths) == [source] else source)
    files = [_opened(path, recordings) for path in paths]
    is_chosen = _by_name(source, files, patterns) if patterns else _all_if_plain(source, files)
    covered = {file.audio for file in files if any(map(is_chosen, file.tiers))}
    seen: dict[tuple[str, Part, str], Location] = {}
    for file in files:
        tiers = [tier for tier in file.tiers if is_chosen(tier)]
        if not tiers and any(tier.annotations for tier in file.tiers) and file.audio not in covered:
            _warn_once(f"{file.path} is left out, since --tier names none of its tiers: {_names(file.tiers)}")
        for row in (_row(file, tier, each) for tier in tiers for each in tier.annotations):
            # The same annotations are often kept in two formats.
            if row.problem or seen.setdefault((row.audio, row.part, row.text), file.path) == file.path:
                yield row


def _opened(path: Location, recordings: Recordings) -> _File:
    stop_request.check()
    tiers, links = _READERS[path.name.rpartition(".")[2].lower()](path)
    audio, origin = recordings.find(path, links) or ("", 0.0)
    linked = next((f", {link.paths[-1][-200:]}," for link in links if link.paths), "")
    lacking = f"its recording{linked} was not found; put it beside this file, under the same name"
    return _File(path, [tier._replace(name=tidy(tier.name)) for tier in tiers], audio, origin, lacking)


def _row(file: _File, tier: Tier, annotation: Annotation) -> Row:
    line, start, end, text, speaker, problem = annotation
    text, speaker = tidy(text), tidy(speaker or tier.speaker)
    start, end = (round(max(0.0, file.origin + each), 6) for each in (start, end))
    if problem := problem or (file.lacking if not file.audio else "it ends before it starts" if end <= start else None):
        return unreadable_row(file.path, line, problem, text, speaker)
    return Row(file.path, line, file.audio, text, part=Part(start, end), speaker=speaker)


def _by_name(source: Location, files: list[_File], patterns: Sequence[str]) -> Callable[[Tier], bool]:
    names = {tier.name for file in files for tier in file.tiers}
    chosen: set[str] = set()
    unknown = []
    for pattern in map(tidy, patterns):
        loosely = re.sub(r"[\[?]", r"[\g<0>]", pattern.casefold())  # only * is special
        found = {pattern} & names or {name for name in names if fnmatchcase(name.casefold(), loosely)}
        chosen |= found
        unknown += [] if found else [pattern]
    if not chosen:
        raise BadInput(f"{source} has no tier {' or '.join(unknown)}. Name one of these in --tier:{_samples(files)}")
    if unknown:
        _warn_once(f"{source} has no tier {' or '.join(unknown)}, so only {', '.join(sorted(chosen))} is read from it")
    return lambda tier: tier.name in chosen


def _all_if_plain(source: Location, files: list[_File]) -> Callable[[Tier], bool]:
    """It is plain what to read if each recording has one tier with text, or one of a kind for each participant."""
    by_recording: defaultdict[object, list[Tier]] = defaultdict(list)
    for file in files:
        by_recording[file.audio or file.path] += file.tiers
    used = {tier.name for file in files for tier in file.tiers if tier.annotations}
    for tiers in by_recording.values():
        # An empty tier counts if it has text elsewhere: this recording may have only its translation so far.
        rivals = {tier.name: tier for tier in tiers if tier.name in used}.values()
        texts = {tuple(tidy(each.text) for each in tier.annotations) for tier in rivals}
        kinds, speakers = {tier.kind for tier in rivals}, {tier.speaker for tier in rivals}
        if len(texts) > 1 and not (len(kinds) == 1 and "" not in kinds and len(speakers) == len(rivals)):
            raise BadInput(
                f"{source} has several tiers with text. Name those that hold the transcript in --tier, separated by "
                f"commas. A * matches any text.{_samples(files)}"
            )
    return lambda _: True


def _names(tiers: list[Tier]) -> str:
    return ", ".join(tier.name for tier in tiers[:_SHOWN_TIERS])


def _samples(files: list[_File]) -> str:
    counts: Counter[str] = Counter()
    samples: dict[str, str] = {}
    for tier in (tier for file in files for tier in file.tiers if tier.annotations):
        counts[tier.name] += len(tier.annotations)
        samples.setdefault(tier.name, tidy(tier.annotations[len(tier.annotations) // 2].text)[:_SHOWN_CHARACTERS])
    rows = [(name, console.count(counts[name], "annotation"), repr(text)) for name, text in samples.items()]
    more = [f"  and {len(rows) - _SHOWN_TIERS:,} more"] if rows[_SHOWN_TIERS:] else []
    return "".join(f"\n{line}" for line in console.table(rows[:_SHOWN_TIERS], indent=2) + more) or " it has none."
