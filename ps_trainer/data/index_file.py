"""A file in the feature cache that holds arrays to map into memory, for as long as its sources stay as they were.

It is a line of JSON, the arrays, and a checksum. As with all of the cache, it may be deleted or damaged at any time.
"""

import fcntl
import hashlib
import json
import mmap
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer import __version__
from ps_trainer.data import archives
from ps_trainer.data.packs import INDEX, Room, make_private_folder
from ps_trainer.files import atomic_write
from ps_trainer.processes import stop_request
from ps_trainer.storage.paths import THREADS_FOR_A_BUCKET, ObjectPath, is_url, locate
from ps_trainer.terminal.progress import progress_bar

_FORMAT_VERSION = 1  # it must also change whenever a reader's rows do
_ALIGNMENT, _CHECKSUM_BYTES, _READ_BYTES = 8, 4, 1 << 22
_POLL_SECONDS, _STALLED_SECONDS = 0.25, 120.0

Contents = tuple[dict[str, NDArray[Any]], dict[str, Any]]  # arrays, and values of JSON's types


class IndexFile:
    def __init__(self, cache: Path, limit: int | None, terms: object) -> None:
        """The `terms` are all that the contents depend on, apart from the sources."""
        self._cache, self._limit = cache, limit
        self._path = cache / f"index-{_digest([_FORMAT_VERSION, __version__])}" / f"{_digest(terms)}{INDEX}"

    def load(self) -> Contents | None:
        with suppress(OSError, ValueError), self._path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            checksum, end = 0, len(mapped) - _CHECKSUM_BYTES
            for start in range(0, end, _READ_BYTES):  # not through the map, whose pages would all count as in use
                checksum = zlib.crc32(file.read(min(_READ_BYTES, end - start)), checksum)
            if file.read() != checksum.to_bytes(_CHECKSUM_BYTES):
                return None
            header = json.loads(line := mapped.readline())
            if _versions(header["sources"]) != header["versions"]:
                return None
            arrays, start = {}, len(line)
            for name, (dtype, count) in header["arrays"].items():
                arrays[name] = np.frombuffer(mapped, dtype, count, start := start + -start % _ALIGNMENT)
                start += arrays[name].nbytes
            with suppress(OSError):
                os.utime(self._path)  # so that it is the last to give way
            return arrays, header["values"]
        return None

    def save(self, contents: Contents, sources: Collection[str], read_since: float) -> None:
        """Unless there is no room, or a source has changed while it was read."""
        (arrays, values), names = contents, sorted(sources)
        shapes = {name: (array.dtype.str, len(array)) for name, array in arrays.items()}
        header = {"arrays": shapes, "values": values, "sources": names, "versions": _versions(names)}
        pieces: list[Any] = [json.dumps(header).encode() + b"\n"]
        for array in arrays.values():
            pieces += [bytes(-sum(map(len, pieces)) % _ALIGNMENT), array.view(np.uint8).data]
        if any(map(partial(_has_changed, read_since), names)):
            return
        with suppress(OSError):
            make_private_folder(self._path.parent)
            if Room(self._cache, self._limit).make(sum(map(len, pieces)) + _CHECKSUM_BYTES, quiet=True):
                with atomic_write(self._path, durable=False) as file:
                    checksum = 0
                    for piece in pieces:
                        file.write(piece)
                        checksum = zlib.crc32(piece, checksum)
                    file.write(checksum.to_bytes(_CHECKSUM_BYTES))

    @contextmanager
    def one_at_a_time(self) -> Iterator[Callable[[], None]]:
        """Waits while another process builds it, for as long as that one keeps calling what this yields."""
        lock = self._path.with_suffix(".lock")

        def show_life() -> None:
            with suppress(OSError):
                os.utime(lock)

        with ExitStack() as held:
            with suppress(OSError):  # where files cannot be locked, each process builds its own
                make_private_folder(lock.parent)
                _await_lock(held.enter_context(lock.open("ab")).fileno())
            yield show_life


def _await_lock(descriptor: int) -> None:
    touched_at, stalled_for = 0, 0.0
    with progress_bar("Seconds of waiting for another task to index the training set", None) as advance:
        began, shown = time.monotonic(), 0
        while stalled_for < _STALLED_SECONDS:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stop_request.check()
            time.sleep(_POLL_SECONDS)
            before, touched_at = touched_at, os.fstat(descriptor).st_mtime_ns
            stalled_for = stalled_for + _POLL_SECONDS if touched_at == before else 0.0
            advance(-shown + (shown := int(time.monotonic() - began)))
    return None


def _versions(sources: list[str]) -> str:
    if not any(map(is_url, sources)):
        return _digest(list(map(_version, sources)))
    with ThreadPoolExecutor(THREADS_FOR_A_BUCKET) as pool:
        return _digest(list(pool.map(_version, sources)))


def _version(source: str) -> object:
    """A folder's changes whenever a name in it does."""
    location = locate(source)
    try:
        return archives.version(location)
    except OSError:
        return _digest(sorted(location.names_below())) if isinstance(location, ObjectPath) else None


def _has_changed(since: float, source: str) -> bool:
    with suppress(OSError):
        return since <= os.stat(source).st_ctime <= time.time()  # noqa: PTH116
    return False


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()
