"""What FFmpeg does not tell about a file: where the recordings that were joined in it lie, and if one was cut short."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

UNKNOWN_LENGTH_FROM = 0x7E000000  # bytes; a program that writes to a pipe puts more than this in the header

_SCANNED_BYTES, _OVERLAP_BYTES = 1 << 22, 64
_HEADER_SLIP_BYTES = 512  # some recorders count their header as audio
_LONGEST_OGG_PAGE = 65307
_MOST_CHUNKS = 1000
_ID3 = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x80\xc0][\0-\x7f]{4}")
_FRAME = re.compile(rb"\xff[\xe0-\xff]")  # of MP3 or ADTS
_LENGTH_TAGS = [re.compile(name + rb"\0\0\0[\1-\x0f]") for name in (b"Xing", b"Info")]
_BEFORE_LENGTH_TAG = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]....(\0{7}|\0{15}|\0{30})\Z", re.DOTALL)
_FIRST_OGG_PAGE = re.compile(rb"OggS\0\x02\0{8}")
_FLAC = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_WAV = re.compile(rb"(RIFF|RF64|BW64)....WAVE", re.DOTALL)
_END_TAG = re.compile(rb"TAG|APETAGEX")
_AMR = re.compile(rb"#!AMR(-WB)?\n")
_AFTER_WAV = re.compile(rb"TAG|APETAGEX|ID3|\0*\Z|[\s -~]{256}")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class Member(NamedTuple):
    """One recording's bytes. Most files hold just one."""

    start: int
    end: int
    container: str | None = None  # by FFmpeg's name, where that is plain, which saves it the guessing
    is_cut_short: bool = False
    has_stale_length: bool = False  # a WAV whose length was never written, or not at the end
    states_length: bool = False  # an MP3 whose tag counts more than may be there
    repaired_header: bytes = b""  # to be read in the place of its first bytes


def members(file: IO[bytes], byte_offset: int) -> list[Member]:
    """The recordings in a file: several if it was made with `cat` or is a chained Ogg. ID3 tags are left out."""
    size = file.seek(0, io.SEEK_END)
    if not byte_offset:
        return list(_members(file, 0, size))
    # In an archive, what follows a recording is another's.
    if (head := _read(file, byte_offset, 8)).startswith(b"RIFF"):
        size = min(size, byte_offset + 8 + int.from_bytes(head[4:], "little"))
    return list(itertools.islice(_members(file, byte_offset, size), 1))


def _members(file: IO[bytes], start: int, size: int) -> Iterator[Member]:
    while (start := _past_tags(file, start)) < size:
        head = _read(file, start, 64)
        if _WAV.match(head):
            member = _wav(file, start, size)
        elif _FIRST_OGG_PAGE.match(head):
            member = _ogg(file, start, size)
        elif _FLAC.match(head):
            member = Member(start, next(_matches(file, start + 1, [_FLAC]), size), "flac")
        elif _AMR.match(head):
            member = Member(start, next(_matches(file, start + 1, [_AMR]), size))
        elif head[4:8] == b"ftyp":
            member = _mp4(file, start, size)
        elif _FRAME.match(head):
            member = _mpeg(file, start, size)
        else:
            head = _read(file, start, 4096)
            is_cut_short = start + _stated_size(head) > size + _HEADER_SLIP_BYTES
            member = Member(start, size, is_cut_short=is_cut_short, repaired_header=_with_lengths(head, size - start))
        yield member
        if (start := member.end) > size - _HEADER_SLIP_BYTES:
            return


def id3_bytes(head: bytes) -> int:
    """The size of the ID3 tag that starts here, or 0."""
    if not _ID3.match(head):
        return 0
    has_footer = bool(head[5] & 0x10)
    return 10 + 10 * has_footer + sum(byte << 7 * (3 - at) for at, byte in enumerate(head[6:10]))


def _past_tags(file: IO[bytes], start: int) -> int:
    while True:
        head = _read(file, start, 32)
        if tag := id3_bytes(head):
            start += tag
            padded = _read(file, start, 4096)
            start += len(padded) - len(padded.lstrip(b"\0")) if _FRAME.match(padded.lstrip(b"\0")) else 0
        elif start and head.startswith(b"TAG"):
            start += 128
        elif start and head.startswith(b"APETAGEX"):
            start += 32 + int.from_bytes(head[12:16], "little")
        else:
            return start


def _wav(file: IO[bytes], start: int, size: int) -> Member:
    offset, long_length, has_audio = start + 12, 0, False
    for _ in range(_MOST_CHUNKS):
        head = _read(file, offset, 24)
        name, length = head[:4], int.from_bytes(head[4:8], "little")
        if has_audio and _WAV.match(head):
            return Member(start, offset, "wav")
        if name == b"ds64":
            long_length = int.from_bytes(head[16:], "little")
        if name == b"data" and not has_audio:
            if not long_length and length >= UNKNOWN_LENGTH_FROM:
                return Member(start, size, "wav", has_stale_length=True)
            length = long_length or length
            if offset + 8 + length > size:
                return Member(start, size, "wav", is_cut_short=offset + 8 + length > size + _HEADER_SLIP_BYTES)
            if not _ends_audio(file, offset + 8 + length, size):
                return Member(start, size, "wav", has_stale_length=True)
            has_audio = True
        if (offset := offset + 8 + length + length % 2) >= size:
            break
    return Member(start, size, "wav")


