"""How far error rates can be trusted, by resampling the clips. The draws are seeded, so a result repeats."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]  # one for each clip

_RESAMPLES, _SHUFFLES = 1000, 10_000
_DRAWS_AT_ONCE = 2**21


def interval(errors: Counts, sizes: Counts) -> tuple[float, float]:
    """The 95% bootstrap interval of total errors over total size, as Bisani and Ney give it."""
    generator, rates = np.random.default_rng(0), []
    for shape in _batches(_RESAMPLES, len(errors)):
        drawn = generator.integers(len(errors), size=shape)
        rates.append(errors[drawn].sum(axis=1) / np.maximum(1, sizes[drawn].sum(axis=1)))
    low, high = np.percentile(np.concatenate(rates), [2.5, 97.5]).tolist()
    return low, high


def p_value(differences: Counts) -> float:
    """The chance of so large a total, either way, if each clip's two results could as well have been swapped."""
    generator, differences, as_large = np.random.default_rng(0), differences[differences != 0], 0
    for shape in _batches(_SHUFFLES, len(differences)):
        totals = (2 * generator.integers(2, size=shape, dtype=np.int8) - 1) @ differences
        as_large += int((np.abs(totals) >= abs(differences.sum())).sum())
    return (as_large + 1) / (_SHUFFLES + 1)


def _batches(rounds: int, clips: int) -> Iterator[tuple[int, int]]:
    at_once = max(1, _DRAWS_AT_ONCE // max(1, clips))
    return ((min(at_once, rounds - done), clips) for done in range(0, rounds, at_once))
