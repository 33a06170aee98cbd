"""Reading users' text files, and writing files that are either whole or absent."""

import codecs
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ps_trainer.errors import BadInput

PARTIAL_SUFFIX = ".partial"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def text_lines(path: Path) -> Iterator[str]:
    """The file's lines, ending in \\n whatever system wrote them: UTF-8 unless a byte order mark says otherwise."""
    try:
        if path.is_fifo():
            raise BadInput(f"{path} is a pipe, which can be read only once. Save it as a file first.")
        with path.open("rb") as raw:
            start = raw.read(4)
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8-sig")
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
                yield line
    except UnicodeError:
        raise BadInput(f"{path} is damaged {encoding.upper()} text. Save the file as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one. A durable one also survives a power cut."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
