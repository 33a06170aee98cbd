"""Listing folders, and writing files that are either whole or absent."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from ps_trainer.storage.paths import Location, ObjectPath

PARTIAL_SUFFIX = ".partial"
_noted: ContextVar[set[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_reads() -> Iterator[set[str]]:
    """Yields the files and folders that this thread reads or looks for within the block."""
    token = _noted.set(noted := set[str]())
    try:
        yield noted
    finally:
        _noted.reset(token)


def note_read(path: Location | str) -> None:
    if (noted := _noted.get()) is not None:
        noted.add(str(path) if isinstance(path, ObjectPath) else os.path.join(os.getcwd(), path))  # noqa: PTH109, PTH118


@contextmanager
def atomic_write(path: Location, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one. A durable one also survives a power cut."""
    if isinstance(path, ObjectPath):
        with _naming(tempfile.gettempdir()), tempfile.TemporaryFile() as staged:
            yield staged
            path.upload(staged)
        return
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with _naming(str(path)), partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """A write that fails, as on a full disk, does not say where."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename).endswith(PARTIAL_SUFFIX)):
            error.filename = place
        raise


def write_text(path: Location, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Location, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def names_in(folder: Location) -> list[str]:
    """A folder that does not exist is empty."""
    note_read(folder)
    if isinstance(folder, ObjectPath):
        return folder.names_below()
    try:
        return [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_file(path: Location) -> bool:
    note_read(path if isinstance(path, ObjectPath) else path.parent)  # one folder stands for its million clips
    if not isinstance(path, ObjectPath):
        return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long)
    try:
        return path.stat() is not None
    except FileNotFoundError:
        return False


def is_folder(path: Location) -> bool:
    return not is_file(path) and bool(path.names_below()) if isinstance(path, ObjectPath) else os.path.isdir(path)  # noqa: PTH112


def files_below(folder: Location) -> list[str]:
    """Sorted relative names, at any depth and through links, without hidden files such as macOS's `._NAME`."""
    note_read(folder)
    names = folder.names_below() if isinstance(folder, ObjectPath) else _walk(str(folder), "", set())
    return sorted(name for name in names if "/." not in f"/{name}")


def _walk(folder: str, prefix: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) not in seen:
        seen.add(real)
        note_read(folder)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", seen) if entry.is_dir() else [prefix + entry.name]


def bring(path: Location, to: Path) -> None:
    """A link to a file on this disk, or a copy of an object."""
    if isinstance(path, ObjectPath):
        with path.open("rb") as source, to.open("wb") as copy:
            shutil.copyfileobj(source, copy)
    else:
        to.symlink_to(path.absolute())
