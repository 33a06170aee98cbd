"""A training set that is too large to decode before training. Its index is made from headers, once, and stored."""

import hashlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS
from ps_trainer.data import archives, headers
from ps_trainer.data.audio import Framing, UnusableAudio, too_long
from ps_trainer.data.cache import examine
from ps_trainer.data.corpus import Corpus, Skipped
from ps_trainer.data.first_use import FirstUse
from ps_trainer.data.index_file import Contents, IndexFile
from ps_trainer.data.row_table import RowTable
from ps_trainer.data.rows import Row, reading_threads
from ps_trainer.files import noting_reads
from ps_trainer.processes import stop_request
from ps_trainer.storage.paths import is_url
from ps_trainer.terminal.progress import progress_bar

MOST_EXAMINED = 20_000  # rows. Decoding so many takes a minute or two
_SAMPLED_ROWS, _CHUNK_ROWS = 500, 500
_ANY_RATE = 16000
_LENGTH_SLACK = 0.1  # seconds by which a header may be off


@dataclass(frozen=True)
class LargeSet:
    rows: RowTable
    seconds: NDArray[np.float32]  # NaN where the row has a problem
    groups: NDArray[np.int32]  # see `Corpus`
    problems: dict[int, str]
    digest: str  # of the texts and lengths

    @classmethod
    def stored_in(cls, file: IndexFile) -> Self | None:
        if not (contents := file.load()):
            return None
        arrays, values = contents
        own = arrays.pop("seconds"), arrays.pop("groups"), dict(values.pop("problems")), values.pop("digest")
        return cls(RowTable.from_stored(arrays, values), *own)

    @classmethod
    def built_for(cls, file: IndexFile, read: Callable[[Callable[[], None]], RowTable]) -> "LargeSet":
        """`read` calls what it is given now and then. Processes that share the file build it once."""
        with file.one_at_a_time() as show_life:
            if stored := cls.stored_in(file):
                return stored
            began = time.time()
            with noting_reads() as sources:
                rows = read(show_life)
            built = _measured(rows, sources, show_life)
            file.save(built._contents(), sources, began)
            return cls.stored_in(file) or built

    def sample(self) -> list[Row]:
        """Evenly spread over the rows."""
        return list(self.rows[:: math.ceil(len(self.rows) / _SAMPLED_ROWS)])

    def corpus(self, framing: Framing, longest: float, sample: Corpus, first_use: FirstUse) -> Corpus:
        """The examined `sample` stands for the audio in the digest."""
        is_usable = self.seconds <= longest + _LENGTH_SLACK
        skipped = []
        for number, row in zip(np.flatnonzero(~is_usable).tolist(), self.rows.only(~is_usable), strict=True):
            reason = self.problems.get(number) or str(too_long(row.audio, longest))
            skipped.append(Skipped(str(row.manifest), row.line, reason))
        seconds = self.seconds[is_usable].astype(np.float64)
        samples = np.rint(seconds * framing.sample_rate).astype(np.int64)
        terms = f"{self.digest} {sample.digest}".encode() + is_usable.tobytes()
        return Corpus(
            rows=self.rows.only(is_usable),
            frames=1 + np.maximum(0, samples - framing.window) // framing.step,
            seconds=seconds,
            sounds=np.zeros(len(seconds), "S8"),
            skipped=skipped,
            without_audio=[],
            digest=hashlib.blake2b(terms, digest_size=8).hexdigest(),
            numbers=np.flatnonzero(is_usable),
            groups=self.groups[is_usable],
            first_use=first_use,
        )

    def _contents(self) -> Contents:
        arrays, values = self.rows.to_store()
        values |= {"problems": list(self.problems.items()), "digest": self.digest}
        return arrays | {"seconds": self.seconds, "groups": self.groups}, values


def _measured(rows: RowTable, sources: set[str], show_life: Callable[[], None]) -> LargeSet:
    """To the `sources` it adds what shows that audio has been replaced, or that a missing file has come."""
    seconds, groups = np.full(len(rows), np.nan, np.float32), np.zeros(len(rows), np.int32)
    problems, digest, number_of = dict[int, str](), hashlib.blake2b(digest_size=8), archives.group_numbering()
    with progress_bar("Lengths of the training set's clips", len(rows)) as advance:
        for number, (row, length) in enumerate(_with_lengths(rows)):
            file = archives.file_of(row.audio)
            if isinstance(length, str):
                problems[number] = length
                sources.update([file] if file else ())
            else:
                seconds[number] = length
                digest.update(row.text.encode() + b"\n")
                if not is_url(file):
                    sources.add(file.rpartition("/")[0])
            groups[number] = number_of(row.audio)
            if (number + 1) % _CHUNK_ROWS == 0:
                advance(_CHUNK_ROWS)
                show_life()
                stop_request.check()
        advance(len(rows) % _CHUNK_ROWS)
    digest.update(seconds.tobytes())
    built = LargeSet(rows, seconds, groups, problems, digest.hexdigest())
    sources.update(archives.file_of(row.audio) for row in built.sample() if row.audio)
    return built


def _with_lengths(rows: Sequence[Row]) -> Iterator[tuple[Row, float | str]]:
    """In order, with only a few chunks of rows in memory."""
    threads = reading_threads(rows)
    unread, under_way = iter(rows), deque[Future[list[Any]]]()
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(itertools.islice(unread, _CHUNK_ROWS)):
            under_way.append(pool.submit(_lengths, chunk))
            if len(under_way) > threads:
                yield from under_way.popleft().result()
        for each in under_way:
            yield from each.result()


def _lengths(rows: Iterable[Row]) -> list[tuple[Row, float | str]]:
    return [(row, row.problem or _seconds(row)) for row in rows]


def _seconds(row: Row) -> float | str:
    """As the manifest or the header states it. If neither does, the clip is decoded, which may give a problem."""
    part = row.part
    if part.end is not None or row.duration:
        return row.duration if part.end is None else (part.end - part.start) / part.speed
    with suppress(OSError, ValueError, UnusableAudio), archives.byte_ranges(row.audio) as (read, size):
        offset = part.byte_offset
        stated = headers.stated_seconds(lambda start, count: read(offset + start, count), size - offset)
        if stated and part.start < stated <= LONGEST_RECORDING_SECONDS:
            return (stated - part.start) / part.speed
    stop_request.check()
    try:
        return examine(row.audio, _ANY_RATE, part).samples / _ANY_RATE
    except UnusableAudio as error:
        return str(error)
