"""Audio files as mono float samples at one rate, and their division into frames."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import soxr

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, ModelSettings
from ps_trainer.data import archives, one_pass
from ps_trainer.data.channels import mixed_down
from ps_trainer.data.decoders import Floats as Floats
from ps_trainer.data.decoders import UnusableAudio as UnusableAudio
from ps_trainer.data.decoders import too_long as too_long
from ps_trainer.data.rows import WHOLE, Part
from ps_trainer.storage.paths import ObjectPath, locate

_OVERRUN_SECONDS = 0.5  # as in Kaldi, a part may end this far past its recording
_READ_AT_ONCE_BYTES = 1 << 22
_RATES = range(1000, 768_001)
_STEP = 2.0**-15  # of 16-bit audio


class SilentAudio(UnusableAudio):
    """A silent file can be transcribed, but a corpus skips it."""

    SAYS = " is silent"


class UnreadableAudio(UnusableAudio):
    """The fault may be the disk's and not the file's."""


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
        return np.concatenate(list(_resampled(_mono_blocks(file, path, part, longest), part.speed, sample_rate)))


def audio_blocks(path: str, sample_rate: int, longest: float, part: Part = WHOLE) -> Iterator[Floats]:
    """A recording as blocks of samples. A block of digital silence or dither is replaced by zeros."""
    with opened(path, part) as file:
        blocks = _mono_blocks(file, path, part, longest)
        yield from _resampled(((rate, each * (not is_silent(each, rate))) for rate, each in blocks), 1.0, sample_rate)


def resampled(samples: Floats, rate: int, new_rate: int) -> Floats:
    return np.concatenate(list(_resampled([(rate, samples)], 1.0, new_rate)))


@contextmanager
def opened(path: str, part: Part) -> Iterator[IO[bytes]]:
    try:
        location = locate(path)
        if archives.file_of(path) != path:
            yield io.BytesIO(archives.read_clip(path))
        elif isinstance(location, ObjectPath) and part == WHOLE:
            yield io.BytesIO(location.read_bytes())  # in one request
        elif isinstance(location, ObjectPath) or location.is_file() or not location.exists():
            with location.open("rb", 1 << 16) as file:
                is_small = part == WHOLE and os.fstat(file.fileno()).st_size < _READ_AT_ONCE_BYTES
                yield io.BytesIO(file.read()) if is_small else file
        else:
            raise UnusableAudio(f"{path} is a folder, a pipe or a device, and not a file")
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str, error: OSError) -> UnusableAudio:
    return UnreadableAudio(f"cannot read {path}: {error.strerror}")


def decode(file: IO[bytes], path: str, sample_rate: int, part: Part, longest: float) -> Floats:
    """The samples of a corpus's clip. Raises SilentAudio if there is no sound in it."""
    has_sound = False

    def checked_blocks() -> Iterator[tuple[int, Floats]]:
        nonlocal has_sound
        for rate, samples in _mono_blocks(file, path, part, longest):
            has_sound = has_sound or not is_silent(samples, rate)
            yield rate, samples

    clip = np.concatenate(list(_resampled(checked_blocks(), part.speed, sample_rate)))
    if not has_sound:
        stretch = f" from {part.start:g} s to {part.end:g} s" if part.end else ""
        raise SilentAudio(f"{path}{SilentAudio.SAYS}{stretch}")
    return clip


def is_silent(samples: Floats, rate: int) -> bool:
    """Whether it is only a constant or steady dither. Speech that is as faint still varies in level."""
    if (swing := float(samples.max()) - float(samples.min())) <= 2 * _STEP or swing > 32 * _STEP:
        return swing <= 2 * _STEP
    size = min(len(samples), rate // 20)
    levels = samples[: len(samples) // size * size].reshape(-1, size).std(axis=1)
    return bool(levels.max() < 1.5 * np.median(levels))


def _mono_blocks(file: IO[bytes], path: str, part: Part, longest: float) -> Iterator[tuple[int, Floats]]:
    """Blocks of mono samples, each with its rate. The format is detected from the content, not the name."""
    seconds = 0.0
    for start, rate, channels in one_pass.blocks(file, path, part, longest):
        if rate not in _RATES:
            raise UnusableAudio(f"{path} has a damaged header: its rate is {rate} Hz")
        first = max(0, round(part.start * rate) - round(start * rate))
        last = None if part.end is None else max(0, round(part.end * rate) - round(start * rate))
        if not (channels := channels[:, first:last]).size:
            continue
        if (seconds := seconds + channels.shape[1] / rate) > longest + 0.5 / rate:
            raise too_long(path, longest)
        if (part.channel or 0) >= len(channels):
            raise UnusableAudio(f"{path} has no channel {part.channel}; they count from 0")
        if not np.isfinite(channels).all():
            raise UnusableAudio(f"{path} holds samples that are not numbers")
        yield rate, mixed_down(channels, rate) if part.channel is None else channels[part.channel]
    if part.end is not None and part.end - part.start - seconds >= _OVERRUN_SECONDS:
        raise UnusableAudio(f"{path} ends before the clip does, which is at {part.end:g} s")
    if not seconds:
        raise UnusableAudio(f"{path} holds no audio" + (f" from {part.start:g} s on" if part.start else ""))


def _resampled(blocks: Iterable[tuple[int, Floats]], speed: float, new_rate: int) -> Iterator[Floats]:
    for rate, run in itertools.groupby(blocks, key=lambda block: block[0] * speed):
        if rate == new_rate:
            yield from (samples for _, samples in run)
        else:
            stream = soxr.ResampleStream(rate, new_rate, 1)
            yield from (stream.resample_chunk(samples) for _, samples in run)
            yield stream.resample_chunk(np.zeros(0, np.float32), last=True)
