"""The parts of an update or a round. Closures go to whichever worker is free, and each then takes a part."""

import threading


class Seats:
    def __init__(self, parts: dict[int, int]) -> None:
        """Each one's number, by the worker that it is meant for."""
        self._free, self._lock = dict(parts), threading.Lock()

    def take(self, worker: int) -> int:
        with self._lock:
            return self._free.pop(worker) if worker in self._free else self._free.popitem()[1]
