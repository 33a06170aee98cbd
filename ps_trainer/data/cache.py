"""Features on disk, one file a clip.

An entry is written whole or not at all, and any two writers produce the same bytes, so processes share the cache
with no locks. It records its audio file's size and times, and is made again when they change.
"""

import hashlib
import json
import os
import struct
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS
from ps_trainer.data import audio
from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.rows import WHOLE, Part, Row
from ps_trainer.errors import Failure
from ps_trainer.files import atomic_write
from ps_trainer.storage.paths import ObjectPath, is_url

FORMAT_VERSION = 1

_HEADER = struct.Struct("<qqqq8s")  # the audio's size, mtime and ctime; its samples; a digest of its bytes
_DIGESTED_OF_A_PART = 1 << 16  # bytes


class Measured(NamedTuple):
    samples: int
    digest: bytes = b""


class Features(NamedTuple):
    """How samples become frames of `width` numbers. The name must change whenever `compute` does."""

    name: str
    width: int
    framing: Framing
    compute: Callable[[Floats], Floats]
    finish: Callable[[Floats], Floats] = np.asarray  # what is left to do to the cached frames
    basis: Floats | None = None  # see `Frontend`


class FeatureCache:
    def __init__(self, root: Path, features: Features) -> None:
        self.features = features
        recipe = json.dumps([FORMAT_VERSION, features.name, features.width, asdict(features.framing)])
        self._folder = root / f"{features.name}-{_digest(recipe.encode()).hex()}"

    def measure(self, path: str, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS) -> Measured:
        """The clip's length and digest, after making sure that its features are stored."""
        measured = self._stored(path, part) or self._store(path, part, longest)[0]
        if measured.samples > longest * self.features.framing.sample_rate + 1:
            raise audio.too_long(path, longest)
        return measured

    def read(self, path: str, part: Part = WHOLE) -> Floats:
        if self._stored(path, part, trusted=is_url(path)):  # asking the bucket at each step would slow training
            try:
                frames = np.fromfile(self._entry(path, part), "<f4", offset=_HEADER.size)
                return frames.reshape(-1, self.features.width)
            except FileNotFoundError:
                pass  # the cache may be cleared at any time
        return self._store(path, part, LONGEST_RECORDING_SECONDS)[1]

    def finished(self, row: Row) -> Floats:
        return self.features.finish(self.read(row.audio, row.part))

    def _entry(self, path: str, part: Part) -> Path:
        name = hashlib.blake2b(os.fsencode(path) + _label(part), digest_size=16).hexdigest()
        return self._folder / f"{name[:2]}/{name[2:]}"

    def _stored(self, path: str, part: Part, *, trusted: bool = False) -> Measured | None:
        try:
            with self._entry(path, part).open("rb", buffering=0) as entry:
                *stamp, samples, digest = _HEADER.unpack(entry.read(_HEADER.size))
                size = os.fstat(entry.fileno()).st_size
        except (OSError, struct.error):
            return None
        whole = size == _HEADER.size + 4 * self.features.width * self.features.framing.frames(samples)
        return Measured(samples, digest) if whole and (trusted or stamp == _stamp(path)) else None

    def _store(self, path: str, part: Part, longest: float) -> tuple[Measured, Floats]:
        stamp = _stamp(path)  # taken first, so that a change during the reading is seen next time
        with audio.opened(path, part) as file:
            samples = audio.decode(file, path, self.features.framing.sample_rate, part, longest)
            # A recording of hours may hold thousands of parts, so its start stands for it.
            file.seek(part.byte_offset)
            digest = _digest(file.read(-1 if part == WHOLE else _DIGESTED_OF_A_PART) + _label(part))
        frames = self.features.compute(samples)
        if not np.isfinite(frames).all():
            raise audio.UnusableAudio(f"{path} holds samples far outside the range -1 to 1")
        measured = Measured(len(samples), digest)
        entry = self._entry(path, part)
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(entry, durable=False) as file:
                file.write(_HEADER.pack(*stamp, *measured) + frames.astype("<f4").tobytes())
        except FileNotFoundError:
            pass  # the cache is being cleared
        except OSError as error:
            raise Failure(
                f"Cannot write the feature cache in {self._folder}: {error.strerror}. "
                "Make room there, or choose another --cache_dir."
            ) from None
        return measured, frames


def _label(part: Part) -> bytes:
    return b"" if part == WHOLE else b"\0" + json.dumps(part).encode()


def _stamp(path: str) -> list[int]:
    try:
        if is_url(path):
            size, version = ObjectPath(path).stat()
            return [size, 0, int.from_bytes(_digest(version.encode()), signed=True)]
        status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        raise audio.unreadable(path, error) from None
    # Copying tools keep the modification time; nothing keeps the change time.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
