"""Users' text files as lines, whatever system saved them, in bounded memory."""

import codecs
import gzip
import io
import itertools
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
from ps_trainer.report import console
from ps_trainer.storage.paths import Location

LONGEST_LINE = 1_000_000  # characters; an hour's transcript has about 60,000

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FILES = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"SAMPLEDB": "a DeepSpeech sample database. Convert it to CSV with DeepSpeech's bin/data_set_tool.py",
}
# What Windows and its spreadsheets write outside the West.
_CODE_PAGES = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "cp950", "cp932", "cp949"]
# Of one language each. Then a mixture, less the bytes that are letters of Central Europe's own in its code page.
_WESTERN_LETTERS = ["àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíñóúü", "áâãàçéêíóôõú", "àèéìíòóùúïüç", "åäæöøé", "áéíóúýþæöð"]
_WESTERN_LETTERS.append("áàâãäåçéêëíîïñóôöœúüß")
_WESTERN_MARKS = "\xa0«»¿¡°€£\u2018\u2019\u201c\u201d\u201e\u2013\u2014\u2026"
_LEAST_BYTES_TO_TELL = 20
_SAMPLE_LINES = 2000
_FETCHED_BYTES = 1 << 24
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_warn_once = cache(console.warn)


def text_lines(path: Location) -> Iterator[str]:
    """The lines of a file, which may be gzipped. Each ends in \\n, but perhaps the last."""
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
            for number, line in _lines(path, raw, _encoding(path, raw)):
                if _NOT_TEXT.search(line):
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


def _lines(path: Location, raw: IO[bytes], encoding: str) -> Iterator[tuple[int, str]]:
    raw.seek(0)
    text = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
    try:
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE and not line.endswith("\n"):
                raise BadInput(
                    f"{path}, line {number} is longer than {LONGEST_LINE:,} characters. "
                    "Check that this is the right file, with one entry on each line."
                )
            yield number, line
    finally:
        if not raw.closed:
            text.detach()


def _encoding(path: Location, raw: IO[bytes]) -> str:
    start = _start(raw)
    if kind := next((kind for mark, kind in _OTHER_FILES.items() if start.startswith(mark)), None):
        raise BadInput(f"{path} is {kind}.")
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    if b"\0" in start:
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    beyond_ascii = ((number, line) for number, line in _lines(path, raw, "utf-8") if not line.isascii())
    sample = list(itertools.islice(beyond_ascii, _SAMPLE_LINES))
    if sum(not _NOT_TEXT.search(line) for _, line in sample) * 2 >= len(sample):
        return "utf-8"  # and a line that is not is damage, which is named when it is reached
    first, undecoded = sample[0][0], [line.encode(errors="surrogateescape") for _, line in sample]
    if not (page := _code_page([word for line in undecoded for word in line.split() if not word.isascii()])):
        return "utf-8"
    example = undecoded[0].decode(page, "replace").strip()[-60:]
    _warn_once(
        f"{path} is not UTF-8. It is read as {page}, so line {first} has {example!r}. "
        "If that is wrong, save the file as UTF-8."
    )
    return page


def _code_page(words: list[bytes]) -> str | None:
    """None where the words do not tell. Statistics need more of them than a Western text has, so that goes by rule."""
    from charset_normalizer import from_bytes

    content = b" ".join(words)
    western = content.decode("cp1252", "replace").lower()
    letters = {letter for letter in western if not letter.isascii()}.difference(_WESTERN_MARKS)
    is_sparse = not re.search(r"[^\0-\x7f]{3}", western)
    if is_sparse and any(letters <= set(each) for each in _WESTERN_LETTERS):
        return "cp1252"
    if sum(byte > 127 for byte in content) < _LEAST_BYTES_TO_TELL:
        return None
    best = from_bytes(content, cp_isolation=["cp1252", *_CODE_PAGES]).best()
    return best.encoding if best else None
