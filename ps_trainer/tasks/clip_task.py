"""What every task on audio clips shares: reading and indexing a set, its batches, features and augmentation."""

import zlib
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.augmentation import AUGMENTERS, Augmenter, Draws, Stretch
from ps_trainer.data.cache import FeatureCache
from ps_trainer.data.cached_sets import CachedSets
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices, frame_limit, shelve, training_batches
from ps_trainer.data.rows import Split
from ps_trainer.data.sets import NAMES
from ps_trainer.errors import BadInput, Failure
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.features import LOG_MEL, Frontend
from ps_trainer.terminal import console


class ClipTask(CachedSets, Task):
    frontend: Frontend = LOG_MEL
    score_names: Collection[str] = ("loss", "error")
    layers_from_last: Sequence[str] = ()
    calibrates = False
    _shelved: tuple[Corpus, Indices | None] | None = None  # the last corpus that was asked for

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.best_by not in self.score_names:
            names = " or ".join(self.score_names)
            raise BadInput(f"--task {settings.task} has no {settings.best_by} to choose by. Use --best_by {names}.")

    def mismatch(self, stored: dict[str, Any]) -> str | None:
        differing = [name for name, value in self.state().items() if stored.get(name) != value]
        return f"its {differing[0]} and this one's differ. Use the same training set" if differing else None

    @property
    def framing(self) -> Framing:
        return self.frontend.framing(self.settings)

    def input_frames(self, frames: float) -> float:
        """Settings count frames of --feature_win_step, which the front end's own need not be."""
        return frames * (Framing.of(self.settings).step / self.framing.step)

    def corpus(self, split: Split, *, quiet: bool = False) -> Corpus:
        if split == "train":
            _ = self.augmenter  # so that a mistake in --augment is reported before the long wait for the features
        indexed = self.index_and_cache(split, quiet=quiet)
        corpus = self.accept(split, indexed, quiet=quiet)
        if not quiet:
            console.say(f"{NAMES[split].capitalize()}: {indexed.contents()}{indexed.first_skipped()}")
        return corpus

    def shelves(self, corpus: Corpus) -> Indices | None:
        if self._shelved is None or self._shelved[0] is not corpus:
            size = self.settings.train_batch_size
            self._shelved = corpus, shelve(corpus.frames, corpus.groups, size, self._frame_limit(size))
        return self._shelved[1]

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        size, seed = self.settings.train_batch_size, self.settings.random_seed
        return training_batches(corpus.frames, size, seed, epoch, self._frame_limit(size), self.shelves(corpus))

    def clips(self, corpus: Corpus, indices: Indices, epoch: int | None) -> list[Floats]:
        """Each one's features. With an epoch, they are augmented."""
        if epoch is None or not self.settings.augment:
            return [self.clip_features(corpus, index) for index in indices.tolist()]
        # Clips of one length would need much more padding if each were stretched by itself.
        stretch = self.augmenter.stretch(self.draws(epoch, indices))
        return [self._augmented_clip(corpus, index, epoch, stretch) for index in indices.tolist()]

    def prepare_ending(self, export_format: ExportFormat | None) -> set[ExportFormat]:
        if self.settings.task != "asr" and (export_format == "deepspeech" or self.settings.lm_binary_path):
            raise BadInput(f"DeepSpeech's clients and language models are for --task asr, not {self.settings.task}.")
        return {"savedmodel", "tflite" if self.settings.export_tflite else export_format or "savedmodel"}

    @cached_property
    def augmenter(self) -> Augmenter:
        return AUGMENTERS[self.frontend.domain](self.settings.augment if self.settings.train_files else [], self._cache)

    def draws(self, epoch: int, clips: int | Indices) -> Draws:
        """The random numbers for augmenting a clip or a batch. Every worker and every retry gets the same."""
        keys = [clips] if isinstance(clips, int) else [zlib.crc32(clips.astype("<i8").tobytes()), len(clips)]
        return Draws([self.settings.random_seed, epoch, *keys], epoch / max(1, self.settings.epochs - 1))

    def share_cache_of(self, other: "ClipTask") -> None:
        self._cache = other._cache

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self.settings.cache_dir, self.frontend.for_cache(self.framing), self.settings.cache_limit)

    def _frame_limit(self, batch_size: int) -> float:
        return self.input_frames(frame_limit(self.settings, batch_size))

    def _augmented_clip(self, corpus: Corpus, index: int, epoch: int, stretch: Stretch) -> Floats:
        frames = self.augmenter.augmented(row := corpus.rows[index], self.draws(epoch, index), stretch)
        has_become_too_short = self.objection("train", row, len(frames))
        return self.clip_features(corpus, index) if has_become_too_short else frames

    def clip_features(self, corpus: Corpus, index: int) -> Floats:
        row = corpus.rows[index]
        if len(frames := self._cache.normalised(row)) != corpus.frames[index] and corpus.is_examined:
            raise Failure(f"{row.audio} changed during the run. Run the same command again to resume.")
        return frames
