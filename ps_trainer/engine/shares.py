"""Which worker a batch is meant for, so that each mostly gets the clips that its cache holds already.

The shelves of the training set are dealt round the listed workers. Those of a worker that is away pass to the others,
and one that has joined takes some from each. No other shelf changes hands.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.tasks.base import Task, shelves_of

Holder = Callable[[int], int]  # of a batch, by its number


class Shares:
    def __init__(self, task: Task | None = None, corpus: Corpus | None = None, listed: int = 1) -> None:
        """With no shelves, the workers simply take turns."""
        self._shelves, self._listed = shelves_of(task, corpus) if task and corpus else None, listed
        self._holders = lru_cache(maxsize=2)(self._holders_among)

        @lru_cache(maxsize=4)
        def plan(epoch: int) -> list[Indices]:
            assert task and corpus
            return task.plan(corpus, epoch)

        self.plan = plan

    def holder(self, epoch: int, workers: Sequence[int]) -> Holder:
        """Numbers count on into the next epochs."""
        if self._shelves is None or len(workers) == 1:
            return lambda number: workers[number % len(workers)]
        holders, shelves, batches = self._holders(tuple(workers)), self._shelves, len(self.plan(epoch))
        return lambda number: holders[shelves[self.plan(epoch + number // batches)[number % batches][0]]]

    def _holders_among(self, workers: tuple[int, ...]) -> list[int]:
        assert self._shelves is not None
        count = int(self._shelves.max()) + 1
        bids = np.stack([np.random.PCG64(worker).random_raw(count) for worker in workers])
        winners, homes = np.array(workers)[bids.argmax(0)], np.arange(count) % self._listed
        return np.where(np.isin(homes, workers) & (winners < self._listed), homes, winners).tolist()  # type: ignore[no-any-return]


def deal(numbers: Iterable[int], holder: Holder, quotas: Mapping[int, int]) -> dict[int, list[int]]:
    """Each worker's batches: its own as far as its quota goes, and then what the others have left over."""
    hands, left_over = {worker: list[int]() for worker in quotas}, deque[int]()
    for number in numbers:
        worker = holder(number)
        (hands[worker] if len(hands.get(worker, ())) < quotas.get(worker, 0) else left_over).append(number)
    for worker, hand in hands.items():
        hand += [left_over.popleft() for _ in range(min(len(left_over), quotas[worker] - len(hand)))]
    return hands


def deal_a_step(numbers: Sequence[int], holder: Holder, workers: Sequence[int], devices: int) -> dict[int, list[int]]:
    """A batch for each device of the first workers, as far as the batches go."""
    quotas = {worker: len(numbers[place * devices : (place + 1) * devices]) for place, worker in enumerate(workers)}
    return deal(numbers, holder, {worker: quota for worker, quota in quotas.items() if quota})
