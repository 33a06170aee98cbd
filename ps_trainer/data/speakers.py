"""Sets of speakers: who has enough clips, and batches of N speakers with M clips each."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices, random_order
from ps_trainer.data.rows import Row, Split
from ps_trainer.data.sets import Sets
from ps_trainer.data.trials import Trials, read_trials
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.terminal import console

_IN_A_SCORED_SAMPLE = 4  # clips of a speaker at a turn


class SpeakerSets(Sets):
    def objection(self, split: Split, row: Row, frames: int) -> str | None:
        if row.speaker or self._trials(split):
            return None
        return "the speaker is not given; add a speaker column, or use a folder for each"

    def sample(self, split: Split, rows: Sequence[Row], limit: int, seed: int) -> Indices:
        """Takes a group of clips from each speaker in turn, since single ones would fill no batch and make no pair."""
        wanted = self.settings.utterances_per_speaker if split == "train" else min(_IN_A_SCORED_SAMPLE, limit // 2)
        size, speakers = max(2, wanted), speaker_ids(rows)
        clip_draws, speaker_draws = np.random.PCG64(seed).random_raw((2, len(rows)))
        counts, order = np.bincount(speakers), np.lexsort((clip_draws, speakers))
        speaker = speakers[order]
        turn = (np.arange(len(order)) - (counts.cumsum() - counts)[speaker]) // size
        is_left_over = turn == counts[speaker] // size  # rows that fill no whole group come last
        return np.sort(order[np.lexsort((speaker_draws[speaker], turn, is_left_over))][:limit])

    def accept(self, split: Split, corpus: Corpus, *, quiet: bool = False) -> Corpus:
        corpus = super().accept(split, corpus, quiet=quiet)
        if split == "train":
            return self._for_training(corpus, quiet)
        rows = [*corpus.rows, *corpus.without_audio]
        if path := self._trials(split):
            is_a_sample = bool(getattr(self.settings, f"limit_{split}"))
            return SetWithTrials(**vars(corpus), trials=read_trials(path, rows, is_a_sample=is_a_sample))
        if not 1 < len({row.speaker for row in rows}) < len(rows):
            raise BadInput(
                f"--{split}_files needs two speakers, and two clips of one of them, to give an EER. Add some."
            )
        return corpus

    def _trials(self, split: Split) -> Location | None:
        return getattr(self.settings, f"{split}_trials", None)

    def _for_training(self, corpus: Corpus, quiet: bool) -> Corpus:
        settings, least = self.settings, self.settings.utterances_per_speaker
        if settings.train_batch_size < 2:
            raise BadInput("A batch needs two speakers, and --train_batch_size is 1. Raise it.")
        everyone = len({row.speaker for row in corpus.rows})
        corpus = SpeakerSet(**vars(corpus), least=least).with_enough_clips()
        dropped = everyone - (count := len({row.speaker for row in corpus.rows}))
        if not quiet:
            left_out = f"; {console.count(dropped, 'speaker')} with fewer than {least} usable clips left out"
            size = min(count, settings.train_batch_size)
            console.say(
                f"Batches of {size} speakers by {least} clips, from {count:,} speakers{left_out * bool(dropped)}"
            )
        # Training sees only a cut of each clip, and that is what its speed is counted in.
        frames = np.full(len(corpus), settings.crop_frames)
        seconds = np.minimum(corpus.seconds, frames * settings.feature_win_step / 1000)
        return replace(corpus, frames=frames, seconds=seconds)


@dataclass(frozen=True)
class SetWithTrials(Corpus):
    trials: Trials


def speaker_ids(rows: Sequence[Row]) -> NDArray[np.int32]:
    """Each row's speaker, counted from 0 in order of appearance."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(row.speaker, len(numbers)) for row in rows], np.int32)


@dataclass(frozen=True)
class SpeakerSet(Corpus):
    """A training set of at least two speakers, each of whom has enough clips to fill their places in a batch."""

    least: int

    def without(self, indices: Sequence[int]) -> Self:
        if not len(indices):
            return self
        return super().without(indices).with_enough_clips(", without the clips that dev or test has too,")

    def with_enough_clips(self, aside: str = "") -> Self:
        counts = Counter(row.speaker for row in self.rows)
        if (count := sum(clips >= self.least for clips in counts.values())) < 2:
            raise BadInput(
                f"A batch needs two speakers. {console.count(count, 'speaker')} of the training set{aside} can fill "
                f"their {self.least} places. Lower --utterances_per_speaker, or add speakers."
            )
        kept = np.array([counts[row.speaker] >= self.least for row in self.rows])
        return self.only(kept, f"{self.digest} {self.least}".encode() + speaker_ids(self.rows).tobytes())


def speaker_batches(speakers: NDArray[np.int32], count: int, each: int, seed: int, epoch: int) -> list[Indices]:
    """As many clips as the set has, in batches of `count` speakers. Speakers take equal turns, as do their clips."""
    bits = np.random.PCG64([seed, epoch])

    def shuffled(values: Indices) -> Indices:
        return values[random_order(bits, len(values))]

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
