"""What a model heard in a recording, and when."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ps_trainer.data.rows import WHOLE, Part

Interval = tuple[float, float, str]
_SHORTEST = 0.001  # seconds, which ELAN counts in


class Word(NamedTuple):
    word: str
    start: float  # seconds
    end: float
    confidence: float  # from 0 to 1: the model's probability for the least likely of its characters or tokens


class Utterance(NamedTuple):
    """The speech between two pauses."""

    start: float
    end: float
    words: list[Word]
    between_words: str = " "  # or nothing, as in Chinese

    @property
    def text(self) -> str:
        return self.between_words.join(word.word for word in self.words)

    @property
    def confidence(self) -> float:
        return round(sum(word.confidence for word in self.words) / len(self.words), 3)


@dataclass
class Transcript:
    audio: str
    part: Part = WHOLE
    seconds: float = 0.0  # at which the audio ends
    utterances: list[Utterance] = field(default_factory=list)
    error: str | None = None

    @property
    def text(self) -> str:
        return "".join(each.between_words + each.text for each in self.utterances).strip()

    @property
    def words(self) -> list[Word]:
        return [word for utterance in self.utterances for word in utterance.words]

    def tiers(self) -> dict[str, list[Interval]]:
        words = self.words
        return {
            "transcript": _in_a_row((each.start, each.end, each.text) for each in self.utterances),
            "words": _in_a_row((word.start, word.end, word.word) for word in words),
            "confidence": _in_a_row((word.start, word.end, f"{word.confidence:.2f}") for word in words),
        }


def _in_a_row(intervals: Iterable[Interval]) -> list[Interval]:
    """Neither ELAN nor Praat takes an interval that is empty, or that overlaps another on its tier."""

    def after(previous: Interval, interval: Interval) -> Interval:
        start = round(max(previous[1], interval[0]), 3)
        return start, round(max(start + _SHORTEST, interval[1]), 3), interval[2]

    return list(itertools.accumulate(intervals, after, initial=(0.0, 0.0, "")))[1:]
