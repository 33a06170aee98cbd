"""Reading the sets that the settings name. Training and `data check` share this, so they cannot disagree."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, Settings
from ps_trainer.data.audio import Framing
from ps_trainer.data.corpus import Corpus, Measure, UnusableSet, index_corpus
from ps_trainer.data.folding import Folding
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.plan import Indices, random_order
from ps_trainer.data.rows import SCORED, Reading, Row, Split
from ps_trainer.processes import stop_request
from ps_trainer.terminal import console
from ps_trainer.terminal.progress import progress_bar

NAMES: dict[Split, str] = {"train": "training set", "dev": "dev set", "test": "test set", "metrics": "metrics set"}

_CHUNK_ROWS = 1000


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
    def training_rows(self) -> list[Row]:
        """A task takes its labels from these, so the text of an unreadable row is blanked."""
        return [replace(row, text="") if row.problem else row for row in self._read("train")]

    def rows(self, split: Split) -> list[Row]:
        """A set's rows, with --letter_case and --punctuation applied to their text."""
        return self.training_rows if split == "train" else self._read(split)

    def index(self, split: Split, measure: Measure, *, quiet: bool = False) -> Corpus:
        rows = self.rows(split)
        if not quiet:
            self.warn_about(rows)
            self._warn_about_shared_speakers(split, rows)
        longest = LONGEST_RECORDING_SECONDS if split in SCORED else self.settings.max_duration
        objection = partial(self.objection, split)
        corpus = index_corpus(f"Clips of the {NAMES[split]}", rows, self.framing, measure, objection, longest)
        return corpus if split in SCORED else replace(corpus, without_audio=[])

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

    def _warn_about_shared_speakers(self, split: Split, rows: Sequence[Row]) -> None:
        if split in ("dev", "test") and "training_rows" in vars(self):  # `evaluate` does not read them
            speakers = {row.speaker for row in rows} - {""}
            if known := len(speakers.intersection(row.speaker for row in self.training_rows)):
                console.say(
                    f"The training set has {known:,} of the {NAMES[split]}'s {console.count(len(speakers), 'speaker')} "
                    "too, so its scores are not those of new voices"
                )

    def _read(self, split: Split) -> list[Row]:
        settings = self.settings
        paths = getattr(settings, f"{split}_files")
        scored_apart = split != "train" and len(paths) > 1
        rows: list[Row] = []
        with progress_bar("Reading rows", None) as advance:
            for path in paths:
                unread, origin = read_corpus(path, split, self.reading), str(path)
                while chunk := list(itertools.islice(unread, _CHUNK_ROWS)):
                    rows += [replace(row, origin=origin) for row in chunk] if scored_apart else chunk
                    advance(len(chunk))
                    stop_request.check()
        if 0 < (limit := getattr(settings, f"limit_{split}", 0)) < len(rows):
            # Runs with different seeds, and `evaluate`, score the same rows.
            seed = settings.random_seed if split == "train" else 0
            rows = [rows[index] for index in self.sample(split, rows, limit, seed)]
        if (settings.letter_case, settings.punctuation) == ("keep", "keep"):
            return rows
        fold = Folding(settings, self.known_labels(split), (row.text for row in rows))
        for index, row in enumerate(rows):
            rows[index] = replace(row, text=fold(row.text))
            stop_request.check()
        return rows
