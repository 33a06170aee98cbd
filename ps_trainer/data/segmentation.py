"""Splitting a recording of any length at its pauses, into segments of the size that models are trained on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ps_trainer.data.audio import Floats
from ps_trainer.data.plan import Indices

LONGEST_SECONDS = 30.0
_FRAMES_PER_SECOND = 100
_PAUSE, _MARGIN = 30, 8  # slices
_SILENCE = -90  # decibels


class Segment(NamedTuple):
    start: float  # seconds
    samples: Floats


def split_at_pauses(
    blocks: Iterable[Floats], rate: int, utterance_seconds: float, longest_seconds: float = LONGEST_SECONDS
) -> Iterator[Segment]:
    """A recording that is short enough to be one utterance stays whole. Silence gives no segment."""
    held, offset, longest = np.zeros(0, np.float32), 0, round(longest_seconds * rate)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest:
            spans, used = _spans(held[:longest], rate, is_last=False)
            yield from (Segment((offset + start) / rate, held[start:end].copy()) for start, end in spans)
            held, offset = held[used:], offset + used
    if not held.any():
        return
    is_whole = not offset and len(held) <= utterance_seconds * rate
    spans = [(0, len(held))] if is_whole else _spans(held, rate, is_last=True)[0]
    yield from (Segment((offset + start) / rate, held[start:end]) for start, end in spans)


def _spans(samples: Floats, rate: int, *, is_last: bool) -> tuple[list[tuple[int, int]], int]:
    """The spans between pauses, and the number of samples consumed. Unfinished speech is left for the next call."""
    size = rate // _FRAMES_PER_SECOND
    slices = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
    levels = 10 * np.log10(slices.var(axis=1) + 1e-12)
    floor, loud = np.percentile(levels, [5, 99])
    quiet = max(_SILENCE, np.clip(floor + 6, loud - 60, loud - 25))
    sounding = np.flatnonzero(levels > quiet)
    runs = np.split(sounding, np.flatnonzero(np.diff(sounding) > _PAUSE) + 1)
    runs = [run for run in runs if (levels[run] > quiet + 6).any()]  # the others are the noise's own flicker
    if not runs:
        return [], len(samples)
    spans = [_with_margins(run, levels) for run in runs]
    used = len(levels)
    if not is_last and runs[-1][-1] >= len(levels) - _PAUSE:
        used = spans.pop()[0]
        if not used:  # no pause at all, so the quietest tenth of a second in the second half must do
            smooth = np.convolve(levels[len(levels) // 2 :], np.ones(10), "valid")
            spans = [(0, used := len(levels) // 2 + int(smooth.argmin()) + 5)]
    return [(start * size, end * size) for start, end in spans], min(len(samples), used * size)


def _with_margins(run: Indices, levels: Floats) -> tuple[int, int]:
    """Widens a run of frames by a margin, except into digital silence, which no model was trained on."""
    start = max(0, int(run[0]) - _MARGIN)
    heard = start + np.flatnonzero(levels[start : run[-1] + 1 + _MARGIN] > _SILENCE)
    return int(heard[0]), int(heard[-1]) + 1
