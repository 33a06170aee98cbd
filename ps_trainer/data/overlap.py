"""Clips that are parts of one recording and share a stretch of it, under whatever names the recording goes."""

import bisect
import hashlib
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache

from ps_trainer.data.row_table import may_have_parts
from ps_trainer.data.rows import WHOLE, Part, Row
from ps_trainer.storage.paths import is_url

_PADDING_SECONDS = 0.1  # neighbouring segments often reach this far into each other's pause
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 12


class _Intervals:
    def __init__(self, parts: list[Part]) -> None:
        parts = sorted(parts, key=lambda part: part.start)
        self._starts = [part.start for part in parts]
        self._latest_ends = list(itertools.accumulate(map(_end, parts), max))

    def overlap(self, part: Part) -> bool:
        margin = _margin(part)
        earlier = bisect.bisect_left(self._starts, _end(part) - margin)
        return earlier > 0 and self._latest_ends[earlier - 1] > part.start + margin


def overlapping(rows: Sequence[Row], others: Sequence[Row]) -> list[int]:
    """Whole files are compared only with parts, since their digests already tell them from each other."""
    if not (may_have_parts(rows) or may_have_parts(others)):
        return []
    size_of = cache(_size)
    sizes = {size_of(row.audio) for row in itertools.chain(rows, others) if row.part != WHOLE}
    sizes &= {size_of(row.audio) for row in rows} & {size_of(row.audio) for row in others}
    identity = cache(_identity)
    parts: defaultdict[Hashable, defaultdict[int | None, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for row in others:
        if size_of(row.audio) in sizes:
            parts[identity(row.audio), row.part.byte_offset][row.part.channel].append(row.part)
    held = {key: {channel: _Intervals(each) for channel, each in own.items()} for key, own in parts.items()}
    return [
        index
        for index, row in enumerate(rows)
        if size_of(row.audio) in sizes
        and any(
            (None in (channel, row.part.channel) or channel == row.part.channel) and intervals.overlap(row.part)
            for channel, intervals in held.get((identity(row.audio), row.part.byte_offset), {}).items()
        )
    ]


def stretches(rows: Sequence[Row]) -> list[int]:
    """A number for each row, which is the same for clips that overlap, directly or through others."""
    identity, numbers = cache(_identity), list(range(len(rows)))
    recordings = defaultdict(list)
    for index in (index for index, row in enumerate(rows) if row.part != WHOLE):
        recordings[identity(rows[index].audio), rows[index].part.byte_offset].append(index)
    sizes = {_size(rows[own[0]].audio) for own in recordings.values()}
    for index, row in enumerate(rows if sizes else ()):
        if row.part == WHOLE and _size(row.audio) in sizes:
            recordings[identity(row.audio), 0].append(index)
    for own in recordings.values():
        is_mixed = any(rows[index].part.channel is None for index in own)
        latest: dict[int | None, tuple[float, int]] = {}  # by channel: where its stretch ends, and that one's number
        for index in sorted(own, key=lambda index: rows[index].part.start):
            part = rows[index].part
            reached, number = latest.get(channel := None if is_mixed else part.channel, (0.0, index))
            numbers[index] = number if part.start + _margin(part) < reached else index
            latest[channel] = max(reached, _end(part)), numbers[index]
    return numbers


def _margin(part: Part) -> float:
    return min(_PADDING_SECONDS, (_end(part) - part.start) / 4)


def _end(part: Part) -> float:
    return math.inf if part.end is None else part.end


def _size(path: str) -> int:
    with suppress(OSError):
        return 0 if is_url(path) else os.path.getsize(path)  # noqa: PTH202
    return 0


def _identity(path: str) -> Hashable:
    """Evenly spread samples of its bytes stand for a recording of hours. An object's name stands for it."""
    if size := _size(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            starts = range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES))
            return size, hashlib.blake2b(b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, at) for at in starts)).digest()
    return path
