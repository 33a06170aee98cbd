"""A scored set's errors by kind, speaker and length, and the comparison of two results on one set."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, model_validator
from rapidfuzz.distance import Levenshtein

from ps_trainer.analysis import differences, resampling
from ps_trainer.data.lengths import length_class, length_name
from ps_trainer.data.rows import Row
from ps_trainer.telemetry.errors import Analysis, Confusion, Edits, Group

Rate = Literal["wer", "cer"]
UNITS: dict[Rate, Callable[[str], Sequence[str]]] = {"wer": str.split, "cer": str}
_COMMONEST = 20


class Scored(NamedTuple):
    row: Row
    seconds: float | None  # None if its audio is unusable
    hypothesis: str
    loss: float | None


class ClipErrors(BaseModel):
    """Each clip's errors and the size of its reference, in the order of the rows."""

    references: str  # a checksum
    errors: dict[Rate, list[int]]
    sizes: dict[Rate, list[int]]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        lengths = {len(each.get(rate, ())) for each in (self.errors, self.sizes) for rate in UNITS}
        if len(lengths) > 1 or 0 in lengths:
            raise ValueError("expected a count for every clip")
        return self


class Difference(BaseModel):
    """Of the first result's rate from the second's, so it is negative where the first is better."""

    rates: tuple[float, float]
    difference: float
    interval: tuple[float, float]
    p_value: float

    def __str__(self) -> str:
        low, high = (f"{100 * each:+.2f}" for each in self.interval)
        verdict = "within chance" if self.p_value >= 0.05 else "better" if self.difference < 0 else "worse"
        return (
            f"{self.rates[0]:.2%} against {self.rates[1]:.2%}, which is {verdict} "
            f"({low} to {high} points, p = {self.p_value:.2g})"
        )


def clip_errors(clips: Sequence[Scored]) -> ClipErrors:
    pairs = [(clip.row.text, clip.hypothesis) for clip in _in_order(clips)]
    return ClipErrors(
        references=hashlib.blake2b("\n".join(said for said, _ in pairs).encode(), digest_size=8).hexdigest(),
        errors={rate: [Levenshtein.distance(*map(units, pair)) for pair in pairs] for rate, units in UNITS.items()},
        sizes={rate: [len(units(said)) for said, _ in pairs] for rate, units in UNITS.items()},
    )


def analyse(clips: Sequence[Scored]) -> Analysis:
    clips, counted = _in_order(clips), clip_errors(clips)
    counts = {rate: (np.array(counted.errors[rate]), np.array(counted.sizes[rate])) for rate in UNITS}

    def group(name: str, places: Sequence[int]) -> Group:
        own = {rate: (errors[places], sizes[places]) for rate, (errors, sizes) in counts.items()}
        rates = {rate: errors.sum() / max(1, sizes.sum()) for rate, (errors, sizes) in own.items()}
        intervals = {rate: resampling.interval(*pair) for rate, pair in own.items()}
        return Group(name=name, samples=len(places), wer=rates["wer"], cer=rates["cer"], intervals=intervals)

    speakers, lengths = defaultdict(list), defaultdict(list)
    for place, clip in enumerate(clips):
        if clip.row.speaker:
            speakers[clip.row.speaker].append(place)
        if clip.seconds is not None:
            lengths[length_class(clip.seconds)].append(place)
    return Analysis(
        intervals={rate: resampling.interval(*pair) for rate, pair in counts.items()},
        words=_edits(clips, UNITS["wer"]),
        characters=_edits(clips, UNITS["cer"]),
        by_speaker=sorted((group(*each) for each in speakers.items()), key=lambda each: (-each.wer, each.name)),
        by_length=[group(length_name(number), lengths[number]) for number in sorted(lengths)],
    )


def compare(first: ClipErrors, second: ClipErrors) -> dict[Rate, Difference] | None:
    """A paired test, clip by clip. None if the two were not scored on the same references."""
    if (first.references, first.sizes) != (second.references, second.sizes):
        return None
    found = {}
    for rate in UNITS:
        ours, theirs, sizes = map(np.array, (first.errors[rate], second.errors[rate], first.sizes[rate]))
        size = max(1, sizes.sum())
        found[rate] = Difference(
            rates=(ours.sum() / size, theirs.sum() / size),
            difference=(ours - theirs).sum() / size,
            interval=resampling.interval(ours - theirs, sizes),
            p_value=resampling.p_value(ours - theirs),
        )
    return found


def _in_order(clips: Sequence[Scored]) -> list[Scored]:
    """A model takes them by length, in batches that differ from run to run."""
    return sorted(clips, key=lambda clip: (str(clip.row.manifest), clip.row.line, clip.row.text))


def _edits(clips: Sequence[Scored], units: Callable[[str], Sequence[str]]) -> Edits:
    found = Counter(edit for clip in clips for edit in differences.edits(units(clip.row.text), units(clip.hypothesis)))
    return Edits(
        substitutions=sum(count for (said, heard), count in found.items() if said and heard),
        deletions=sum(count for (_, heard), count in found.items() if not heard),
        insertions=sum(count for (said, _), count in found.items() if not said),
        commonest=[
            Confusion(said=said, heard=heard, count=count) for (said, heard), count in found.most_common(_COMMONEST)
        ],
    )
