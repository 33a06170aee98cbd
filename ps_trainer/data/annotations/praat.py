"""Praat's TextGrids. praatio writes them. Its reader stops without a word at a blank line or a cut, so ours counts.

Praat has one rule for all three of its text formats: only free-standing numbers, texts and flags mean anything.
"""

import re

from ps_trainer.data.annotations.document import Annotation, Document, Tier, lines_of
from ps_trainer.data.timed_text import Transcript
from ps_trainer.errors import BadInput
from ps_trainer.files import note_read
from ps_trainer.storage.paths import Location

_TOKEN = re.compile(
    r'"(?P<text>(?:[^"]++|"")*+)"|(?P<flag><\w+>)|![^\n]*|\[[^\]\n]{0,20}\]'
    r"|(?<![^\s=])(?P<number>[-+]?(?:\d++[.,]?\d*+|\.\d++)(?:[eE][-+]?\d++)?)(?!\S)"
)


class _Tokens:
    def __init__(self, path: Location) -> None:
        self._path, self._text = path, "".join(lines_of(path))
        self._found = (match for match in _TOKEN.finditer(self._text) if match.lastgroup)
        self.upcoming, self.line, self._counted = next(self._found, None), 1, 0

    def take(self, kind: str) -> str:
        match, self.upcoming = self.upcoming, next(self._found, None)
        if not match:
            raise BadInput(f"{self._path} is cut short, or is no TextGrid. Save it from Praat as a text file.")
        self.line, self._counted = self.line + self._text.count("\n", self._counted, match.start()), match.start()
        if match.lastgroup != kind:
            raise self.refusal(f"expected a {kind}")
        return match[kind].replace('""', '"')

    def number(self) -> float:
        if not abs(number := float(self.take("number").replace(",", "."))) < 1e9:
            raise self.refusal("this number is too large")
        return number

    def refusal(self, problem: str) -> BadInput:
        return BadInput(
            f'{self._path}, line {self.line}: {problem}. Check the sizes, and write a quote within a text as "".'
        )


def read(path: Location) -> Document:
    note_read(path)
    with path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise BadInput(f"{path} is in Praat's binary format. Save it from Praat as a text file.")
    tokens = _Tokens(path)
    if (kind := tokens.take("text")).startswith("Praat chronological TextGrid"):
        tiers = _in_order_of_time(tokens)
    elif kind.startswith("ooTextFile") and tokens.take("text").startswith("TextGrid"):
        tiers = _tier_by_tier(tokens)
    else:
        raise BadInput(f"{path} is no TextGrid. Select only the TextGrid in Praat, and save it as a text file.")
    return Document([tier for tier in tiers if tier])


def written(transcript: Transcript, _folder: Location) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr

    tiers = transcript.tiers()
    span = {"xmin": 0, "xmax": max(0.001, transcript.seconds, *(end for own in tiers.values() for _, end, _ in own))}
    each = [{"class": "IntervalTier", "name": name, "entries": own, **span} for name, own in tiers.items()]
    return str(getTextgridAsStr({"tiers": each, **span}, "long_textgrid", includeBlankSpaces=True))


def _tier_by_tier(tokens: _Tokens) -> list[Tier | None]:
    tokens.number(), tokens.number()
    tiers = []
    for _ in range(int(tokens.number()) if tokens.take("flag") == "<exists>" else 0):
        tiers.append(tier := _empty_tier(tokens))
        for _ in range(int(tokens.number())):
            _add_entry(tokens, tier)
    if tokens.upcoming:
        raise tokens.refusal("more follows than its size says")
    return tiers


def _in_order_of_time(tokens: _Tokens) -> list[Tier | None]:
    tokens.number(), tokens.number()
    tiers = [_empty_tier(tokens) for _ in range(int(tokens.number()))]
    while tokens.upcoming:
        if not 1 <= (place := int(tokens.number())) <= len(tiers):
            raise tokens.refusal(f"there is no tier {place}")
        _add_entry(tokens, tiers[place - 1])
    return tiers


def _empty_tier(tokens: _Tokens) -> Tier | None:
    """None for a tier of points, which has no stretches of audio."""
    has_intervals, name = tokens.take("text") == "IntervalTier", tokens.take("text")
    tokens.number(), tokens.number()
    return Tier(name, [], speaker=name.rpartition("@")[2] or name) if has_intervals else None


def _add_entry(tokens: _Tokens, tier: Tier | None) -> None:
    start = tokens.number()
    end = tokens.number() if tier else start
    if (text := tokens.take("text").strip()) and tier:
        tier.annotations.append(Annotation(tokens.line, start, end, text))
