"""The plan of batches: a function of the clips' lengths, the seed and the epoch, whatever the number of workers."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

# Lengths are blurred by up to this share before sorting: batches differ between epochs, and padding stays small.
_BLUR = 0.04


def training_batches(frames: Indices, batch_size: int, seed: int, epoch: int) -> list[Indices]:
    """Each clip once, with others of about its length, in shuffled batches."""
    # NumPy promises a bit generator's raw stream in every version, but not what Generator makes of it.
    bits = np.random.PCG64([seed, epoch])
    blur = bits.random_raw(len(frames)) / 2.0**63 - 1
    longest, *others = batches_by_length(frames * (1 + _BLUR * blur), batch_size)
    order = np.argsort(bits.random_raw(len(others)), kind="stable")
    # With the longest first, a batch size that does not fit in memory fails at once and not hours later.
    return [longest, *(others[index] for index in order)]


def batches_by_length(lengths: NDArray[np.int64 | np.float64], batch_size: int) -> list[Indices]:
    order = np.argsort(-lengths, kind="stable")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
