"""Handing out an epoch's batch numbers to whichever worker is free, and if possible those that are meant for it."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from ps_trainer.engine.shares import Holder
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.pace import Paces, Slow
from ps_trainer.telemetry.steps import StepReport

# Long enough to hide the few milliseconds of scheduling a closure; short enough to stop or checkpoint promptly.
_ASSIGNMENT_SECONDS = 1.0
LEAST_STEPS = 2  # so that a worker has a batch to read ahead
_ASSIGNMENTS_AHEAD = 2  # for each worker, that may wait for it before the others take them

Take = Callable[[int], tuple[list[int], list[int]]]  # a worker's batches, and those that it is likely to get next


def steps_to_assign(steps: float, seconds: float) -> int:
    """The length of the next assignment, from the last one's."""
    return max(LEAST_STEPS, int(_ASSIGNMENT_SECONDS * steps / max(seconds, 1e-6)))


class Assignments:
    def __init__(self, present: Callable[[], tuple[int, ...]], batches_per_step: int) -> None:
        self._present, self._batches_per_step = present, batches_per_step
        self._steps: defaultdict[int, int] = defaultdict(lambda: LEAST_STEPS)
        self._paces, self._slow, self._settled = Paces(), dict[int, Slow](), 0
        self._lock = threading.Lock()
        self._waiting, self._waiting_count = defaultdict[int, deque[int]](deque), 0  # have left the queue, by worker

    def hand_out(
        self,
        queue: BatchQueue,
        holder: Callable[[tuple[int, ...]], Holder],
        start: Callable[[Take], Future[tuple[list[StepReport], float]]],
        report: Callable[[StepReport], None],
    ) -> None:
        """Keeps one assignment under way for each worker. Each gives its steps, and the seconds that it took."""
        ended, running = SimpleQueue[Future[tuple[list[StepReport], float]]](), 0
        while True:
            while running < len(self._present()) and (self._waiting_count or queue.has_more()):
                start(partial(self._take, queue, holder)).add_done_callback(ended.put)
                running += 1
            if not running:
                return
            steps, seconds = ended.get().result()
            running -= 1
            self._note(steps, seconds)
            for step in steps:
                report(step)

    def _note(self, steps: list[StepReport], seconds: float) -> None:
        self._paces.note(steps)
        if steps:
            self._steps[steps[0].worker] = steps_to_assign(len(steps) / self._batches_per_step, seconds)
        self._settled += 1
        if self._settled % len(present := self._present()) == 0:
            self._slow = self._paces.slow(present)

    def _take(
        self, queue: BatchQueue, holder: Callable[[tuple[int, ...]], Holder], worker: int
    ) -> tuple[list[int], list[int]]:
        with self._lock:
            present, each, own = self._present(), self._batches_per_step, self._waiting[worker]
            left, whose = (len(queue) + self._waiting_count) / each, holder(present)
            if (slow := self._slow.get(worker)) and left <= slow.lead:
                return [], []
            # Towards the end assignments shrink, so that the workers finish together.
            count = each * min(
                self._steps[worker], math.ceil(left / (2 * len(present) - 1) / (slow.times if slow else 1))
            )
            wanted = count + each * (len(present) > 1)
            while len(own) < wanted and self._waiting_count < _ASSIGNMENTS_AHEAD * wanted * len(present):
                if not (fresh := queue.take(each)):
                    break
                for number in fresh:
                    self._waiting[whose(number)].append(number)
                self._waiting_count += len(fresh)
            numbers: list[int] = []
            while self._waiting_count and len(numbers) < count:
                source = own or max(self._waiting.values(), key=len)
                taken = [source.popleft() for _ in range(min(len(source), count - len(numbers)))]
                numbers, self._waiting_count = numbers + taken, self._waiting_count - len(taken)
            following = (number for number in range(queue.position, queue.position + each) if whose(number) == worker)
            return numbers, [*own][:each] or [*following]
