"""Holding a run's folder against other runs, and appending to its log, on a disk or in a bucket."""

import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ps_trainer.errors import Failure
from ps_trainer.files import atomic_write, write_text
from ps_trainer.report import console
from ps_trainer.storage.paths import Location, ObjectPath

_LOCK, EVENTS = ".lock", "events.jsonl"
RENEW_SECONDS = 4.0  # Cloud Storage takes one write a second to an object
_RENEWALS_MISSED = 4


def held_folder(folder: Location) -> "DiskFolder | BucketFolder":
    return BucketFolder(folder) if isinstance(folder, ObjectPath) else DiskFolder(folder)


class DiskFolder:
    def __init__(self, folder: Path) -> None:
        self._folder, self._appending = folder, threading.Lock()
        self._lock = FileLock(folder / _LOCK)  # the kernel releases a dead process's lock

    def acquire(self) -> bool:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return False
        return True

    def append(self, line: bytes) -> None:
        with self._appending, (self._folder / EVENTS).open("a+b") as file:
            if file.tell():
                file.seek(-1, 2)
                line = line if file.read(1) == b"\n" else b"\n" + line  # a killed run can leave half a line
            file.write(line)

    def release(self) -> None:
        self._lock.release()


class BucketFolder:
    """Objects cannot be locked or appended to. So a thread rewrites the lock, and the log when it has grown."""

    def __init__(self, folder: ObjectPath) -> None:
        self._folder, self._lock = folder, folder / _LOCK
        self._lines: list[bytes] = []
        self._lines_written = 0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> bool:
        if holder := _content(self._lock):
            console.say(f"{self._folder} is locked. Waiting to see whether that run is still alive")
            deadline = time.monotonic() + _RENEWALS_MISSED * RENEW_SECONDS
            while (now := _content(self._lock)) == holder and time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 4)
            if now not in (holder, b""):
                return False
        write_text(self._lock, mine := secrets.token_hex(8))
        time.sleep(RENEW_SECONDS / 4)  # of two runs that start together, the later write wins
        if _content(self._lock) != mine.encode():
            return False
        self._lines, self._lines_written = [_content(self._folder / EVENTS)], 1
        self._renewer.start()
        return True

    def append(self, line: bytes) -> None:
        self._lines.append(line)

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        try:
            self._write_log()
            self._lock.unlink(missing_ok=True)
        except (Failure, OSError) as error:
            console.warn(f"The last events are not in {self._folder / EVENTS}: {error}")

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Failure, OSError):  # the next checkpoint reports an outage that lasts
                write_text(self._lock, secrets.token_hex(8))
                self._write_log()

    def _write_log(self) -> None:
        if len(lines := list(self._lines)) > self._lines_written:
            with atomic_write(self._folder / EVENTS) as file:
                file.writelines(lines)
            self._lines_written = len(lines)


def _content(path: ObjectPath) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
