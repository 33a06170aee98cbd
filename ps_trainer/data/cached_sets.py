"""Sets whose features are cached. How much is done to a training set before the first step depends on its size."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial

from ps_trainer.data import large_sets
from ps_trainer.data.cache import FeatureCache
from ps_trainer.data.corpus import Corpus, UnusableSet
from ps_trainer.data.first_use import FirstUse
from ps_trainer.data.index_file import IndexFile
from ps_trainer.data.large_sets import LargeSet
from ps_trainer.data.plan import LEAST_SHELVED_CLIPS
from ps_trainer.data.row_table import RowTable
from ps_trainer.data.rows import Row, Split, absolute
from ps_trainer.data.sets import Sets

# Shares of a large set's sample that are unusable. Between them, only examining all shows whether it is over a tenth.
_SURELY_FEW, _SURELY_TOO_MANY = 0.05, 0.2


class CachedSets(Sets):
    examines_all = False  # true has a training set of any size examined and cached at once, as the others are
    _large: LargeSet | None = None

    @cached_property
    def _cache(self) -> FeatureCache:
        raise NotImplementedError

    @cached_property
    def training_rows(self) -> Sequence[Row]:
        if self.examines_all or 0 < self.settings.limit_train <= large_sets.MOST_EXAMINED:
            return self._read("train")
        file = IndexFile(self.settings.cache_dir, self.settings.cache_limit, self._terms())
        self._large = LargeSet.stored_in(file)
        if not self._large:
            with closing(self._as_listed("train")) as unread:
                rows = list(itertools.islice(unread, large_sets.MOST_EXAMINED + 1))
            if len(rows) <= large_sets.MOST_EXAMINED:
                return self._prepared("train", rows, list)
            self._large = LargeSet.built_for(file, self._as_a_table)
        return self._large.rows

    def index_and_cache(self, split: Split, *, quiet: bool) -> Corpus:
        if split != "train" or self.examines_all or len(self.training_rows) < LEAST_SHELVED_CLIPS:
            return self.index(split, self._cache.measure, quiet=quiet)
        if self._large:
            return self._index_large(self._large, quiet)
        corpus = self.index(split, self._cache.measure_only, quiet=quiet)
        if not corpus.rows:
            return corpus
        return replace(corpus, first_use=FirstUse(corpus.rows, self._cache, self.settings.max_duration, None))

    def _index_large(self, large: LargeSet, quiet: bool) -> Corpus:
        if not quiet:
            self.warn_about(large.rows)
        sample = self._examined("train", rows := large.sample(), self._cache.measure_only, "A sample")
        if (share := len(sample.skipped) / len(rows)) > _SURELY_TOO_MANY:
            raise UnusableSet(
                f"The training set has {len(sample.skipped):,} unusable of the {len(rows):,} rows that were tried, "
                f"more than a tenth. Correct or remove them.{sample.first_skipped()}",
                sample.skipped,
            )
        if share > _SURELY_FEW or self.settings.strict:
            Sets.accept(self, "train", self._examined("train", large.rows, self._cache.measure_only))
        longest = self.settings.max_duration
        first_use = FirstUse(large.rows, self._cache, longest, partial(self.objection, "train"))
        return large.corpus(self.framing, longest, sample, first_use)

    def _as_a_table(self, show_life: Callable[[], None]) -> RowTable:
        return self._prepared("train", RowTable.of(self._as_listed("train", show_life)), RowTable.of)

    def _terms(self) -> object:
        """All that decides the training rows, apart from the files' content."""
        settings = self.settings
        paths = [(str(path), str(absolute(path))) for path in settings.train_files]
        sample = settings.limit_train and settings.model_dump(
            include={"limit_train", "random_seed", "task", "utterances_per_speaker"}
        )
        folding = [settings.letter_case, settings.punctuation, settings.language, sorted(self.known_labels("train"))]
        return [paths, self.reading, sample, folding]
