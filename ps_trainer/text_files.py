"""Users' text files as lines, whatever system saved them, in bounded memory."""

import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import IO, cast

from ps_trainer.errors import BadInput
from ps_trainer.files import note_read
from ps_trainer.storage.paths import Location
from ps_trainer.terminal import console

LONGEST_LINE = 1_000_000  # characters; an hour's transcript has about 60,000

_OTHER_FILES = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"SAMPLEDB": "a DeepSpeech sample database. Convert it to CSV with DeepSpeech's bin/data_set_tool.py",
}
_SAMPLE_BYTES = 200_000
_LEAST_CONFIDENCE = 0.01  # a letter or two gets less, and one real word gets more
_FETCHED_BYTES = 1 << 24
_UNDECODED = re.compile("[\udc80-\udcff]")
_say_once = cache(console.say)


def text_lines(path: Location) -> Iterator[str]:
    """The lines of a file, which may be gzipped. Each ends in \\n, but perhaps the last."""
    note_read(path)
    try:
        if isinstance(path, Path) and path.is_fifo():
            raise BadInput(f"{path} is a pipe, which can be read only once. Save it as a file first.")
        with ExitStack() as stack:
            raw: IO[bytes] = stack.enter_context(path.open("rb"))
            if not isinstance(path, Path):  # it is read more than once, and fetched only once
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(raw, copy, _FETCHED_BYTES)
                raw = copy
            if _start(raw).startswith(b"\x1f\x8b"):
                raw = cast(IO[bytes], gzip.GzipFile(fileobj=raw))
            start = _start(raw)
            if kind := next((kind for mark, kind in _OTHER_FILES.items() if start.startswith(mark)), None):
                raise BadInput(f"{path} is {kind}.")
            text = stack.enter_context(io.TextIOWrapper(raw, _encoding(path, raw), errors="surrogateescape"))
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE and not line.endswith("\n"):
                    raise BadInput(
                        f"{path}, line {number} is longer than {LONGEST_LINE:,} characters. "
                        "Check that this is the right file, with one entry on each line."
                    )
                if "\0" in line:
                    raise BadInput(f"{path}, line {number}: this holds a NUL character, which is not text. Remove it.")
                if _UNDECODED.search(line):
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
                yield line.removeprefix("\ufeff")  # where files were joined, a mark starts a later line too
    except UnicodeError:
        raise BadInput(f"{path} is damaged or cut short. Save the file again, as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path} is a damaged or cut-short gzip file. Copy it again.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def whole_text(path: Location) -> str:
    """Of a file that is small by nature, such as settings. It is held to the limit of one line."""
    text = io.StringIO()
    for line in text_lines(path):
        if text.write(line) and text.tell() > LONGEST_LINE:
            raise BadInput(f"{path} is longer than {LONGEST_LINE:,} characters. Check that this is the right file.")
    return text.getvalue()


def _start(raw: IO[bytes]) -> bytes:
    raw.seek(0)
    start = raw.read(256)
    raw.seek(0)
    return start


def _encoding(path: Location, raw: IO[bytes]) -> str:
    """The one that chardet names. A legacy encoding is logged, or refused where it would be a guess."""
    import chardet  # here, so that --help is quick

    sample = _non_ascii_lines(raw)
    found = chardet.detect(
        b"".join(sample.values()), compat_names=False, prefer_superset=True, exclude_encodings=["mac-latin2"]
    )
    encoding = found["encoding"] or "utf-8"  # None is for binary data, whose first line is then refused
    not_utf8 = [number for number, line in sample.items() if _UNDECODED.search(line.decode(errors="surrogateescape"))]
    if not_utf8 and not encoding.startswith("utf"):
        problem = f"{path}, line {not_utf8[0]}: this is not UTF-8 text"
        if 2 * len(not_utf8) <= len(sample):  # one stray byte makes chardet name a code page for the whole file
            raise BadInput(f"{problem}, though other lines are. Correct it, and save the file as UTF-8.")
        if found["confidence"] < _LEAST_CONFIDENCE:
            raise BadInput(f"{problem}, and there is too little of it to tell its encoding. Save the file as UTF-8.")
        _say_once(f"{path} is not UTF-8. It is read as {encoding}, in which its text makes the most sense")
    return encoding


def _non_ascii_lines(raw: IO[bytes]) -> dict[int, bytes]:
    """The first ones, by number. Only they show the encoding, and a manifest may have none for megabytes."""
    sample, size = {}, 0
    for number, line in enumerate(iter(partial(raw.readline, _SAMPLE_BYTES), b""), 1):
        if not line.isascii() or b"\0" in line:
            sample[number] = line
            if (size := size + len(line)) >= _SAMPLE_BYTES:
                break
    raw.seek(0)
    return sample
