"""What `data check` tells of a corpus's usable rows: its speakers, lengths and characters, and what looks wrong."""

import itertools
import math
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ps_trainer.data.corpus import Corpus, Skipped
from ps_trainer.data.lengths import length_class, length_name
from ps_trainer.data.rows import WHOLE, Part, Row, Split
from ps_trainer.data.transcripts import is_wide
from ps_trainer.terminal import console

_SHOWN_SPEAKERS, _SHOWN_CHARACTERS, _BAR = 20, 150, 40
# Added to every clip, since a short one is mostly the silence around its word.
_EDGE_SECONDS, _EDGE_CHARACTERS = 0.5, 4
_LEAST_ODD_PACE, _ODD_DEVIATIONS = 2.5, 6  # times the usual pace; and median deviations from it
_FEW_ROWS, _USUAL_PACE, _USUAL_PACE_IF_WIDE = 10, 10.0, 5.0  # characters a second, where too few rows show their own


class Character(NamedTuple):
    character: str
    name: str
    count: int  # type: ignore[assignment]
    odd: bool  # a letter of another script than most
    file: str  # where it first stands
    line: int


class Survey:
    def __init__(self, corpora: Mapping[Split, Corpus]) -> None:
        rows = [row for corpus in corpora.values() for row in corpus.rows]
        seconds = np.concatenate([corpus.seconds for corpus in corpora.values()])
        self._splits = list(corpora)
        speakers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for split, corpus in corpora.items():
            for row, length in zip(corpus.rows, corpus.seconds.tolist(), strict=True):
                speakers[row.speaker][split] += length
        speakers.pop("", None)
        self._speakers = dict(sorted(speakers.items(), key=lambda each: -each[1].total()))
        self._lengths = Counter(map(length_class, seconds.tolist()))
        self._characters = _characters(rows)
        self._rows, self._seconds = rows, seconds
        self._sounds = np.concatenate([corpus.sounds for corpus in corpora.values()])

    def as_json(self) -> dict[str, Any]:
        return {
            "speakers": {
                name: {split: round(each, 3) for split, each in own.items()} for name, own in self._speakers.items()
            },
            "shared_speakers": [name for name, own in self._speakers.items() if len(own) > 1],
            "lengths": {length_name(each): self._lengths[each] for each in self._length_classes()},
            "character_counts": [character._asdict() for character in self._characters],
            "doubtful": [row._asdict() for row in self.doubtful()],
        }

    def tables(self) -> Iterator[str]:
        if self._speakers:
            shared = sum(len(own) > 1 for own in self._speakers.values())
            yield f"{console.count(len(self._speakers), 'speaker')}, {shared:,} in more than one set:"
            each = itertools.islice(self._speakers.items(), _SHOWN_SPEAKERS)
            rows = [(name, *(console.duration(own[at]) * bool(own[at]) for at in self._splits)) for name, own in each]
            yield from console.table([("", *self._splits), *rows], numbers_from=1, indent=2)
            yield from _and_more(len(self._speakers) - _SHOWN_SPEAKERS)
        if self._lengths:
            yield "Clips by length:"
            most, counts = max(self._lengths.values()), {each: self._lengths[each] for each in self._length_classes()}
            bars = [
                (length_name(at), f"{count:>9,}", "#" * math.ceil(_BAR * count / most)) for at, count in counts.items()
            ]
            yield from console.table(bars, indent=2)
        if self._characters:
            yield "Characters, from the commonest:"
            shown = sorted(self._characters, key=lambda each: (not each.odd, each.count))[:_SHOWN_CHARACTERS]
            yield from _and_more(len(self._characters) - len(shown))
            yield from console.table(map(_character_row, reversed(shown)), indent=2)

    def doubtful(self) -> Iterator[Skipped]:
        yield from _with_two_texts(self._rows, self._sounds)
        yield from _at_an_odd_pace(self._rows, self._seconds)

    def _length_classes(self) -> range:
        return range(min(self._lengths, default=0), max(self._lengths, default=-1) + 1)


def _and_more(count: int) -> list[str]:
    return [f"  ({count:,} more, which --json lists)"] if count > 0 else []


def _character_row(each: Character) -> tuple[str, ...]:
    shown = f"\u25cc{each.character}" if unicodedata.category(each.character).startswith("M") else each.character
    note = f"<- of another script, first in {each.file}, line {each.line}" if each.odd else ""
    return shown, f"U+{ord(each.character):04X}", f"{each.count:>11,}", each.name, note


def _characters(rows: Sequence[Row]) -> list[Character]:
    counts = Counter(itertools.chain.from_iterable(row.text for row in rows))
    scripts: Counter[str] = Counter()
    for character, count in counts.items():
        scripts[_script(character)] += count
    usual = {"", max(filter(None, scripts), key=scripts.__getitem__, default="")}
    unseen, firsts = set(counts), dict[str, tuple[str, int]]()
    for row in rows:
        if not unseen.isdisjoint(row.text):
            firsts |= dict.fromkeys(unseen.intersection(row.text), (str(row.manifest), row.line))
            unseen.difference_update(row.text)
    return [
        Character(each, unicodedata.name(each, "(no name)"), count, _script(each) not in usual, *firsts[each])
        for each, count in counts.most_common()
    ]


def _script(character: str) -> str:
    """A letter's Unicode name starts with it. Japanese mixes three, which count as one."""
    if unicodedata.category(character) not in ("Lu", "Ll", "Lt", "Lo"):
        return ""
    name = unicodedata.name(character, "").partition(" ")[0]
    return "CJK" if is_wide(character) and name != "FULLWIDTH" else name


def _with_two_texts(rows: Sequence[Row], sounds: np.ndarray) -> Iterator[Skipped]:
    _, firsts, kinds = np.unique(sounds, return_index=True, return_inverse=True)
    parts: dict[tuple[str, Part], Row] = {}  # after a seek, a lossy file's samples may differ a little
    for row, index in zip(rows, firsts[kinds], strict=True):
        same = [rows[index], row if row.part == WHOLE else parts.setdefault((row.audio, row.part), row)]
        if first := next((each for each in same if each.text != row.text), None):
            reason = f"{first.manifest}, line {first.line} has this clip with another text"
            yield Skipped(str(row.manifest), row.line, sys.intern(reason))  # a million rows may share it


def _at_an_odd_pace(rows: Sequence[Row], seconds: np.ndarray) -> Iterator[Skipped]:
    sizes = np.array([len(row.text) for row in rows])
    if not sizes.any():
        return
    paces = np.log((sizes + _EDGE_CHARACTERS) / (seconds + _EDGE_SECONDS))
    usual = np.median(paces[sizes > 0])
    limit = max(math.log(_LEAST_ODD_PACE), _ODD_DEVIATIONS * np.median(np.abs(paces[sizes > 0] - usual)))
    if np.count_nonzero(sizes) < _FEW_ROWS:
        pace = _USUAL_PACE_IF_WIDE if any(is_wide(row.text[:1]) for row in rows) else _USUAL_PACE
        usual, limit = math.log(pace), math.log(_LEAST_ODD_PACE)
    for index in np.flatnonzero((sizes > 0) & (np.abs(paces - usual) > limit)).tolist():
        row, size = rows[index], console.count(int(sizes[index]), "character")
        verdict = "long" if paces[index] > usual else "short"
        reason = f"the transcript seems too {verdict} for its audio: {size} in {seconds[index]:.1f} s"
        yield Skipped(str(row.manifest), row.line, reason)
