"""Paths on a disk, or in a bucket."""

import errno
import io
import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ps_trainer.errors import BadInput, Failure
from ps_trainer.storage.services import Service, Stat, connect, in_short

_PART_BYTES, _MOST_PARTS = 8 << 20, 10_000  # a request that fails is repeated whole. The count is S3's limit
_UPLOAD_SECONDS, _SLOWEST_BYTES_PER_SECOND = 600, 32 << 10
_OUTAGE_FIX = "Check the network, the endpoint and this machine's credentials"

THREADS_FOR_A_BUCKET = 10  # which mostly wait, and as many as a client keeps connections

# Each is called before an object is written or deleted, and raises if this process may not do that.
write_guards: list[Callable[["ObjectPath"], None]] = []


@dataclass(frozen=True, order=True)
class ObjectPath:
    """The part of `pathlib.Path` that makes sense for objects.

    A missing or forbidden object raises `OSError`, as a file does. An outage, a cut download and expired credentials
    raise `Failure`, so that nobody takes them for a bad clip or a damaged checkpoint.
    """

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "ObjectPath":
        scheme, _, path = self.url.partition("://")
        bucket, _, key = path.partition("/")
        return ObjectPath(f"{scheme}://{bucket}{posixpath.normpath(f'/{posixpath.join(key, name)}')}".rstrip("/"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def parent(self) -> "ObjectPath":
        return self / ".."

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Objects need no folders."""

    def stat(self) -> Stat:
        with self._service() as (service, path):
            if "/" not in path:  # a bucket itself is a folder, and no object
                raise FileNotFoundError
            return service.stat(path)

    def read_bytes(self, span: range | None = None, version: str | None = None) -> bytes:
        """All of it in one request, or a span that lies within it."""
        with self._service() as (service, path):
            content: bytes = service.read(path, span, version) if span else service.fs.cat_file(path, max_concurrency=1)
            if span and len(content) < len(span):
                raise EOFError(f"Only {len(content)} of {len(span)} bytes arrived")
            return content

    def open(self, mode: str, buffering: int = _PART_BYTES) -> IO[bytes]:
        """For reading. It fetches only the parts that are read, and all from one version of the object."""
        assert mode == "rb"
        return io.BufferedReader(_RangeReader(self), buffering)

    def upload(self, file: IO[bytes]) -> None:
        """Sends an open file on a disk, part by part. The object appears only once all of it has arrived."""
        self._check_guards()
        size = file.seek(0, os.SEEK_END)
        with self._service() as (service, path):
            service.fs.put_file(
                f"/dev/fd/{file.fileno()}",  # a staged file has no name, so that a killed run leaves nothing behind
                path,
                chunksize=_PART_BYTES * (1 + size // (_PART_BYTES * _MOST_PARTS)),
                timeout=_UPLOAD_SECONDS + size / _SLOWEST_BYTES_PER_SECOND,
            )

    def write_if(self, content: bytes, version: str | None) -> bool:
        """Only if the object still has that version, or for None, only if there is no object."""
        try:
            with self._service() as (service, path):
                service.fs.pipe_file(path, content, **service.precondition(version))
        except _Replaced:
            return False
        except FileNotFoundError:
            if version is None:  # then it is the bucket that is missing
                raise
            return False
        return True

    def unlink(self, *, missing_ok: bool = False) -> None:
        self._check_guards()
        try:
            with self._service() as (service, path):
                service.fs.rm_file(path)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def names_below(self) -> list[str]:
        """Of every object at any depth, relative to this path."""
        with self._service() as (service, path):
            bucket, _, prefix = f"{path}/".partition("/")
            found = service.fs.find(bucket, prefix=prefix)
            return [name.removeprefix(f"{path}/") for name in found if not name.endswith("/")]

    def _check_guards(self) -> None:
        for guard in tuple(write_guards):
            guard(self)

    @contextmanager
    def _service(self) -> Iterator[tuple[Service, str]]:
        """The service, and this path as fsspec spells it. Errors in the block become `OSError` or `Failure`."""
        scheme, _, path = self.url.partition("://")
        if not path.partition("/")[0]:
            raise BadInput(f"{scheme}:// names no bucket. Write {scheme}://BUCKET/PATH.")
        service = None
        try:
            service = connect(scheme, os.getpid())
            yield service, path
        except Failure:
            raise
        except Exception as error:
            cause = service and service.explain(error, path)
            if service and isinstance(error, FileNotFoundError):
                cause = OSError(errno.ENOENT, "")
            if not isinstance(cause, OSError):
                cause = cause or f"{in_short(error) or 'No answer'}. {_OUTAGE_FIX}"
                raise Failure(f"Cannot reach {self}: {cause}, then run the same command.") from None
            if cause.errno == errno.ESTALE:
                raise _Replaced(f"{self} was replaced while it was being read. Run the same command again.") from None
            detail = f" ({cause.strerror})" if cause.strerror else ""
            raise OSError(cause.errno, os.strerror(cause.errno or 0) + detail, self.url) from None


Location = Path | ObjectPath


def is_url(text: str) -> bool:
    return text.startswith(("gs://", "s3://"))


def locate(text: str) -> Location:
    return ObjectPath(text.rstrip("/")) if is_url(text) else Path(text)


class _Replaced(Failure):
    """The object is not the version that a request named."""


class _RangeReader(io.RawIOBase):
    def __init__(self, path: ObjectPath) -> None:
        self._path, self._position = path, 0
        self._size, self._version = path.stat()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self._size), b""))

    def _next(self, count: int) -> bytes:
        span = range(self._position, min(self._size, self._position + min(count, _PART_BYTES)))
        content = self._path.read_bytes(span, self._version) if span else b""
        self._position += len(content)
        return content
