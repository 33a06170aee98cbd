"""Features on disk, so that a clip is decoded once.

An entry's name covers its audio file's size and times, so it is made again when they change, or if its checksum fails.
"""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable
from dataclasses import asdict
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
_LOUDEST = 1e12  # not far above this, features overflow

Domain = Literal["log-mel", "samples", "other"]  # what features are, as far as augmentation must know


class Measured(NamedTuple):
    samples: int
    digest: bytes = b""  # of the file's bytes, which no decoder changes, so that stored runs can hold it
    sound: bytes = b""  # a digest of the samples, which is the same for a copy in another container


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

    def measure(self, path: str, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS) -> Measured:
        """The clip's length and digest. Its features are stored, if there is room."""
        measured, _ = self._entry(path, part, longest, self._version(path))
        if measured.samples > longest * self.features.framing.sample_rate + 1:
            raise audio.too_long(path, longest)
        return measured

    def read(self, path: str, part: Part = WHOLE) -> Floats:
        version = self._in_buckets.get(archives.file_of(path)) or self._version(path)
        return self._entry(path, part, LONGEST_RECORDING_SECONDS, version)[1]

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

    def _entry(self, path: str, part: Part, longest: float, version: bytes) -> tuple[Measured, Floats]:
        """The `version` is taken first, so that a change during the reading is seen next time."""
        name = hashlib.blake2b(version + os.fsencode(path) + _label(part), digest_size=16).digest()
        key = int.from_bytes(name[:8])
        for stored in self._packs.get(key):
            if stored[: _CHECKSUM.size] == _checksum(name, stored[_CHECKSUM.size :]):
                frames = np.frombuffer(stored, "<f4", offset=_CHECKSUM.size + _HEADER.size)
                return Measured(*_HEADER.unpack_from(stored, _CHECKSUM.size)), frames.reshape(-1, self.features.width)
        measured, samples = _decoded(path, self.features.framing.sample_rate, part, longest)
        frames = self.features.compute(samples)
        if not np.isfinite(frames).all():
            raise _too_loud(path)
        content = _HEADER.pack(*measured) + frames.astype("<f4").tobytes()
        try:
            self._packs.put(key, _checksum(name, content) + content)
        except OSError as error:
            raise Failure(
                f"Cannot write the feature cache in {self._folder}: {error.strerror}. "
                "Make room there, or choose another --cache_dir."
            ) from None
        return measured, frames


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
