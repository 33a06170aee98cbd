"""Sets of speakers: who has enough clips, and batches of N speakers with M clips each."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.data.rows import Row


def speaker_objection(row: Row, _frames: int) -> str | None:
    return None if row.speaker else "the speaker is not given; add a speaker column, or use a folder for each"


def numbered(rows: Sequence[Row]) -> NDArray[np.int32]:
    """Each row's speaker, counted from 0 in order of appearance."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(row.speaker, len(numbers)) for row in rows], np.int32)


def with_enough_clips(corpus: Corpus, least: int) -> tuple[Corpus, int]:
    """Without the speakers who have fewer, and how many those are."""
    counts = Counter(row.speaker for row in corpus.rows)
    kept = np.array([counts[row.speaker] >= least for row in corpus.rows])
    terms = f"{corpus.digest} {least}".encode() + numbered(corpus.rows).tobytes()
    rows = [row for row, is_kept in zip(corpus.rows, kept, strict=True) if is_kept]
    digest = hashlib.blake2b(terms, digest_size=8).hexdigest()
    dropped = sum(count < least for count in counts.values())
    return Corpus(rows, corpus.frames[kept], corpus.seconds[kept], corpus.skipped, digest), dropped


def speaker_batches(speakers: NDArray[np.int32], count: int, each: int, seed: int, epoch: int) -> list[Indices]:
    """As many clips as the set has, in batches of `count` speakers. Speakers take equal turns, as do their clips."""
    bits = np.random.PCG64([seed, epoch])  # its raw stream is the same in every NumPy, as in `training_batches`

    def shuffled(values: Indices) -> Indices:
        return values[np.argsort(bits.random_raw(len(values)), kind="stable")]

    clips = np.split(np.argsort(speakers, kind="stable"), np.bincount(speakers).cumsum()[:-1])
    count, left, waiting = min(count, len(clips)), [own[:0] for own in clips], np.zeros(0, np.int64)
    batches = []
    for _ in range(math.ceil(len(speakers) / (count * each))):
        if len(waiting) < count:
            waiting = np.concatenate([waiting, shuffled(np.setdiff1d(np.arange(len(clips)), waiting))])
        chosen, waiting, parts = waiting[:count], waiting[count:], []
        for speaker in chosen:
            own = left[speaker]
            if len(own) < each:
                own = np.concatenate([own, shuffled(np.setdiff1d(clips[speaker], own))])
            parts.append(own[:each])
            left[speaker] = own[each:]
        batches.append(np.concatenate(parts))
    return batches
