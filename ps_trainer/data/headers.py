"""A clip's length from its header, in microseconds where opening it with FFmpeg takes a millisecond.

The length only plans batches, so nothing depends on its being right.
"""

import struct
from collections.abc import Callable

from ps_trainer.data.containers import id3_bytes

Read = Callable[[int, int], bytes]  # from a place, so many bytes

_HEAD_BYTES, _OGG_TAIL_BYTES = 4096, 16384
_OPUS_RATE = 48000
_MP3_RATES = (44100, 48000, 32000)
_MP3_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MP3_KILOBITS_AT_LOW_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


def stated_seconds(read: Read, size: int) -> float | None:
    """Of WAV, FLAC, Ogg or MP3. None for any other file, and for one that does not say."""
    if start := id3_bytes(head := read(0, _HEAD_BYTES)):
        head = read(start, _HEAD_BYTES)
    try:
        if head.startswith(b"RIFF"):
            seconds = _wav(head, size - start)
        elif head.startswith(b"fLaC"):
            packed = int.from_bytes(head[18:26])
            seconds = packed % 2**36 / (packed >> 44)
        elif head.startswith(b"OggS"):
            seconds = _ogg(head, read(max(0, size - _OGG_TAIL_BYTES), _OGG_TAIL_BYTES))
        else:
            seconds = _mp3(head, size - start)
    except (ValueError, IndexError, ZeroDivisionError, struct.error):
        return None
    return seconds if seconds > 0 else None


def _wav(head: bytes, size: int) -> float:
    (bytes_a_second,) = struct.unpack_from("<I", head, head.index(b"fmt ") + 16)
    (length,) = struct.unpack_from("<I", head, (data := head.index(b"data")) + 4)
    return float(min(length, size - data - 8) / bytes_a_second)


def _ogg(head: bytes, tail: bytes) -> float:
    (samples,) = struct.unpack_from("<q", tail, tail.rindex(b"OggS\0") + 6)
    if (opus := head.find(b"OpusHead", 0, 64)) >= 0:
        return float((samples - struct.unpack_from("<H", head, opus + 10)[0]) / _OPUS_RATE)
    return float(samples / struct.unpack_from("<I", head, head.index(b"\1vorbis", 0, 64) + 12)[0])


def _mp3(head: bytes, size: int) -> float:
    """A file of varying bit rate counts its frames in a tag."""
    if head[0] != 0xFF or head[1] & 0xE6 != 0xE2 or not head[2] >> 4:
        return 0.0
    divisor = (4, 0, 2, 1)[head[1] >> 3 & 3]  # of the sample rate, by the MPEG version
    tag = max(head.find(name, 0, 48) for name in (b"Xing", b"Info"))
    if tag > 0 and head[tag + 7] & 1:
        samples = int.from_bytes(head[tag + 8 : tag + 12]) * (1152 if divisor == 1 else 576)
        return samples * divisor / _MP3_RATES[head[2] >> 2 & 3]
    return size / 125 / (_MP3_KILOBITS if divisor == 1 else _MP3_KILOBITS_AT_LOW_RATES)[(head[2] >> 4) - 1]
