"""Decoding a long recording once for all its clips, where each would otherwise open it and seek."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO

from ps_trainer.data import archives, decoders
from ps_trainer.data.decoders import Block, UnusableAudio
from ps_trainer.data.rows import Part, Row
from ps_trainer.storage.paths import locate

_GAP = 10.0  # seconds between two clips, beyond which seeking costs less than decoding
_MOST_CLIPS = 128  # so that all the cores can share one recording
_this_thread = threading.local()


def is_a_part(row: Row) -> bool:
    return row.part.end is not None and not row.problem and archives.file_of(row.audio) == row.audio


def runs(rows: Sequence[Row], indices: Iterable[int]) -> Iterator[list[int]]:
    """Parts of one recording that follow each other closely."""
    run: list[int] = []
    recording, reached = ("", 0), 0.0
    for index in sorted(indices, key=lambda at: (rows[at].audio, rows[at].part.byte_offset, rows[at].part.start)):
        audio, part = rows[index].audio, rows[index].part
        if (audio, part.byte_offset) != recording or part.start > reached + _GAP or len(run) == _MOST_CLIPS:
            yield from [run] if run else ()
            run, recording, reached = [], (audio, part.byte_offset), 0.0
        run.append(index)
        reached = max(reached, part.end or 0)
    yield from [run] if run else ()


@contextmanager
def through(rows: Sequence[Row]) -> Iterator[None]:
    """Within it, this thread cuts the clips of one of `runs` from one pass, if it asks for them in their order."""
    is_a_run = rows[1:] and is_a_part(rows[0])
    with closing(
        _Pass(rows[0].audio if is_a_run else "", max(row.part.end or 0 for row in rows))
    ) as _this_thread.current:
        try:
            yield
        finally:
            _this_thread.current = None


def blocks(file: IO[bytes], path: str, part: Part, longest: float) -> Iterator[Block]:
    """As `decoders.blocks`, but from this thread's pass if that serves."""
    current: _Pass | None = getattr(_this_thread, "current", None)
    if current and current.path == path and part.end is not None and part.end - part.start <= longest:
        with suppress(UnusableAudio):  # damage elsewhere in the recording must not cost this clip
            return iter(current.covering(part))
        current.close()
    return decoders.blocks(file, path, part, longest)


class _Pass:
    def __init__(self, path: str, until: float) -> None:
        self.path, self._until, self._open = path, until, ExitStack()
        self._unread: Iterator[Block] | None = None
        self._held: deque[Block] = deque()

    def covering(self, part: Part) -> list[Block]:
        assert part.end is not None
        if self._unread is None:  # only now, since the clips before may have been in the cache
            rest = Part(part.start, self._until, byte_offset=part.byte_offset)
            file = self._open.enter_context(locate(self.path).open("rb", 1 << 16))
            self._unread = self._open.enter_context(closing(decoders.blocks(file, self.path, rest, self._until)))  # type: ignore[type-var]
        while (not self._held or _end(self._held[-1]) < part.end) and (block := next(self._unread, None)):
            self._held.append(block)
            while self._held and _end(self._held[0]) <= part.start:
                self._held.popleft()
        return list(self._held)

    def close(self) -> None:
        self._open.close()
        self._unread, self._held = None, deque()


def _end(block: Block) -> float:
    start, rate, samples = block
    return start + len(samples.T) / rate
