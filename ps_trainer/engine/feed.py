"""Batches by number. The chief's graph asks for one, and the worker's own process reads it from its own disk."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer import tf_private
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.profiler import Profiler
from ps_trainer.errors import Failure
from ps_trainer.tasks.base import Batch, Task, weight_count
from ps_trainer.tasks.registry import resized_task
from ps_trainer.tf_setup import LARGE_MODEL, keep_freed_memory

_TOKEN = "ps_trainer_feed"
# A Python exception reaches the chief as text, inside TensorFlow's own message.
_MARK = "<ps-trainer>"
_first_feed: "Future[Feed]" = Future()


class Terms(NamedTuple):
    """What only the chief knows of the batches. Every request carries it, so that a restarted worker knows it too."""

    left_out: Sequence[int] = ()  # indices into the whole training set, of clips that no batch holds
    held_out: Sequence[int] = ()  # the sounds of dev and test, where the training set has not been examined for them
    sized: Mapping[str, Any] | None = None  # the settings that --auto_size chose

    def as_tensors(self) -> list[tf.Tensor]:
        numbers = (np.array(each, np.int64) for each in (self.left_out, self.held_out))
        return [*map(tf.constant, numbers), tf.constant(json.dumps(self.sized or {}))]


def fetch_batch(
    task: Task, epoch: tf.Tensor, upcoming: tf.Tensor, terms: Sequence[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor, tuple[tf.Tensor, ...]]:
    """In a graph: the index of the worker that runs it, a weight, and the first of the `upcoming` batches.

    The weight is 0 if none of that batch's clips is usable, and another stands in for it.
    """
    specs = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.float32), *task.batch_spec
    values = tf.raw_ops.PyFunc(input=[epoch, upcoming, *terms], token=_TOKEN, Tout=[spec.dtype for spec in specs])
    for value, spec in zip(values, specs, strict=True):
        value.set_shape(spec.shape)
    return values[0], values[1], tuple(values[2:])


def hold_requests() -> None:
    """A worker that restarts is sent work as soon as it listens. Make that work wait for its `Feed`."""
    tf_private.register_py_func(_TOKEN, lambda *request: _first_feed.result().answer(*request))


def feed_failure(error: BaseException) -> Failure | None:
    match = re.search(f"{_MARK}([^{{].*?){_MARK}", str(error), re.DOTALL)
    return Failure(match[1]) if match else None


class Feed:
    """Answers `fetch_batch` in this process, and prepares the next batches while the step computes."""

    def __init__(
        self,
        task: Task,
        corpus: Corpus,
        worker: int,
        ahead: int,
        profiler: Profiler | None = None,
        resize: Callable[[dict[str, Any]], Task] | None = None,
    ) -> None:
        self._profiler, self._resize, self._sized = profiler, resize, b"{}"
        self._task, self._corpus, self.worker, self._ahead = task, corpus, worker, ahead
        self._whole_corpus, self._left_out, self._has_held_out = corpus, np.zeros(0, np.int64), False
        self._plan = lru_cache(maxsize=4)(lambda epoch: self._task.plan(self._corpus, epoch))
        self._reader = ThreadPoolExecutor(1)
        self._prepared: dict[tuple[int, int], Future[tuple[bool, Batch]]] = {}
        self.batches_served = 0
        tf_private.register_py_func(_TOKEN, self.answer)
        if not _first_feed.done():
            _first_feed.set_result(self)

    def fetch(self, epoch: int, upcoming: Sequence[int]) -> tuple[bool, Batch]:
        """Whether any of its clips is usable, and the batch. Numbers count on into the next epochs."""
        if self._profiler:
            self._profiler.before_batch(self.batches_served)
        batches = len(self._plan(epoch))
        wanted = [divmod(epoch * batches + number, batches) for number in upcoming[: 1 + self._ahead]]
        for place in self._prepared.keys() - wanted:
            self._prepared[place].cancel()
        self._prepared = {
            place: self._prepared.get(place) or self._reader.submit(self._read, *place)
            for place in dict.fromkeys(wanted)
        }
        self.batches_served += 1
        return self._prepared.pop(wanted[0]).result()

    def close(self) -> None:
        if self._profiler:
            self._profiler.finish(self.batches_served)

    def answer(self, epoch: Any, upcoming: Any, left_out: Any, held_out: Any, sized: bytes) -> list[Any]:
        if self._corpus.first_use and not self._has_held_out:
            self._corpus.first_use.hold_out(held_out)
            self._has_held_out = True
        if self._resize and sized != self._sized:
            self._task, self._sized, self._prepared = self._resize(json.loads(sized)), sized, {}
            self._plan.cache_clear()
        if not np.array_equal(left_out, self._left_out):
            self._corpus, self._prepared = self._whole_corpus.without(left_out.tolist()), {}
            self._plan.cache_clear()
            self._left_out = left_out.copy()
        try:
            is_usable, batch = self.fetch(int(epoch), upcoming.tolist())
        except MemoryError:
            raise RuntimeError(f"Out of memory on /job:worker/replica:0/task:{self.worker}") from None
        except Failure as failure:
            raise RuntimeError(f"{_MARK}Worker {self.worker} cannot read a batch: {failure}{_MARK}") from None
        return [np.int64(self.worker), np.float32(is_usable), *batch]

    def _read(self, epoch: int, number: int) -> tuple[bool, Batch]:
        corpus, plan = self._corpus, self._plan(epoch)
        usable = corpus.usable(plan[number])
        indices = usable if len(usable) else corpus.first_usable(plan, number + 1)
        return bool(len(usable)), self._task.collate(corpus, indices, epoch)


def start_feeding(settings: Settings, task: Task, corpus: Corpus, index: int, hardware: Hardware) -> Feed:
    """Make this process a worker."""
    keep_freed_memory(large_blocks=weight_count(task.weight_specs) < LARGE_MODEL)
    batches = hardware.devices * settings.accumulation_steps  # in a step
    folder = settings.profile_dir and settings.profile_dir / f"worker-{index}"
    profiler = Profiler(folder, settings.profile_steps * batches) if folder else None

    def resize(values: dict[str, Any]) -> Task:
        return resized_task(task, settings.with_stored(values))

    return Feed(task, corpus, index, 2 * batches, profiler, resize)
