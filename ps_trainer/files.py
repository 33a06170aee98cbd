"""Reading users' text files, and writing files that are either whole or absent."""

import codecs
import io
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location, ObjectPath

PARTIAL_SUFFIX = ".partial"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def text_lines(path: Location) -> Iterator[str]:
    """The file's lines, ending in \\n whatever system wrote them: UTF-8 unless a byte order mark says otherwise."""
    try:
        if isinstance(path, Path) and path.is_fifo():
            raise BadInput(f"{path} is a pipe, which can be read only once. Save it as a file first.")
        with path.open("rb") if isinstance(path, Path) else io.BytesIO(path.read_bytes()) as raw:
            start = raw.read(4)
            raw.seek(0)
            encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8-sig")
            for number, line in enumerate(io.TextIOWrapper(raw, encoding, errors="surrogateescape"), 1):
                if _NOT_TEXT.search(line):
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
                yield line
    except UnicodeError:
        raise BadInput(f"{path} is damaged {encoding.upper()} text. Save the file as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def atomic_write(path: Location, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one. A durable one also survives a power cut."""
    if isinstance(path, ObjectPath):
        with tempfile.TemporaryFile() as staged:
            yield staged
            path.upload(staged)
        return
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


def write_text(path: Location, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Location, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def names_in(folder: Location) -> list[str]:
    """A folder that does not exist is empty."""
    return folder.names_below() if isinstance(folder, ObjectPath) else [path.name for path in folder.glob("*")]
