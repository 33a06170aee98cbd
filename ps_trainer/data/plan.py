"""The plan of batches: a function of the clips' lengths, the seed and the epoch, whatever the number of workers."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from ps_trainer.config.settings import Settings

Indices = NDArray[np.int64]

# Lengths are blurred by up to this share before sorting: batches differ between epochs, and padding stays small.
_JITTER = 0.04
_SECONDS_PER_CLIP = 40  # longer than the clips of any common corpus
# The shelves are twelve times a power of two, which the usual numbers of workers divide.
LEAST_SHELVED_CLIPS, _LEAST_SHELVES, _MOST_SHELVES = 1500, 12, 3072
_LEAST_BATCHES_A_SHELF, _GOOD_BATCHES_A_SHELF, _GOOD_GROUPS_A_SHELF = 4, 32, 4


def frame_limit(settings: Settings, batch_size: int) -> float:
    return settings.batch_frames or batch_size * _SECONDS_PER_CLIP * 1000 / settings.feature_win_step


def random_order(bits: np.random.PCG64, count: int) -> Indices:
    """NumPy promises a bit generator's raw stream in every version, but not what Generator makes of it."""
    return np.argsort(bits.random_raw(count), kind="stable")


def shelve(frames: Indices, groups: NDArray[np.int32] | None, batch_size: int, most_frames: float) -> Indices | None:
    """Each clip's shelf, or None for a small set. No batch mixes shelves, so a worker can keep to some of them.

    The shelves take turns at a batch's worth of clips in order of length, which keeps padding small. Clips that are
    read together, in `groups`, stay together instead.
    """
    starts = _starts(frames, batch_size, _within_any_blur(most_frames))
    if len(frames) < LEAST_SHELVED_CLIPS or len(starts) < _LEAST_SHELVES * _LEAST_BATCHES_A_SHELF:
        return None
    most = min(_MOST_SHELVES, len(starts) / _GOOD_BATCHES_A_SHELF)
    if groups is not None and groups.all() and groups.max() >= _LEAST_SHELVES:
        return np.asarray(groups % _shelf_count(min(most, groups.max() / _GOOD_GROUPS_A_SHELF)), np.int64)
    count = _shelf_count(most)
    turns = np.searchsorted(starts, np.arange(len(frames)), "right")[np.argsort(np.argsort(-frames, kind="stable"))]
    # Back and forth, so that no shelf has the longer clips.
    return np.asarray(np.where(turns // count % 2, ~turns, turns) % count, np.int64)


def _shelf_count(most: float) -> int:
    return _LEAST_SHELVES << max(0, math.floor(math.log2(most / _LEAST_SHELVES)))


def training_batches(
    frames: Indices,
    batch_size: int,
    seed: int,
    epoch: int,
    most_frames: float = math.inf,
    shelves: Indices | None = None,
) -> list[Indices]:
    """Each clip once, with others of about its length, in shuffled batches. The shelves take turns."""
    bits = np.random.PCG64([seed, epoch])
    blurred = frames * (1 + _JITTER * (bits.random_raw(len(frames)) / 2.0**63 - 1))
    shelves = np.zeros(len(frames), np.int64) if shelves is None else shelves
    order, sizes = np.lexsort((-blurred, shelves)), np.bincount(shelves)
    each = np.split(order, sizes.cumsum()[:-1])
    # With the longest first, a batch size that does not fit in memory fails at once and not hours later.
    first, piles = int(shelves[blurred.argmax()]), list[list[Indices]]()
    for clips in filter(len, each[first:] + each[:first]):
        batches = np.split(clips, _starts(frames[clips], batch_size, _within_any_blur(most_frames)))
        longest, others = ([], batches) if piles else (batches[:1], batches[1:])
        piles.append([*longest, *(others[index] for index in random_order(bits, len(others)))])
    return [batch for turn in itertools.zip_longest(*piles) for batch in turn if batch is not None]


def _within_any_blur(most_frames: float) -> float:
    """So that every epoch has as many batches."""
    return most_frames * (1 - _JITTER) / (1 + _JITTER)


def batches_by_length(frames: Indices, batch_size: int, most_frames: float = math.inf) -> list[Indices]:
    return np.split(np.argsort(-frames, kind="stable"), _starts(frames, batch_size, most_frames))


def _starts(frames: Indices, batch_size: int, most_frames: float) -> list[int]:
    """Where each batch but the first starts, with the longest clips first. Padding counts, and a clip always fits."""
    lengths, starts, start = np.sort(frames)[::-1], [], 0
    while (start := start + max(1, int(min(batch_size, most_frames / lengths[start])))) < len(lengths):
        starts.append(start)
    return starts
