"""Files that we write for people to edit. One is replaced only if it is still as we wrote it.

Its checksum is kept in an extended attribute. Where a file system has none, no file is ever replaced.
"""

import hashlib
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ps_trainer.errors import BadInput
from ps_trainer.files import atomic_write, is_file
from ps_trainer.storage.paths import Location

_ATTRIBUTE = "user.ps-trainer.checksum"


def check_replaceable(paths: Iterable[Location], flag: str, inputs: Collection[Location] = ()) -> None:
    read = set(map(_identity, inputs))
    for path in paths:
        if _identity(path) in read:
            raise BadInput(f"{path} would be replaced, and it is being read. Choose another {flag}.")
        if (os.path.lexists(path) if isinstance(path, Path) else is_file(path)) and not _is_as_written(path):
            raise BadInput(f"{path} exists, and may hold someone's work. Move it away, or choose another {flag}.")


def write_own(path: Location, text: str) -> None:
    content = text.encode(errors="backslashreplace")  # a file's name need not be Unicode
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)
        with suppress(OSError):
            os.setxattr(file.fileno(), _ATTRIBUTE, _checksum(content))


def _is_as_written(path: Location) -> bool:
    with suppress(OSError):
        return isinstance(path, Path) and os.getxattr(path, _ATTRIBUTE) == _checksum(path.read_bytes())
    return False


def _checksum(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).hexdigest().encode()


def _identity(path: Location) -> str:
    return str(path.resolve() if isinstance(path, Path) else path)
