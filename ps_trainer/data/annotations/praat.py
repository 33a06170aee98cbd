"""Praat's TextGrids. praatio writes them. Its reader stops without a word at a blank line or a cut, so ours counts.

Praat's rule covers the long and the short format alike: only free-standing numbers, texts and flags mean anything.
"""

import re
from collections.abc import Iterator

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
        self.line, self._counted = 1, 0

    def take(self, kind: str) -> str:
        if not (match := next(self._found, None)):
            raise BadInput(f"{self._path} is cut short, or is no TextGrid. Save it from Praat as a text file.")
        self.line, self._counted = self.line + self._text.count("\n", self._counted, match.start()), match.start()
        if match.lastgroup != kind:
            raise self.refusal(f"expected a {kind}")
        return match[kind].replace('""', '"')

    def number(self) -> float:
        if not abs(number := float(self.take("number").replace(",", "."))) < 1e9:
            raise self.refusal("this number is too large")
        return number

    def check_the_end(self) -> None:
        if next(self._found, None):
            raise self.refusal("more follows than its size says")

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
    if not tokens.take("text").startswith("ooTextFile") or not tokens.take("text").startswith("TextGrid"):
        raise BadInput(f"{path} is no TextGrid. Select only the TextGrid in Praat, and save it as a text file.")
    tokens.number(), tokens.number()
    count = int(tokens.number()) if tokens.take("flag") == "<exists>" else 0
    tiers = [tier for _ in range(count) for tier in _tier(tokens)]
    tokens.check_the_end()
    return Document(tiers)


def written(transcript: Transcript, _folder: Location) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr

    tiers = transcript.tiers()
    span = {"xmin": 0, "xmax": max(0.001, transcript.seconds, *(end for own in tiers.values() for _, end, _ in own))}
    each = [{"class": "IntervalTier", "name": name, "entries": own, **span} for name, own in tiers.items()]
    return str(getTextgridAsStr({"tiers": each, **span}, "long_textgrid", includeBlankSpaces=True))


def _tier(tokens: _Tokens) -> Iterator[Tier]:
    """A tier of points has no stretches of audio, and is passed over."""
    has_intervals, name = tokens.take("text") == "IntervalTier", tokens.take("text")
    tokens.number(), tokens.number()
    annotations = []
    for _ in range(int(tokens.number())):
        start = tokens.number()
        end = tokens.number() if has_intervals else start
        if text := tokens.take("text").strip():
            annotations.append(Annotation(tokens.line, start, end, text))
    if has_intervals:
        yield Tier(name, annotations, speaker=name.rpartition("@")[2] or name)
