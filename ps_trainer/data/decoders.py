"""Audio containers as blocks of samples: libsndfile's formats, and through FFmpeg those of phones and browsers."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

import numpy as np
import soundfile
from numpy.typing import NDArray

from ps_trainer.errors import BadInput

Floats = NDArray[np.float32]

_BLOCK_SAMPLES = 1 << 19
_HEADER_BYTES = 4096
_HEADER_SLIP_BYTES = 512  # some recorders count their header as audio
_UNKNOWN_LENGTH_FROM = 0x7F000000  # what a program that writes to a pipe puts in the header
_LONGEST_OGG_PAGE = 65307
# FFmpeg is told the container, because left to guess it would also follow playlists to other files and hosts.
_FOR_FFMPEG = {
    "mp4": rb"....(ftyp|moov|mdat|wide)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "asf": rb"\x30\x26\xb2\x75",
    "amr": rb"#!AMR",
    "flac": rb"fLaC.{17}[\x00\x10\x20\x30\x40\x50\x60\x70\x80\x90\xa0\xb0\xc0\xd0\xe0\xf0]\0{4}",  # of unknown length
    "nistsphere": rb"NIST_1A.*shorten",
}


class UnusableAudio(BadInput):
    """This one file cannot be used; a corpus skips it."""


class Recording(Protocol):
    rate: int
    declared_frames: int  # 0 if the header does not say

    def blocks(self, first: int, count: int | None) -> Iterator[Floats]:
        """Frames x channels, from the `first` frame on."""


@contextmanager
def open_recording(file: IO[bytes], path: str, byte_offset: int) -> Iterator[Recording]:
    view = _without_wrapping(file, byte_offset)
    header = view.read(_HEADER_BYTES)
    view.seek(0)
    if container := next((name for name, start in _FOR_FFMPEG.items() if re.match(start, header, re.DOTALL)), None):
        with _through_ffmpeg(view, path, container) as recording:
            yield recording
        return
    try:
        with soundfile.SoundFile(view) as sound:
            yield _Sound(sound, view, header, path)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UnusableAudio(f"{path} is not whole WAV, FLAC, MP3, Ogg, M4A or WebM audio ({reason})") from None


class _Sound:
    def __init__(self, sound: Any, file: IO[bytes], header: bytes, path: str) -> None:
        self._sound, self._file, self._header, self._path = sound, file, header, path
        self.rate: int = sound.samplerate
        # An MP3 without such a tag has only an estimate, and a stream's length is the largest number there is.
        self._is_exact = sound.frames < 2**62 and (sound.format != "MP3" or bool(re.search(b"Xing|Info", header)))
        self.declared_frames: int = sound.frames if self._is_exact else 0

    def blocks(self, first: int, count: int | None) -> Iterator[Floats]:
        sound, size = self._sound, _BLOCK_SAMPLES // self._sound.channels
        if first >= sound.frames:
            return
        place = sound.seek(first) if first and sound.seekable() else 0
        end = sound.frames if count is None else first + count
        while place < end and len(block := sound.read(min(size, end - place), dtype="float32", always_2d=True)):
            yield block[max(0, first - place) :]
            place += len(block)
        if count is None and self._is_cut_short(place):
            raise UnusableAudio(f"{self._path} is cut short")

    def _is_cut_short(self, frames_read: int) -> bool:
        """libsndfile reads these as far as they go, but their transcripts would no longer match."""
        if self._sound.format == "OGG":  # its last page is not as long as the page's own table says
            self._file.seek(max(0, self._file.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE))
            page = b"OggS" + self._file.read().rpartition(b"OggS")[2]
            return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        sizes = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", self._sound.extra_info, re.MULTILINE)
        is_short_of_header = bool(sizes and int(sizes[2]) + _HEADER_SLIP_BYTES < int(sizes[1]) < _UNKNOWN_LENGTH_FROM)
        return is_short_of_header or frames_read < 0.95 * self.declared_frames


@contextmanager
def _through_ffmpeg(file: IO[bytes], path: str, container: str) -> Iterator[Recording]:
    import av

    try:
        with av.open(file, "r", format=container, metadata_errors="replace") as media:
            if not media.streams.audio or not media.streams.audio[0].codec_context:
                raise UnusableAudio(f"{path} holds no audio")
            yield _Media(media, path, av.AudioResampler("flt", rate=media.streams.audio[0].rate))
    except (av.FFmpegError, ValueError, OSError) as error:
        raise UnusableAudio(f"{path} is damaged or cut short ({getattr(error, 'strerror', error)})") from None


class _Media:
    def __init__(self, media: Any, path: str, to_floats: Any) -> None:
        self._media, self._path, self._to_floats = media, path, to_floats
        self.rate: int = media.streams.audio[0].rate
        stream = media.streams.audio[0]
        seconds = float(stream.duration * stream.time_base) if stream.duration else (media.duration or 0) / 1e6
        is_exact = media.format.name.startswith(("mov", "matroska")) and len(media.streams) == 1
        self.declared_frames = round(seconds * self.rate) if is_exact else 0

    def blocks(self, first: int, count: int | None) -> Iterator[Floats]:
        place, end = 0, np.inf if count is None else first + count
        for frame in (each for coded in self._media.decode(audio=0) for each in self._to_floats.resample(coded)):
            block = frame.to_ndarray().reshape(frame.samples, -1)
            yield block[max(0, first - place) : int(min(len(block), end - place))]
            if (place := place + len(block)) >= end:
                return
        if place < 0.95 * self.declared_frames - 0.2 * self.rate:
            raise UnusableAudio(f"{self._path} is cut short")


def _without_wrapping(file: IO[bytes], start: int) -> IO[bytes]:
    """Past any ID3 tag, and with a usable length where a recorder never went back to write one."""
    size = file.seek(0, io.SEEK_END)
    file.seek(start := min(start, size))
    header = file.read(_HEADER_BYTES)
    if header.startswith(b"ID3") and len(header) >= 10:
        file.seek(start := min(size, start + 10 + sum(byte << 7 * (3 - at) for at, byte in enumerate(header[6:10]))))
        header = file.read(_HEADER_BYTES)
    empty = re.match(rb"RIFF....WAVE.*?data(\0{4})(?!LIST|id3 |\Z)", header, re.DOTALL)
    if not start and not empty:
        file.seek(0)
        return file
    patched = header[: empty.start(1)] + b"\xff" * 4 if empty else b""
    return io.BufferedReader(_View(file, start, size - start, patched))


class _View(io.RawIOBase):
    """A file from some byte on, with other bytes in the place of its first."""

    def __init__(self, file: IO[bytes], start: int, size: int, opening: bytes) -> None:
        self._file, self._start, self._size, self._opening, self._place = file, start, size, opening, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = max(0, offset + (0, self._place, self._size)[whence])
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + min(self._place, self._size))
        content = self._opening[self._place :][: len(buffer)] or self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._place += len(content)
        return len(content)
