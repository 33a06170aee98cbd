"""Features on disk, so that a clip is decoded once.

An entry's name covers its audio file's size and times, so it is made again when they change, or if its checksum fails.
"""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS
from ps_trainer.data import archives, audio
from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.packs import Packs
from ps_trainer.data.rows import WHOLE, Part, Row
from ps_trainer.errors import Failure
from ps_trainer.storage.paths import is_url, locate

FORMAT_VERSION = 3  # it must also change whenever decoding does

_CHECKSUM = struct.Struct("<I")  # of the entry's name and all that follows
_HEADER = struct.Struct("<q8s8s")  # its `Measured`
_DIGESTED_OF_A_PART = 1 << 16  # bytes
_DURATION_SLACK = 0.06  # seconds by which a stated duration is off through rounding, or a codec's padding
_LOUDEST = 1e12  # not far above this, features overflow

Domain = Literal["log-mel", "samples", "other"]  # what features are, as far as augmentation must know


class Measured(NamedTuple):
    samples: int
    digest: bytes = b""  # of the file's bytes, which no decoder changes, so that stored runs can hold it
    sound: bytes = b""  # a digest of the samples, which is the same for a copy in another container


Measure = Callable[[str, Part, float], Measured]  # of a clip that may last this many seconds at most


class Features(NamedTuple):
    """How samples become frames of `width` numbers. The name must change whenever `compute` does."""

    name: str
    width: int
    framing: Framing
    compute: Callable[[Floats], Floats]
    normalise: Callable[[Floats], Floats] = np.asarray  # what is left to do to the cached frames
    basis: Floats | None = None  # see `Frontend`
    domain: Domain = "other"


class FeatureCache:
    def __init__(self, root: Path, features: Features, limit: int | None = None) -> None:
        self.features = features
        recipe = json.dumps([FORMAT_VERSION, features.name, features.width, asdict(features.framing)])
        self._folder = root / f"{features.name}-{_digest(recipe.encode()).hex()}"
        self._packs = Packs(self._folder, limit)
        self._in_buckets: dict[str, bytes] = {}  # each object's version. Asking at each step would slow training
        self._held: dict[bytes, tuple[Measured, Floats]] = {}  # entries for which there was no room

    @property
    def is_full(self) -> bool:
        return self._packs.is_full

    def measure(
        self, path: str, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS, *, hold: bool = False
    ) -> Measured:
        """The clip's length and digest. Its features are stored if there is room, or else on `hold` until `release`."""
        name = self._name(path, part, is_recent=hold)
        return self._within(longest, path, (self._stored(name) or self._made(name, path, part, longest, hold))[0])

    def measure_only(self, path: str, part: Part, longest: float) -> Measured:
        """It makes no features, and stores only the result."""
        name = self._name(path, part, is_recent=False)
        if stored := self._stored(name) or self._stored(name[::-1]):
            return self._within(longest, path, stored[0])
        measured = examine(path, self.features.framing.sample_rate, part, longest)
        self._store(name[::-1], _HEADER.pack(*measured))
        return measured

    def release(self) -> None:
        self._held = {}

    def read(self, path: str, part: Part = WHOLE) -> Floats:
        name = self._name(path, part, is_recent=True)
        return (self._stored(name) or self._made(name, path, part, LONGEST_RECORDING_SECONDS, False))[1]

    def normalised(self, row: Row) -> Floats:
        return self.features.normalise(self.read(row.audio, row.part))

    def _version(self, path: str) -> bytes:
        try:
            version = _digest(json.dumps(archives.version(locate(file := archives.file_of(path)))).encode())
        except OSError as error:
            raise audio.unreadable(path, error) from None
        if is_url(file):
            self._in_buckets[file] = version
        return version

    def _name(self, path: str, part: Part, *, is_recent: bool) -> bytes:
        """It is taken before the clip is read, so that a change meanwhile is seen next time."""
        version = (is_recent and self._in_buckets.get(archives.file_of(path))) or self._version(path)
        return hashlib.blake2b(version + os.fsencode(path) + _label(part), digest_size=16).digest()

    def _within(self, longest: float, path: str, measured: Measured) -> Measured:
        if measured.samples > longest * self.features.framing.sample_rate + 1:
            raise audio.too_long(path, longest)
        return measured

    def _stored(self, name: bytes) -> tuple[Measured, Floats] | None:
        if held := self._held.get(name):
            return held
        for stored in self._packs.get(int.from_bytes(name[:8])):
            if stored[: _CHECKSUM.size] == _checksum(name, stored[_CHECKSUM.size :]):
                frames = np.frombuffer(stored, "<f4", offset=_CHECKSUM.size + _HEADER.size)
                return Measured(*_HEADER.unpack_from(stored, _CHECKSUM.size)), frames.reshape(-1, self.features.width)
        return None

    def _made(self, name: bytes, path: str, part: Part, longest: float, hold: bool) -> tuple[Measured, Floats]:
        measured, samples = _decoded(path, self.features.framing.sample_rate, part, longest)
        frames = self.features.compute(samples)
        if not np.isfinite(frames).all():
            raise _too_loud(path)
        if not self._store(name, _HEADER.pack(*measured) + frames.astype("<f4").tobytes()) and hold:
            self._held[name] = measured, frames
        return measured, frames

    def _store(self, name: bytes, content: bytes) -> bool:
        try:
            return self._packs.put(int.from_bytes(name[:8]), _checksum(name, content) + content)
        except OSError as error:
            raise Failure(
                f"Cannot write the feature cache in {self._folder}: {error.strerror}. "
                "Make room there, or choose another --cache_dir."
            ) from None


def measure_row(row: Row, measure: Measure, longest: float) -> tuple[Row, Measured]:
    """Measures a row's clip. If the file is longer than the row's stated duration, the clip ends there."""
    if 0 < row.duration <= longest and row.part.end != row.duration:
        with suppress(audio.UnusableAudio):
            return row, measure(row.audio, row.part, min(longest, row.duration + _DURATION_SLACK))
        row = replace(row, part=Part(end=row.duration))
    return row, measure(row.audio, row.part, longest)


def examine(path: str, sample_rate: int, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS) -> Measured:
    """What `FeatureCache.measure` gives, with no features made or stored."""
    return _decoded(path, sample_rate, part, longest)[0]


def _decoded(path: str, sample_rate: int, part: Part, longest: float) -> tuple[Measured, Floats]:
    with audio.opened(path, part) as file:
        samples = audio.decode(file, path, sample_rate, part, longest)
        # A recording of hours may hold thousands of parts, so its start stands for it.
        file.seek(part.byte_offset)
        digest = _digest(file.read(-1 if part == WHOLE else _DIGESTED_OF_A_PART) + _label(part))
    if np.abs(samples).max(initial=0) > _LOUDEST:
        raise _too_loud(path)
    return Measured(len(samples), digest, _digest(samples.tobytes())), samples


def _too_loud(path: str) -> audio.UnusableAudio:
    return audio.UnusableAudio(f"{path} holds samples far outside the range -1 to 1")


def _checksum(name: bytes, content: bytes | memoryview) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(content, zlib.crc32(name)))


def _label(part: Part) -> bytes:
    return b"" if part == WHOLE else b"\0" + json.dumps(part).encode()


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
