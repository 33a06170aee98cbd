"""Handing out an epoch's batch numbers to whichever worker is free."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

# Long enough to hide the few milliseconds of scheduling a closure; short enough to stop or checkpoint promptly.
_ASSIGNMENT_SECONDS = 1.0
LEAST_STEPS = 2  # so that a worker has a batch to read ahead


def steps_to_assign(steps: float, seconds: float) -> int:
    """The length of the next assignment, from the last one's."""
    return max(LEAST_STEPS, int(_ASSIGNMENT_SECONDS * steps / max(seconds, 1e-6)))


class Assignments:
    def __init__(self, workers: int, batches_per_step: int) -> None:
        self._workers, self._batches_per_step = workers, batches_per_step
        self._lanes = ThreadPoolExecutor(workers)
        self._steps = [LEAST_STEPS] * workers

    def hand_out(self, batches: range, pause: Callable[[], bool], run: Callable[[range], None]) -> int:
        """Keep one `run` under way for each worker. Returns, once all have ended, the first batch not handed out."""
        lock = threading.Lock()
        left = batches

        def take(steps: int) -> range:
            nonlocal left
            with lock:
                # Towards the end assignments shrink, so that the workers finish together.
                fair_share = math.ceil(len(left) / self._batches_per_step / (2 * self._workers - 1))
                count = min(steps, fair_share) * self._batches_per_step
                taken, left = left[:count], left[count:]
            return taken

        def lane(index: int) -> None:
            while not pause() and (taken := take(self._steps[index])):
                start = time.monotonic()
                run(taken)
                self._steps[index] = steps_to_assign(len(taken) / self._batches_per_step, time.monotonic() - start)

        for finished in as_completed([self._lanes.submit(lane, index) for index in range(self._workers)]):
            finished.result()
        return batches.stop - len(left)
