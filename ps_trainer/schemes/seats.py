"""The parts of an update or a round. Closures go to whichever worker is free, and each then takes a part."""

import threading
from typing import Generic, TypeVar

Part = TypeVar("Part")


class Seats(Generic[Part]):
    def __init__(self, parts: dict[int, Part]) -> None:
        """Each by the worker that it is meant for."""
        self._free, self._lock = dict(parts), threading.Lock()

    def take(self, worker: int) -> Part:
        with self._lock:
            return self._free.pop(worker) if worker in self._free else self._free.popitem()[1]
