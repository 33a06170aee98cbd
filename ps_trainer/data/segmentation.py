"""Splitting a recording of any length at its pauses, into segments of the size that models are trained on.

It is cut at every long pause, and then at the longest of the shorter pauses in any piece that is still too long.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ps_trainer.data.audio import Floats

LONGEST_SECONDS = 30.0
_SLICES_PER_SECOND = 100
_PAUSE, _MARGIN = 30, 25  # slices
_SILENCE, _FLICKER, _STEADY_DEPTH = -90, 6, 25  # decibels
_LONGEST_OVER_MEAN, _PAUSE_OVER_MEAN = 3.0, 0.75
_Span = tuple[int, int]


class Segment(NamedTuple):
    start: float  # seconds
    samples: Floats


class Pacing(NamedTuple):
    """In seconds."""

    utterance: float  # a longer piece is cut, if it has any pause
    long_pause: float = 1.0
    longest: float = LONGEST_SECONDS  # a longer piece is cut even without a pause

    @classmethod
    def for_clips_of(cls, mean_seconds: float) -> Self:
        """For a model of isolated words, even a short pause is a long one."""
        return cls(_LONGEST_OVER_MEAN * mean_seconds, min(1.0, _PAUSE_OVER_MEAN * mean_seconds))


def split_at_pauses(blocks: Iterable[Floats], rate: int, pacing: Pacing) -> Iterator[Segment]:
    """Silence gives no segment."""
    held, offset, longest = np.zeros(0, np.float32), 0, round(pacing.longest * rate)
    size, loudest = rate // _SLICES_PER_SECOND, -np.inf
    for block in itertools.chain(blocks, [None]):
        held = held if block is None else np.concatenate([held, block])
        while len(held) > (0 if block is None else longest):
            window = held[:longest]
            levels = 10 * np.log10(np.pad(window, (0, -len(window) % size)).reshape(-1, size).var(axis=1) + 1e-12)
            loudest = max(loudest, float(np.percentile(levels, 99)))
            runs = _sounds(levels, loudest)
            spans, used = _spans(runs, levels, pacing, is_first=not offset, is_last=block is None)
            yield from (
                Segment((offset + start * size) / rate, window[start * size : end * size].copy())
                for start, end in spans
            )
            used = min(len(window), used * size)
            held, offset = held[used:], offset + used


def _spans(
    runs: list[_Span], levels: Floats, pacing: Pacing, *, is_first: bool, is_last: bool
) -> tuple[list[_Span], int]:
    """The spans to recognise, and the number of slices consumed. Unfinished speech is left for the next call."""
    if not runs:
        return [], len(levels)
    long_pause = max(_PAUSE, round(pacing.long_pause * _SLICES_PER_SECOND))
    pieces = list(_joined(runs, levels, long_pause, pacing.utterance * _SLICES_PER_SECOND))
    middles = [0, *((end + start) // 2 for (_, end), (start, _) in itertools.pairwise(pieces)), len(levels)]
    spans = [
        _with_margins(piece, room, levels) for piece, room in zip(pieces, itertools.pairwise(middles), strict=True)
    ]
    # A clip keeps its own ends, as those in training did.
    if is_first and pieces[0][0] < long_pause:
        spans[0] = 0, spans[0][1]
    used = max(spans[-1][1], len(levels) - _MARGIN)
    if pieces[-1][1] > len(levels) - long_pause:
        used, _ = spans.pop()
        if is_last:
            spans.append((used, len(levels)))
        elif not used:  # no pause to go by, so the quietest tenth of a second in the second half must do
            smooth = np.convolve(levels[len(levels) // 2 :], np.ones(10), "valid")
            spans = [(0, used := len(levels) // 2 + int(smooth.argmin()) + 5)]
    return spans, len(levels) if is_last else used


def _sounds(levels: Floats, loudest: float) -> list[_Span]:
    """The stretches between pauses. The threshold follows the noise floor, so that a quiet speaker is kept.

    Only the `loudest` level so far can tell a long stretch of noise from speech without a pause.
    """
    floor, loud = np.percentile(levels, [5, 99])
    quiet = max(_SILENCE, np.clip(floor + _FLICKER, loud - 60, loudest - 12))
    sounding = np.flatnonzero((levels > quiet) & ~_is_steady_below(loud - _STEADY_DEPTH, levels))
    runs = np.split(sounding, np.flatnonzero(np.diff(sounding) > _PAUSE) + 1)
    clear = np.clip(loudest - 19, quiet, quiet + _FLICKER)  # what stays below it is the noise's own flicker
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if (levels[run] > clear).any()]


def _is_steady_below(most: float, levels: Floats) -> NDArray[np.bool_]:
    """Noise that comes and goes is above the floor. But it keeps one level for as long as a pause, unlike speech."""
    stretches = sliding_window_view(np.pad(levels, (0, _PAUSE), constant_values=np.inf), _PAUSE + 1)
    highest = stretches.max(axis=1)
    starts_one = (highest < most) & (highest < stretches.min(axis=1) + _FLICKER)
    return np.convolve(starts_one, np.ones(_PAUSE + 1))[: len(levels)] > 0


def _joined(runs: list[_Span], levels: Floats, long_pause: int, longest: float) -> Iterator[_Span]:
    """Digital silence counts as a long pause, since no model was trained on it."""
    gaps = [
        long_pause + start - end if (levels[end:start] <= _SILENCE).sum() >= _PAUSE else start - end
        for (_, end), (start, _) in itertools.pairwise(runs)
    ]
    if gaps and (max(gaps) >= long_pause or runs[-1][1] - runs[0][0] > longest):
        cut = gaps.index(max(gaps)) + 1
        for half in (runs[:cut], runs[cut:]):
            yield from _joined(half, levels, long_pause, longest)
    else:
        yield runs[0][0], runs[-1][1]


def _with_margins(piece: _Span, room: _Span, levels: Floats) -> _Span:
    """Widened as far as there is room, except into digital silence."""
    start = max(room[0], piece[0] - _MARGIN)
    heard = start + np.flatnonzero(levels[start : min(room[1], piece[1] + _MARGIN)] > _SILENCE)
    return int(heard[0]), int(heard[-1]) + 1
