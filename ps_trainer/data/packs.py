"""The feature cache's files: a few large ones, within a limit, that any number of processes share without locks.

A process appends only to a pack of its own, and lists each entry in a file of keys beside it, which the others follow.
Anything may be deleted at any time, and nothing is trusted: whoever reads an entry checks it.
"""

import math
import os
import re
import secrets
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer.config import sizes
from ps_trainer.files import names_in
from ps_trainer.processes import COMMAND_STARTED
from ps_trainer.terminal import console

_PACK, _KEYS, INDEX = ".features", ".keys", ".index"
_OUR_FOLDER, _OUR_FILE = re.compile(r".+-[0-9a-f]{16}"), re.compile(r"[0-9a-f]{16}\.(features|keys|index)")
_LISTED = np.dtype([("key", "<u8"), ("start", "<u4"), ("size", "<u4")])
_LARGEST_PACK, _LEAST_PACKS = 2**30, 16  # a pack is evicted whole
_SMALLEST_STEP, _LARGEST_STEP, _LEAST_STEPS = 2**16, 2**24, 256  # in which room is reserved
_SHARE_OF_DISK = 0.5  # of the space that the cache has, or could take
_SHARE_OF_TIME = 0.1  # that may go to following the other writers
_SECONDS_TO_REMEMBER = 60.0  # that a pack was marked as in use, or that the cache is full
_say_once = cache(console.say)


class _Places:
    """A map from keys to places, in 20 bytes an entry. Its sorted runs are merged as they come to be of one size."""

    def __init__(self) -> None:
        self._runs: list[tuple[NDArray[np.uint64], NDArray[np.uint32]]] = []

    def add(self, pack: int, listed: NDArray[Any]) -> None:
        keys = listed["key"]
        places = np.stack([np.full(len(listed), pack, np.uint32), listed["start"], listed["size"]], 1)
        while self._runs and len(self._runs[-1][0]) <= 2 * len(keys):
            earlier_keys, earlier_places = self._runs.pop()
            keys, places = np.concatenate([earlier_keys, keys]), np.concatenate([earlier_places, places])
        order = np.argsort(keys, kind="stable")
        self._runs.append((keys[order], places[order]))

    def of(self, key: int) -> list[list[int]]:
        found, wanted = [], np.uint64(key)
        for keys, places in self._runs:
            found += places[keys.searchsorted(wanted) : keys.searchsorted(wanted, "right")].tolist()
        return found


