"""Reading the sets that the settings name. Training and `data check` share this, so they cannot disagree."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, Settings
from ps_trainer.data.audio import Framing
from ps_trainer.data.cache import Measure
from ps_trainer.data.corpus import Corpus, UnusableSet, index_corpus
from ps_trainer.data.folding import Folding
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.plan import Indices, random_order
from ps_trainer.data.row_table import speakers_in
from ps_trainer.data.rows import SCORED, Reading, Row, Split
from ps_trainer.processes import stop_request
from ps_trainer.terminal import console
from ps_trainer.terminal.progress import progress_bar

NAMES: dict[Split, str] = {"train": "training set", "dev": "dev set", "test": "test set", "metrics": "metrics set"}

_CHUNK_ROWS = 1000
Rows = TypeVar("Rows", bound=Sequence[Row])


class Sets:
    """Reads, indexes and checks the train, dev and test sets. A task subclasses it to add its own rules."""

    needs_text = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def framing(self) -> Framing:
        return Framing.of(self.settings)

    @property
    def reading(self) -> Reading:
        return Reading(self.needs_text, tuple(self.settings.tier))

    @cached_property
    def training_rows(self) -> Sequence[Row]:
        """A task takes its labels from these."""
        return self._read("train")

    def rows(self, split: Split) -> Sequence[Row]:
        """A set's rows, with --letter_case and --punctuation applied to their text."""
        return self.training_rows if split == "train" else self._read(split)

    def index(self, split: Split, measure: Measure, *, quiet: bool = False) -> Corpus:
        rows = self.rows(split)
        if not quiet:
            self.warn_about(rows)
            self._warn_about_shared_speakers(split, rows)
        return self._examined(split, rows, measure)

    def accept(self, split: Split, corpus: Corpus, *, quiet: bool = False) -> Corpus:
        """The set as the task uses it. Raises BadInput if it cannot."""
        skipped, total = len(corpus.skipped), len(corpus) + len(corpus.skipped)
        if not total:
            fault = "no rows. Add some under the manifest's header"
        elif skipped * 10 > total:
            fault = f"{skipped:,} unusable of {total:,} rows, more than a tenth. Correct or remove them"
        elif skipped and self.settings.strict:
            fault = f"{skipped:,} unusable of {total:,} rows. Correct or remove them, or leave out --strict"
        else:
            return corpus
        raise UnusableSet(f"The {NAMES[split]} has {fault}.{corpus.first_skipped()}", corpus.skipped)

    def objection(self, split: Split, row: Row, frames: int) -> str | None:
        """The reason to skip a row whose clip has this many frames, or None to use it."""
        return None

    def warn_about(self, rows: Sequence[Row]) -> None:
        """Prints any warnings about a set's rows, before their audio is read."""

    def known_labels(self, split: Split) -> Collection[str]:
        """The alphabet that the set's text is folded for, if there is one by then."""
        return ()

    def sample(self, split: Split, rows: Sequence[Row], limit: int, seed: int) -> Indices:
        """Rows are drawn by their places, so every host draws the same. A larger sample contains a smaller one."""
        return np.sort(random_order(np.random.PCG64(seed), len(rows))[:limit])

    def _examined(self, split: Split, rows: Sequence[Row], measure: Measure, title: str = "Clips") -> Corpus:
        longest = LONGEST_RECORDING_SECONDS if split in SCORED else self.settings.max_duration
        objection = partial(self.objection, split)
        corpus = index_corpus(f"{title} of the {NAMES[split]}", rows, self.framing, measure, objection, longest)
        return corpus if split in SCORED else replace(corpus, without_audio=[])

    def _warn_about_shared_speakers(self, split: Split, rows: Sequence[Row]) -> None:
        if split in ("dev", "test") and "training_rows" in vars(self):  # `evaluate` does not read them
            speakers = speakers_in(rows) - {""}
            if known := len(speakers & speakers_in(self.training_rows)):
                console.say(
                    f"The training set has {known:,} of the {NAMES[split]}'s {console.count(len(speakers), 'speaker')} "
                    "too, so its scores are not those of new voices"
                )

    def _read(self, split: Split) -> Sequence[Row]:
        return self._prepared(split, list(self._as_listed(split)), list)

    def _as_listed(self, split: Split, after_a_chunk: Callable[[], None] = lambda: None) -> Generator[Row, None, None]:
        paths = getattr(self.settings, f"{split}_files")
        scored_apart = split != "train" and len(paths) > 1
        with progress_bar("Reading rows", None) as advance:
            for path in paths:
                unread, origin = read_corpus(path, split, self.reading), str(path)
                while chunk := list(itertools.islice(unread, _CHUNK_ROWS)):
                    if split == "train":  # an unreadable row's text must not reach a task's labels
                        chunk = [replace(row, text="") if row.problem else row for row in chunk]
                    yield from [replace(row, origin=origin) for row in chunk] if scored_apart else chunk
                    advance(len(chunk))
                    after_a_chunk()
                    stop_request.check()

    def _prepared(self, split: Split, rows: Rows, collect: Callable[[Iterable[Row]], Rows]) -> Rows:
        """Limited to a sample, and folded."""
        settings = self.settings
        if 0 < (limit := getattr(settings, f"limit_{split}", 0)) < len(rows):
            # Runs with different seeds, and `evaluate`, score the same rows.
            seed = settings.random_seed if split == "train" else 0
            rows = collect(map(rows.__getitem__, self.sample(split, rows, limit, seed).tolist()))
        if (settings.letter_case, settings.punctuation) == ("keep", "keep"):
            return rows
        fold = Folding(settings, self.known_labels(split), (row.text for row in rows))

        def folded(row: Row) -> Row:
            stop_request.check()
            return replace(row, text=fold(row.text))

        return collect(map(folded, rows))