def _ends_audio(file: IO[bytes], offset: int, size: int) -> bool:
    """Whether a chunk, a tag, text, padding or nothing comes next, as against more samples."""
    head = _read(file, offset, 4096)
    chunk = re.match(rb"\0?[A-Za-z_][\w ]{3}(....)", head, re.DOTALL)
    is_chunk = chunk and int.from_bytes(chunk[1], "little") <= size - offset
    is_tag = _AFTER_WAV.match(head) and (any(head) or offset + len(head) == size)
    return bool(is_chunk or is_tag or _WAV.match(head) or size - offset < 2 * _HEADER_SLIP_BYTES)


def _mp4(file: IO[bytes], start: int, size: int) -> Member:
    offset = start
    for _ in range(_MOST_CHUNKS):
        head = _read(file, offset, 16)
        if offset > start and head[4:8] == b"ftyp":
            return Member(start, offset)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if length < 8 or (offset := offset + length) >= size:
            break
    return Member(start, size)


def _ogg(file: IO[bytes], start: int, size: int) -> Member:
    offset = start
    while _FIRST_OGG_PAGE.match(page := _read(file, offset, 27 + 255)):  # a video has one for each of its streams
        offset += _ogg_page_length(page)
    if (end := next(_matches(file, offset, [_FIRST_OGG_PAGE]), size)) < size:
        return Member(start, end, "ogg")
    page = b"OggS" + _read(file, max(start, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE).rpartition(b"OggS")[2]
    return Member(start, size, "ogg", is_cut_short=len(page) < _ogg_page_length(page))


def _ogg_page_length(page: bytes) -> int:
    segments = page[26] if len(page) > 26 else 0
    return 27 + segments + sum(page[27 : 27 + segments])


def _mpeg(file: IO[bytes], start: int, size: int) -> Member:
    end, stated_bytes = size, 0
    for offset in _matches(file, start, [_ID3, *_LENGTH_TAGS]):
        if _ID3.match(_read(file, offset, 10)):
            end = offset
            break
        earliest = max(start, offset - 36)
        if frame := _BEFORE_LENGTH_TAG.search(_read(file, earliest, offset - earliest)):
            if earliest + frame.start() > start:
                end = earliest + frame.start()
                break
            tag = _read(file, offset, 16)
            stated_bytes = int.from_bytes(tag[12:]) if tag[7] & 3 == 3 else size
    if start < (stated_end := start + stated_bytes) < end and _END_TAG.match(_read(file, stated_end, 8)):
        return Member(start, stated_end)
    return Member(start, end, states_length=stated_end >= end)


def _stated_size(head: bytes) -> int:
    """The file size in the header, or 0. For these containers FFmpeg would hide that bytes are missing."""
    size = 0
    if head.startswith(b"RIFF"):  # AVI
        size = int.from_bytes(head[4:8], "little")
    elif head.startswith(b"RIFX"):
        size = int.from_bytes(head[4:8])
    elif head.startswith(b"riff"):  # Wave64
        size = int.from_bytes(head[16:24], "little")
    elif head.startswith(b"caff") and (chunk := re.search(rb"data\0{4}(....)", head, re.DOTALL)):
        size = chunk.end() + int.from_bytes(chunk[1])
    elif head.startswith(b"\x30\x26\xb2\x75"):
        size = int.from_bytes(head.partition(_ASF_PROPERTIES)[2][24:32], "little")
    return size if size < UNKNOWN_LENGTH_FROM else 0


def _with_lengths(head: bytes, size: int) -> bytes:
    """FFmpeg writes AIFF and Wave64 to a pipe without their lengths, and cannot read them so."""
    if size < 2**32 and (aiff := re.match(rb"FORM\0{4}(AIF.*?SSND)\0{4}", head, re.DOTALL)):
        return b"FORM" + (size - 8).to_bytes(4) + aiff[1] + (size - aiff.end()).to_bytes(4)
    if wave := re.match(rb"(riff.{12})\xff{8}(.*?data.{12})\xff{7}\x7f", head, re.DOTALL):
        return wave[1] + size.to_bytes(8, "little") + wave[2] + (size - wave.end() + 24).to_bytes(8, "little")
    return b""


def _matches(file: IO[bytes], start: int, patterns: list[re.Pattern[bytes]]) -> Iterator[int]:
    """Each pattern is sought alone, which is many times faster. The reads grow, since a match may be near."""
    count = 1 << 16
    while content := _read(file, start, count + _OVERLAP_BYTES):
        found = (match.start() for pattern in patterns for match in pattern.finditer(content))
        yield from sorted(start + offset for offset in found if offset < count)
        start, count = start + count, min(2 * count, _SCANNED_BYTES)


def _read(file: IO[bytes], start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)
