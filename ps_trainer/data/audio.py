"""Audio files as mono float samples at one rate, and their division into frames."""

import io
import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ps_trainer.config.settings import ModelSettings
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import locate

Floats = NDArray[np.float32]

_BLOCK_FRAMES = 1 << 18
_HEADER_SLIP_BYTES = 512  # some recorders count their header as audio
_UNKNOWN_LENGTH_FROM = 0x7FFF0000  # what a program that writes to a pipe puts in the header


class UnusableAudio(BadInput):
    """This one file cannot be used; a corpus skips it."""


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


def load_audio(path: str, sample_rate: int) -> Floats:
    return decode(read_bytes(path), path, sample_rate)


def read_bytes(path: str) -> bytes:
    try:
        return locate(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str, error: OSError) -> UnusableAudio:
    return UnusableAudio(f"cannot read {path}: {error.strerror}")


def decode(content: bytes, path: str, sample_rate: int) -> Floats:
    """The format is recognised from the content, whatever the file is called."""
    blocks = []
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            # In blocks, because a header's length can be missing or absurd.
            while len(block := file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
            if _is_cut_short(file, content, sum(map(len, blocks))):
                raise UnusableAudio(f"{path} is cut short")
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UnusableAudio(f"{path} is not whole WAV, FLAC, MP3 or Ogg audio ({reason})") from None
    samples: Floats = np.concatenate(blocks) if blocks else np.zeros(0, np.float32)
    if not np.isfinite(samples).all():
        raise UnusableAudio(f"{path} holds samples that are not numbers")
    if file.samplerate != sample_rate:
        samples = soxr.resample(samples, file.samplerate, sample_rate)
    if not len(samples):
        raise UnusableAudio(f"{path} holds no audio")
    return samples


def _is_cut_short(file: soundfile.SoundFile, content: bytes, frames_read: int) -> bool:
    """libsndfile reads these as far as they go, but their transcripts would no longer match."""
    if file.format == "MP3":  # only one with such a tag declares its length
        return bool(re.search(b"Xing|Info", content[:4096])) and frames_read < 0.95 * file.frames
    if file.format == "OGG":  # its last page is not as long as the page's own table says
        page = content[content.rfind(b"OggS") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    return bool(sizes and int(sizes[2]) + _HEADER_SLIP_BYTES < int(sizes[1]) < _UNKNOWN_LENGTH_FROM)