class Packs:
    def __init__(self, folder: Path, limit: int | None) -> None:
        """The `limit` is for this folder and its like beside it, together."""
        self._folder, self._room, self._lock = folder, Room(folder.parent, limit), threading.Lock()
        self._places, self._names, self._next_look = _Places(), list[str](), 0.0
        self._followed: dict[str, tuple[int, int]] = {}  # each pack's number, and the bytes of its keys that were read
        self._marked_at: dict[int, float] = {}
        self._own: str | None = None
        self._used = self._reserved = 0  # of that one

    def get(self, key: int) -> Iterator[memoryview]:
        """What may be stored under the key, until the caller has found an entry that is whole."""
        with self._lock:
            known = self._places.of(key)
        yield from self._read(known)
        with self._lock:
            if (began := time.monotonic()) >= self._next_look:
                for name in names_in(self._folder):
                    if name.endswith(_KEYS):
                        self._follow(name.removesuffix(_KEYS))
                self._next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME
            new = [place for place in self._places.of(key) if place not in known]
        yield from self._read(new)

    @property
    def is_full(self) -> bool:
        return self._room.is_known_to_be_full

    def put(self, key: int, content: bytes) -> bool:
        """Returns whether there was room."""
        with self._lock:
            try:
                if self._reserve(len(content)):
                    self._append(key, content)
                    return True
            except FileNotFoundError:  # the pack was evicted, or the cache is being cleared
                self._own = None
        return False

    def _read(self, places: list[list[int]]) -> Iterator[memoryview]:
        for pack, start, size in places:
            path = f"{self._folder}/{self._names[pack]}{_PACK}"
            try:
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    content = np.empty(min(size, os.fstat(file.fileno()).st_size), np.uint8).data
                    file.seek(start)
                    content = content[: file.readinto(content)]
            except OSError:
                continue
            if (now := time.monotonic()) > self._marked_at.get(pack, -math.inf) + _SECONDS_TO_REMEMBER:
                self._marked_at[pack] = now
                with suppress(OSError):
                    os.utime(path)
            yield content

    def _follow(self, name: str) -> None:
        pack, done = self._followed.get(name, (len(self._names), 0))
        with suppress(OSError), (self._folder / f"{name}{_KEYS}").open("rb") as file:
            file.seek(done)
            content = file.read()
            if len(listed := np.frombuffer(content, _LISTED, len(content) // _LISTED.itemsize)):
                if name not in self._followed:
                    self._names.append(name)
                self._followed[name] = pack, done + listed.nbytes
                self._places.add(pack, listed)

    def _append(self, key: int, content: bytes) -> None:
        assert self._own
        start, self._used = self._used, self._used + len(content)
        with (self._folder / f"{self._own}{_PACK}").open("r+b") as file:
            file.seek(start)
            file.write(content)
        with (self._folder / f"{self._own}{_KEYS}").open("ab") as file:
            file.write(np.array((key, start, len(content)), _LISTED).tobytes())
        self._follow(self._own)

    def _reserve(self, size: int) -> bool:
        """Of two writers that want the last room, at least one sees the other's claim, because each claims first."""
        if self._own and self._used + size <= self._reserved:
            return True
        if self._room.is_known_to_be_full:
            return False
        make_private_folder(self._folder)
        limit = self._room.limit()
        if not self._own or self._used + size > min(_LARGEST_PACK, limit // _LEAST_PACKS):
            self._own, self._used, self._reserved = secrets.token_hex(8), 0, 0
        step = min(max(_SMALLEST_STEP, self._reserved), _LARGEST_STEP, limit // _LEAST_STEPS)
        path, wanted = self._folder / f"{self._own}{_PACK}", max(self._used + size, self._reserved + step)
        if wanted > limit // 2 or not self._room.make(wanted - self._reserved + step):
            return False
        with path.open("r+b" if self._reserved else "wb") as file:
            file.truncate(wanted)
            if not self._room.make(step):  # which is for the keys
                file.truncate(self._reserved)
                return False
        self._reserved = wanted
        return True


def make_private_folder(folder: Path) -> None:
    """Features can be turned back into speech, so they are their owner's, or a group's where it shares the root."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(0o770 if folder.parent.stat().st_mode & stat.S_ISGID else 0o700, exist_ok=True)


class Room:
    """Only packs that this command has not used give way. Each epoch needs all the clips, so any share is as good."""

    def __init__(self, root: Path, limit: int | None) -> None:
        self._root, self._limit, self._full_until = root, limit, 0.0
        if limit is not None:
            self._evict(limit, unused_since=math.inf)

    @property
    def is_known_to_be_full(self) -> bool:
        return self._limit == 0 or time.monotonic() < self._full_until

    def limit(self) -> int:
        if self._limit is not None:
            return self._limit
        used = sum(status.st_size for status in self._files().values())
        return int(_SHARE_OF_DISK * (shutil.disk_usage(self._root).free + used))

    def make(self, size: int, *, quiet: bool = False) -> bool:
        if self._evict((limit := self.limit()) - size, unused_since=COMMAND_STARTED):
            return True
        if quiet:
            return False
        self._full_until = time.monotonic() + _SECONDS_TO_REMEMBER
        bound = "half of its disk's free space" if self._limit is None else f"its limit of {sizes.written(limit)}"
        _say_once(
            f"The feature cache in {self._root} has reached {bound}, so further clips are decoded each time. "
            "If that slows training, raise --cache_limit or move --cache_dir."
        )
        return False

    def _evict(self, most: int, unused_since: float) -> bool:
        """The least recently used first. Returns whether the rest is small enough."""
        files = self._files()
        total = sum(status.st_size for status in files.values())
        for pack in sorted((path for path in files if path.suffix != _KEYS), key=lambda path: files[path].st_mtime):
            if total <= most or files[pack].st_mtime >= unused_since:
                break
            for path in files.keys() & {pack.with_suffix(_KEYS), pack}:
                with suppress(OSError):
                    path.unlink(missing_ok=True)
                    total -= files[path].st_size
        return total <= most

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for folder in filter(_OUR_FOLDER.fullmatch, names_in(self._root)):
            with suppress(PermissionError):  # another user's
                for name in filter(_OUR_FILE.fullmatch, names_in(self._root / folder)):
                    with suppress(FileNotFoundError):
                        files[self._root / folder / name] = (self._root / folder / name).stat()
        return files
