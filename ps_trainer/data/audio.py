"""Audio files as mono float samples at one rate, and their division into frames."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import soxr

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, ModelSettings
from ps_trainer.data.decoders import Floats as Floats
from ps_trainer.data.decoders import Recording, open_recording
from ps_trainer.data.decoders import UnusableAudio as UnusableAudio
from ps_trainer.data.rows import WHOLE, Part
from ps_trainer.report import console
from ps_trainer.storage.paths import ObjectPath, locate

_OVERRUN_SECONDS = 0.5  # as in Kaldi, a part may end this far past its recording
_RATES = range(1000, 768_001)


@dataclass(frozen=True)
class Framing:
    """Frame sizes in samples, rounded once for training, export and inference."""

    sample_rate: int
    window: int
    step: int

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        rate = settings.audio_sample_rate
        return cls(rate, round(rate * settings.feature_win_len / 1000), round(rate * settings.feature_win_step / 1000))

    def frames(self, samples: int) -> int:
        """A clip shorter than one window is padded to it."""
        return 1 + max(0, samples - self.window) // self.step


def load_audio(path: str, sample_rate: int, part: Part = WHOLE, longest: float = LONGEST_RECORDING_SECONDS) -> Floats:
    with opened(path, part) as file:
        return decode(file, path, sample_rate, part, longest)


def audio_blocks(path: str, sample_rate: int, longest: float) -> Iterator[Floats]:
    with opened(path, WHOLE) as file:
        yield from _decoded_blocks(file, path, sample_rate, WHOLE, longest)


@contextmanager
def opened(path: str, part: Part) -> Iterator[IO[bytes]]:
    try:
        location = locate(path)
        if isinstance(location, ObjectPath) and part == WHOLE:
            yield io.BytesIO(location.read_bytes())  # in one request
        elif isinstance(location, ObjectPath) or location.is_file() or not location.exists():
            with location.open("rb") as file:
                yield file
        else:
            raise UnusableAudio(f"{path} is a folder, a pipe or a device, and not a file")
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str, error: OSError) -> UnusableAudio:
    return UnusableAudio(f"cannot read {path}: {error.strerror}")


def too_long(path: str, longest: float) -> UnusableAudio:
    fix = "split it" if longest >= LONGEST_RECORDING_SECONDS else "split it, or raise --max_duration"
    return UnusableAudio(f"{path} is longer than {console.duration(longest)}; {fix}")


def decode(file: IO[bytes], path: str, sample_rate: int, part: Part, longest: float) -> Floats:
    return np.concatenate(list(_decoded_blocks(file, path, sample_rate, part, longest)))


def _decoded_blocks(file: IO[bytes], path: str, sample_rate: int, part: Part, longest: float) -> Iterator[Floats]:
    """The format is recognised from the content, whatever the file is called."""
    is_empty = True
    with open_recording(file, path, part.byte_offset) as recording:
        if recording.rate not in _RATES:
            raise UnusableAudio(f"{path} has a damaged header: its rate is {recording.rate} Hz")
        blocks, rate = _mono_blocks(recording, path, part, longest), recording.rate * part.speed
        for block in blocks if rate == sample_rate else _resampled(blocks, rate, sample_rate):
            is_empty &= not len(block)
            yield block
    if is_empty:
        raise UnusableAudio(f"{path} holds no audio" + (f" from {part.start:g} s on" if part.start else ""))


def _mono_blocks(recording: Recording, path: str, part: Part, longest: float) -> Iterator[Floats]:
    rate, count = recording.rate, 0
    first = round(part.start * rate)
    wanted = None if part.end is None else round(part.end * rate) - first
    if min(recording.declared_frames - first, np.inf if wanted is None else wanted) > longest * rate:
        raise too_long(path, longest)
    for block in recording.blocks(first, wanted):
        if (count := count + len(block)) > longest * rate:
            raise too_long(path, longest)
        if (part.channel or 0) >= block.shape[1]:
            raise UnusableAudio(f"{path} has no channel {part.channel}; they count from 0")
        if not np.isfinite(block).all():
            raise UnusableAudio(f"{path} holds samples that are not numbers")
        yield block.mean(axis=1) if part.channel is None and block.shape[1] > 1 else block[:, part.channel or 0].copy()
    if wanted is not None and wanted - count >= _OVERRUN_SECONDS * rate:
        raise UnusableAudio(f"{path} ends before the clip does, which is at {part.end:g} s")


def _resampled(blocks: Iterator[Floats], rate: float, new_rate: int) -> Iterator[Floats]:
    stream = soxr.ResampleStream(rate, new_rate, 1)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)
