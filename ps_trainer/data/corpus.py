"""The index of a set: which rows are usable, how long each is, and why the others are not."""

import hashlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS
from ps_trainer.data import archives, one_pass
from ps_trainer.data.audio import Framing, UnusableAudio
from ps_trainer.data.cache import Measure, measure_row
from ps_trainer.data.first_use import FirstUse
from ps_trainer.data.overlap import overlapping
from ps_trainer.data.row_table import RowTable
from ps_trainer.data.rows import Row, reading_threads
from ps_trainer.errors import BadInput
from ps_trainer.processes import stop_request
from ps_trainer.terminal import console
from ps_trainer.terminal.progress import progress_bar

_CHUNK_ROWS = 32
_SHOWN_ROWS = 10

Objection = Callable[[Row, int], str | None]  # why a row with this many frames cannot be used


class Skipped(NamedTuple):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class UnusableSet(BadInput):
    def __init__(self, message: str, skipped: list[Skipped]) -> None:
        super().__init__(message)
        self.skipped = skipped


@dataclass(frozen=True)
class Corpus:
    rows: Sequence[Row]
    frames: NDArray[np.int64]
    seconds: NDArray[np.float64]
    sounds: NDArray[np.bytes_]  # a digest of each clip's audio, if that has been examined
    skipped: list[Skipped]
    without_audio: list[Row]  # skipped rows with no usable audio, each with its `problem`, that a score counts as wrong
    digest: str  # of the usable rows' audio and text, in order; paths play no part
    groups: NDArray[np.int32] | None = field(default=None, kw_only=True)  # one for clips that are read together, or 0
    numbers: NDArray[np.int64] | None = field(default=None, kw_only=True)  # by which `first_use` knows the clips
    first_use: FirstUse | None = field(default=None, kw_only=True)  # of a training set that is not cached ahead

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_examined(self) -> bool:
        """If not, its lengths are as stated, and a clip may yet turn out to be unusable."""
        return not (self.first_use and self.first_use.checks)

    def usable(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of a batch that can be trained on."""
        if not self.first_use or self.numbers is None:
            return indices
        return indices[self.first_use.usable(self.numbers[indices].tolist())]

    def first_usable(self, plan: Sequence[NDArray[np.int64]], number: int) -> NDArray[np.int64]:
        """What is usable of that batch, or if nothing is, of the next one that has any."""
        batches = (self.usable(plan[(number + step) % len(plan)]) for step in range(len(plan)))
        if (found := next(filter(len, batches), None)) is None:
            raise BadInput("No training clip is usable and outside the dev and test sets. Run `ps-trainer data check`.")
        return found

    def contents(self) -> str:
        skipped = f", {console.count(len(self.skipped), 'row')} skipped" if self.skipped else ""
        return f"{console.count(len(self), 'clip')}, {console.duration(self.seconds.sum())} of audio{skipped}"

    def first_skipped(self) -> str:
        """The first few skipped rows, as indented lines to append to a message."""
        lines = list(map(str, self.skipped[:_SHOWN_ROWS]))
        if len(self.skipped) > _SHOWN_ROWS:
            lines.append(f"and {len(self.skipped) - _SHOWN_ROWS:,} more; `ps-trainer data check` lists them all")
        return "".join(f"\n  {console.one_line(line)}" for line in lines)

    def shared_with(self, *others: "Corpus") -> list[int]:
        """The clips whose audio, or a stretch of it, is in one of the others, whatever its path and text."""
        if not others:
            return []
        sounds = np.concatenate([other.sounds for other in others])
        same = np.flatnonzero(np.isin(self.sounds, sounds) if self.is_examined else [])  # or `first_use` finds them
        return sorted({*same.tolist(), *overlapping(self.rows, [row for other in others for row in other.rows])})

    def without(self, indices: Sequence[int]) -> Self:
        if not len(indices):
            return self
        kept = np.ones(len(self), np.bool_)
        kept[list(indices)] = False
        if not kept.any():
            raise BadInput(
                "Every training clip is in the dev or test set too, which leaves nothing to train on. Give those sets "
                "other clips. To score the training set itself, give it as --metrics_files, or to `evaluate`."
            )
        return self.only(kept, self.digest.encode() + kept.tobytes())

    def only(self, kept: NDArray[np.bool_], terms: bytes) -> Self:
        """The rows that are `kept`, with a new digest that is computed from `terms`."""
        return replace(
            self,
            rows=self.rows.only(kept) if isinstance(self.rows, RowTable) else list(itertools.compress(self.rows, kept)),
            frames=self.frames[kept],
            seconds=self.seconds[kept],
            sounds=self.sounds[kept],
            groups=None if self.groups is None else self.groups[kept],
            numbers=None if self.numbers is None else self.numbers[kept],
            digest=hashlib.blake2b(terms, digest_size=8).hexdigest(),
        )


def index_corpus(
    title: str,
    rows: Sequence[Row],
    framing: Framing,
    measure: Measure,
    objection: Objection,
    longest: float = LONGEST_RECORDING_SECONDS,
) -> Corpus:
    rows, samples = list(rows), np.zeros(len(rows), np.int64)
    digests, sounds = np.zeros((2, len(rows)), "S8")
    reasons: dict[int, str] = {}

    def examine_row(index: int) -> None:
        stop_request.check()
        try:
            if not rows[index].problem:
                rows[index], measured = measure_row(rows[index], measure, longest)
                samples[index], digests[index], sounds[index] = measured
        except UnusableAudio as error:
            rows[index] = replace(rows[index], problem=str(error))
        if reason := rows[index].problem or objection(rows[index], framing.frames(int(samples[index]))):
            reasons[index] = reason

    def examine(chunk: Sequence[int]) -> int:
        with one_pass.through([rows[index] for index in chunk]):
            for index in chunk:
                examine_row(index)
        return len(chunk)

    # Each process takes its own order, so that those which share a cache divide the work instead of repeating it.
    chunks = list(_chunks(rows))
    random.Random().shuffle(chunks)
    with progress_bar(title, len(rows)) as advance, ThreadPoolExecutor(reading_threads(rows)) as pool:
        for done in pool.map(examine, chunks):  # which cancels the rest if the loop is left
            advance(done)

    usable = [index for index in range(len(rows)) if index not in reasons]
    digest = hashlib.blake2b(digests[usable].tobytes(), digest_size=8)
    for index in usable:
        digest.update(rows[index].text.encode() + b"\n")
    return Corpus(
        rows=[rows[index] for index in usable],
        frames=np.array([framing.frames(length) for length in samples[usable].tolist()], np.int64),
        seconds=samples[usable] / framing.sample_rate,
        sounds=sounds[usable],
        skipped=[Skipped(str(rows[index].manifest), rows[index].line, reasons[index]) for index in sorted(reasons)],
        without_audio=[rows[index] for index in sorted(reasons) if rows[index].problem],
        digest=digest.hexdigest(),
        groups=np.fromiter(map(archives.group_numbering(), (rows[index].audio for index in usable)), np.int32),
        numbers=np.arange(len(usable)),
    )


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[int]]:
    parts: list[int] = []
    start = 0
    for (is_a_part, together), run in itertools.groupby(
        rows, lambda row: (one_pass.is_a_part(row), archives.read_together(row.audio))
    ):
        end = start + sum(1 for _ in run)
        size = end - start if together else _CHUNK_ROWS
        if is_a_part:
            parts += range(start, end)
        else:
            yield from (range(first, min(end, first + size)) for first in range(start, end, size))
        start = end
    yield from one_pass.runs(rows, parts)
