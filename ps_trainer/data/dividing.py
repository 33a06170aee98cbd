"""Dividing a corpus into a training, a dev and a test set, so that the scores are those of new speech."""

import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ps_trainer.data import overlap
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.data.transcripts import sentence_of
from ps_trainer.errors import BadInput
from ps_trainer.terminal import console

By = Literal["speaker", "text", "recording"]

_TRIES, _NEAR_ENOUGH = 30, 0.02
_MOST_OFF = 2.0  # times its share, either way, that a set may have
_FEW_SENTENCES = 100  # with fewer, as in a corpus of commands, each must be learnt


class Division(NamedTuple):
    sets: Indices  # for each clip, 0 for training, 1 for dev and 2 for test
    by: str
    why: str


def divide(corpus: Corpus, shares: tuple[float, float], by: By | None, seed: int) -> Division:
    """`shares` are those of the dev and the test set, by duration."""
    rows = corpus.rows
    keys: dict[str, Sequence[Hashable]] = {
        "speaker": [row.speaker for row in rows],  # those without a name may all be one
        "recording": [(row.audio, row.part.byte_offset) for row in rows],
        "text": [sentence_of(row.text) or index for index, row in enumerate(rows)],
        "clip": range(len(rows)),
    }
    counts = {name: len(set(each)) for name, each in keys.items()}
    same_audio = [corpus.sounds.tolist(), overlap.stretches(rows)]
    reasons, nearest = list[str](), None
    for unit in [by] if by else _in_order_of_preference(counts):
        has_few_sentences = counts["text"] < min(_FEW_SENTENCES, len(rows) / 2)
        for also in [[keys["text"]]] * (unit in ("speaker", "recording") and not has_few_sentences) + [[]]:
            groups = _connected(len(rows), [keys[unit], *same_audio, *also])
            sets, off = _assigned(np.bincount(groups, corpus.seconds), shares, random.Random(seed))
            if off <= _MOST_OFF:
                return Division(sets[groups], unit, _why(unit, counts, by, reasons))
            if off < np.inf and (by or unit == "clip"):
                nearest = Division(sets[groups], unit, _why(unit, counts, by, reasons))
        reasons.append(_objection(unit, counts[unit], is_named=any(keys["speaker"])))
    if nearest:
        return nearest
    fix = "Leave out --by" if by else "Add clips, or give --test 0"
    raise BadInput(f"The corpus cannot be divided{f' by {by}' * bool(by)}: {reasons[-1]}. {fix}.")


def _in_order_of_preference(counts: dict[str, int]) -> Iterator[str]:
    yield "speaker"
    if counts["recording"] < counts["clip"]:
        yield "recording"
    if counts["text"] >= min(_FEW_SENTENCES, counts["clip"] / 2):
        yield "text"
    yield "clip"


def _objection(unit: str, count: int, *, is_named: bool) -> str:
    if unit == "speaker" and not is_named:
        return "the rows name no speakers"
    return f"{console.count(count, 'sentence' if unit == 'text' else unit)} cannot be shared out in these proportions"


def _why(unit: str, counts: dict[str, int], by: By | None, reasons: list[str]) -> str:
    if by:
        return "as asked"
    if unit == "clip" and counts["text"] < _FEW_SENTENCES:
        reasons = [*reasons, f"there are only {console.count(counts['text'], 'different sentence')}"]
    return f"since {', and '.join(reasons)}" if reasons else "so that the scores are those of new voices"


def _connected(count: int, keys: Iterable[Sequence[Hashable]]) -> Indices:
    """A group's number for each clip. Two that agree in any of the keys are in one group."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for values in keys:
        firsts: dict[Hashable, int] = {}
        for index, value in enumerate(values):
            lower, higher = sorted((root(index), root(firsts.setdefault(value, index))))
            parents[higher] = lower
    return np.unique(list(map(root, range(count))), return_inverse=True)[1]


def _assigned(seconds: np.ndarray, shares: tuple[float, float], generator: random.Random) -> tuple[Indices, float]:
    """Each group's set, and how many times too large or too small the worst set is."""
    wanted = seconds.sum() * np.array([1 - sum(shares), *shares])
    order, lengths, best = list(range(len(seconds))), seconds.tolist(), (np.zeros(len(seconds), int), np.inf)
    for _ in range(_TRIES):
        generator.shuffle(order)
        sets = np.zeros(len(seconds), int)
        for number in np.flatnonzero(wanted)[1:].tolist():
            lacking, free = float(wanted[number]), [group for group in order if not sets[group]]
            for group in free:
                if lengths[group] < 2 * lacking:  # so it brings the set nearer
                    sets[group], lacking = number, lacking - lengths[group]
            if free and lacking == wanted[number]:
                sets[min(free, key=lengths.__getitem__)] = number
        ratios = np.bincount(sets, seconds, 3)[wanted > 0] / wanted[wanted > 0]
        if ratios.all() and (off := float(np.maximum(ratios, 1 / ratios).max())) < best[1]:
            best = sets, off
        if best[1] < 1 + _NEAR_ENOUGH:
            break
    return best
