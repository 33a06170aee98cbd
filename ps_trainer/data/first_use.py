"""Computing a training clip's features when a batch first needs it, and checking it if that is still to do."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data import archives
from ps_trainer.data.audio import UnreadableAudio, UnusableAudio
from ps_trainer.data.cache import FeatureCache, measure_row
from ps_trainer.data.row_table import RowTable
from ps_trainer.data.rows import Row, reading_threads
from ps_trainer.errors import Failure

HELD_OUT = "it is in the dev or test set too"
_MOST_UNREADABLE_IN_A_ROW = 100  # more are the fault of a disk or a mount, and not of the rows


class FirstUse:
    """Clips go by their numbers among all the `rows`. Without an `objection`, they have been examined already."""

    def __init__(
        self,
        rows: Sequence[Row],
        cache: FeatureCache,
        longest: float,
        objection: Callable[[Row, int], str | None] | None,
    ) -> None:
        self.rows, self._cache, self._longest, self._objection = rows, cache, longest, objection
        self.checks = objection is not None
        self.left_out: dict[int, str] = {}  # each with the reason, in the order in which they were found
        self._held_out = frozenset[int]()
        self._is_cached, self._sounds = np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.int64)
        self._decoders = ThreadPoolExecutor(reading_threads(rows))
        self._filler, self._filled = ThreadPoolExecutor(1), set[object]()
        self._for_a_batch, self._unreadable_in_a_row = threading.Lock(), 0

    def hold_out(self, sounds: NDArray[np.int64]) -> None:
        """Those of the dev and test clips."""
        self._held_out = frozenset(sounds.tolist())

    def usable(self, numbers: list[int]) -> list[bool]:
        """When it returns, the cache has those that are usable, even if it has no room for them."""
        self._cache.release()
        new = [number for number in numbers if not self._is_cached[number] and number not in self.left_out]
        with self._for_a_batch:
            problems = list(self._decoders.map(self._problem, new))
        for number, problem in zip(new, problems, strict=True):
            self._unreadable_in_a_row = self._unreadable_in_a_row + 1 if isinstance(problem, UnreadableAudio) else 0
            if self._unreadable_in_a_row > _MOST_UNREADABLE_IN_A_ROW:
                raise Failure(
                    f"{_MOST_UNREADABLE_IN_A_ROW} training clips in a row cannot be read. The last gave: {problem}. "
                    "Check that the corpus is still there, and run the same command again to resume."
                )
            if problem:
                self.left_out[number] = str(problem)
            self._fill_group_of(number)
        for number in numbers if self.checks else ():
            if number not in self.left_out and int(self._sounds[number]) in self._held_out:
                self.left_out[number] = HELD_OUT
        return [number not in self.left_out for number in numbers]

    def _problem(self, number: int) -> UnusableAudio | str | None:
        row = self.rows[number]
        try:
            cut, measured = measure_row(row, partial(self._cache.measure, hold=True), self._longest)
        except UnusableAudio as error:
            if not self.checks:
                raise
            return error
        if cut is not row and isinstance(self.rows, RowTable):
            self.rows.amended[number] = cut
        self._sounds[number] = int.from_bytes(measured.sound, "little", signed=True)
        self._is_cached[number] = not self._cache.is_full
        return self._objection(cut, self._cache.features.framing.frames(measured.samples)) if self._objection else None

    def _fill_group_of(self, number: int) -> None:
        """A Parquet clip costs the reading of its whole row group, so the others in it are cached in the background."""
        if (group := archives.read_together(self.rows[number].audio)) and group not in self._filled:
            self._filled.add(group)
            for way in (range(number + 1, len(self.rows)), range(number - 1, -1, -1)):
                self._filler.submit(self._fill, group, way)

    def _fill(self, group: object, numbers: range) -> None:
        """A clip that fails is met again when a batch needs it."""
        for number in numbers:
            with self._for_a_batch:  # which goes first
                pass
            if self._cache.is_full or archives.read_together((row := self.rows[number]).audio) != group:
                return
            try:
                self._cache.measure(row.audio, row.part, self._longest)
            except UnusableAudio:
                continue
