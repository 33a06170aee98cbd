"""Clips that are stored inside a larger file, and are read from it in place.

Such a clip's path is `shard.tar#START+SIZE/NAME` in bytes, or `shard.parquet#GROUP:ROW` by row group.
"""

import os
import re
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from ps_trainer.data.decoders import UnusableAudio
from ps_trainer.errors import BadInput, missing_extra
from ps_trainer.files import note_read
from ps_trainer.storage.paths import Location, ObjectPath, is_url, locate

_IN_TAR = re.compile(r"(.+?\.tar)#(\d{1,18})\+(\d{1,18})/.*", re.IGNORECASE | re.DOTALL)
_IN_PARQUET = re.compile(r"(.+\.parquet)#(\d{1,9}):(\d{1,9})", re.IGNORECASE | re.DOTALL)
_LARGEST_GROUP_BYTES = 2**31
_FETCH_AGAIN = "Copy or download it again"
_held = threading.local()  # the row group that this thread read last


class TarMember(NamedTuple):
    name: str
    start: int
    size: int

    def path_in(self, archive: Location) -> str:
        return f"{archive}#{self.start}+{self.size}/{self.name}"


def file_of(path: str) -> str:
    """The file that holds the clip, which is mostly the clip's own."""
    inside = "#" in path and (_IN_TAR.fullmatch(path) or _IN_PARQUET.fullmatch(path))
    return inside[1] if inside else path


def read_together(path: str) -> tuple[str, str] | None:
    """The same for clips of which one cannot be read without the others."""
    inside = "#" in path and _IN_PARQUET.fullmatch(path)
    return (inside[1], inside[2]) if inside else None


def group_numbering() -> Callable[[str], int]:
    """Gives the clips that are `read_together` one number, from 1 in the order of asking. Other clips get 0."""
    numbers: dict[object, int] = {None: 0}
    return lambda path: numbers.setdefault(read_together(path), len(numbers))


@contextmanager
def byte_ranges(path: str) -> Iterator[tuple[Callable[[int, int], bytes], int]]:
    """A function that reads so many of a clip's bytes from a place, and the clip's size."""
    if read_together(path):
        content = read_clip(path)
        yield lambda start, count: content[start : start + count], len(content)
        return
    inside = "#" in path and _IN_TAR.fullmatch(path)
    file, first, size = (inside[1], int(inside[2]), int(inside[3])) if inside else (path, 0, 0)

    def span(start: int, count: int) -> range:
        return range(first + start, first + min(size, start + count))

    if is_url(file):
        stored = ObjectPath(file)
        size = size if inside else stored.stat().size
        yield lambda *place: stored.read_bytes(wanted) if (wanted := span(*place)) else b"", size
        return
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait for its writer
    try:
        size = size if inside else os.fstat(descriptor).st_size
        yield lambda start, count: os.pread(descriptor, len(span(start, count)), first + start), size
    finally:
        os.close(descriptor)


def read_clip(path: str) -> bytes:
    if inside := _IN_TAR.fullmatch(path):
        archive, start, size = locate(inside[1]), int(inside[2]), int(inside[3])
        if isinstance(archive, ObjectPath):
            return archive.read_bytes(range(start, start + size)) if size else b""
        with archive.open("rb") as file:
            file.seek(start)
            return file.read(min(size, archive.stat().st_size))
    inside = _IN_PARQUET.fullmatch(path)
    assert inside
    clips = _row_group(locate(inside[1]), int(inside[2]))
    if int(inside[3]) >= len(clips):
        raise UnusableAudio(f"{inside[1]} has no row {inside[2]}:{inside[3]}")
    return clips[int(inside[3])].as_py() or b""


def version(location: Location) -> tuple[Any, ...]:
    """It changes with the content. Copying tools keep the modification time, but nothing keeps the change time."""
    if isinstance(location, ObjectPath):
        return location.stat()
    status = location.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def opened(path: Location) -> Iterator[IO[bytes]]:
    """A shard, for reading its list of clips."""
    note_read(path)
    try:
        with path.open("rb", 1 << 16) as file:
            if file.read(64).startswith(b"version https://git-lfs"):
                raise BadInput(f"{path} only points to a file in Git LFS. Fetch that with `git lfs pull`.")
            file.seek(0)
            yield file
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def tar_members(path: Location, file: IO[bytes]) -> Iterator[TarMember]:
    """Its plain files, without hidden ones such as macOS's `._NAME`. Archives may have been joined with `cat`."""
    if file.read(2) == b"\x1f\x8b":
        raise BadInput(f"{path} is compressed, so its clips cannot be read in place. Run gunzip on it.")
    start = 0
    while True:
        file.seek(start)
        try:
            archive = tarfile.TarFile(fileobj=file)
            for each in archive:
                if each.isreg() and "/." not in f"/{(name := each.name.removeprefix('./'))}":
                    yield TarMember(name, each.offset_data, each.size)
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes any bad header for the end
                raise tarfile.ReadError
        except tarfile.TarError:
            raise BadInput(f"{path} is not a tar file, or is damaged or cut short. {_FETCH_AGAIN}.") from None
        while (block := file.read(tarfile.BLOCKSIZE)) and not any(block):
            pass
        if not block:
            return
        start = file.tell() - len(block)


@contextmanager
def parquet_file(path: Location) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise missing_extra("parquet", str(path)) from None
    with opened(path) as file:
        try:
            yield ParquetFile(file, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            raise BadInput(f"{path} is not a Parquet file, or is damaged or cut short. {_FETCH_AGAIN}.") from None


def audio_column(path: Location, table: Any) -> int:
    """The place of the clips' bytes among the file's leaf columns. Hugging Face keeps them in `NAME.bytes`."""
    found = {
        column.path.removesuffix(".bytes"): place
        for place, column in enumerate(table.schema)
        if column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
        if not column.max_repetition_level
    }
    if "audio" in found or len(found) == 1:
        return found["audio"] if "audio" in found else next(iter(found.values()))
    problem = f"several columns of bytes ({', '.join(found)})" if found else "no column of audio files' bytes"
    raise BadInput(f"{path} has {problem}. Keep the clips in one named audio, as Hugging Face's Audio feature does.")


def _row_group(path: Location, group: int) -> Any:
    if getattr(_held, "key", None) != (key := (path, version(path), group)):
        _held.key = _held.clips = None
        with parquet_file(path) as table:
            if group >= table.num_row_groups:
                return ()
            place = audio_column(path, table)
            if table.metadata.row_group(group).column(place).total_uncompressed_size > _LARGEST_GROUP_BYTES:
                raise BadInput(f"{path} has a row group of over 2 GiB. Write it again with about 100 clips in each.")
            column = table.read_row_group(group, [table.schema.column(place).path], use_threads=False)
        _held.key, _held.clips = key, column.flatten().column(0)
    return _held.clips
