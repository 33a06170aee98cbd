"""Features on disk, one file a clip.

An entry is written whole or not at all, and any two writers produce the same bytes, so processes share the cache
with no locks. It records its audio file's size and times, and is made again when they change or its own
checksum does not match.
"""

import hashlib
import json
import os
import stat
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
from ps_trainer.data.rows import WHOLE, Part, Row
from ps_trainer.errors import Failure
from ps_trainer.files import atomic_write
from ps_trainer.storage.paths import is_url, locate

FORMAT_VERSION = 2  # it must also change whenever decoding does

_CHECKSUM = struct.Struct("<I")  # of the entry's name and all that follows
_HEADER = struct.Struct("<qqqq8s8s")  # the audio's size, mtime and ctime, and its `Measured`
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
    def __init__(self, root: Path, features: Features) -> None:
        self.features = features
        recipe = json.dumps([FORMAT_VERSION, features.name, features.width, asdict(features.framing)])
        self._folder = root / f"{features.name}-{_digest(recipe.encode()).hex()}"

    def measure(self, path: str, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS) -> Measured:
        """The clip's length and digest, after making sure that its features are stored."""
        measured, _ = self._stored(path, part) or self._store(path, part, longest)
        if measured.samples > longest * self.features.framing.sample_rate + 1:
            raise audio.too_long(path, longest)
        return measured

    def read(self, path: str, part: Part = WHOLE) -> Floats:
        stored = self._stored(path, part, trusted=is_url(path))  # asking the bucket at each step would slow training
        return (stored or self._store(path, part, LONGEST_RECORDING_SECONDS))[1]

    def normalised(self, row: Row) -> Floats:
        return self.features.normalise(self.read(row.audio, row.part))

    def _entry(self, path: str, part: Part) -> Path:
        name = hashlib.blake2b(os.fsencode(path) + _label(part), digest_size=16).hexdigest()
        return self._folder / f"{name[:2]}/{name[2:]}"

    def _stored(self, path: str, part: Part, *, trusted: bool = False) -> tuple[Measured, Floats] | None:
        entry = self._entry(path, part)
        try:
            content = np.fromfile(entry, np.uint8).data
            (checksum,) = _CHECKSUM.unpack_from(content)
            *version, samples, digest, sound = _HEADER.unpack_from(content, _CHECKSUM.size)
        except (OSError, struct.error):
            return None
        if checksum != _checksum(entry, content[_CHECKSUM.size :]) or not (trusted or version == _file_version(path)):
            return None
        frames = np.frombuffer(content, "<f4", offset=_CHECKSUM.size + _HEADER.size)
        return Measured(samples, digest, sound), frames.reshape(-1, self.features.width)

    def _store(self, path: str, part: Part, longest: float) -> tuple[Measured, Floats]:
        version = _file_version(path)  # taken first, so that a change during the reading is seen next time
        measured, samples = _decoded(path, self.features.framing.sample_rate, part, longest)
        frames = self.features.compute(samples)
        if not np.isfinite(frames).all():
            raise _too_loud(path)
        entry, content = self._entry(path, part), _HEADER.pack(*version, *measured) + frames.astype("<f4").tobytes()
        try:
            if not entry.parent.is_dir():
                self._make_folder()
                entry.parent.mkdir(exist_ok=True)
            with atomic_write(entry, durable=False) as file:
                file.write(_CHECKSUM.pack(_checksum(entry, content)) + content)
        except FileNotFoundError:
            pass  # the cache is being cleared
        except OSError as error:
            raise Failure(
                f"Cannot write the feature cache in {self._folder}: {error.strerror}. "
                "Make room there, or choose another --cache_dir."
            ) from None
        return measured, frames

    def _make_folder(self) -> None:
        """Features can be turned back into speech, so they are their owner's, or a group's where it shares the root."""
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        self._folder.mkdir(0o770 if self._folder.parent.stat().st_mode & stat.S_ISGID else 0o700, exist_ok=True)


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


def _checksum(entry: Path, content: bytes | memoryview) -> int:
    return zlib.crc32(content, zlib.crc32(entry.name.encode()))


def _label(part: Part) -> bytes:
    return b"" if part == WHOLE else b"\0" + json.dumps(part).encode()


def _file_version(path: str) -> list[int]:
    try:
        size, *marks = archives.version(locate(archives.file_of(path)))
    except OSError as error:
        raise audio.unreadable(path, error) from None
    return [size, 0, int.from_bytes(_digest(marks[0].encode()), signed=True)] if is_url(path) else [size, *marks]


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
