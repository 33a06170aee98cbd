"""Batches by number. The chief's graph asks for one, and the worker's own process reads it from its own disk."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer import tf_private
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.profiler import Profiler
from ps_trainer.errors import Failure
from ps_trainer.tasks.base import Batch, Task
from ps_trainer.tasks.registry import create_task
from ps_trainer.tf_setup import LARGE_MODEL, keep_freed_memory

_TOKEN = "ps_trainer_feed"
# A Python exception reaches the chief as text, inside TensorFlow's own message.
_MARK = "<ps-trainer>"
_first_feed: "Future[Feed]" = Future()


def fetch_batch(
    task: Task, epoch: tf.Tensor, upcoming: tf.Tensor, left_out: tf.Tensor, sized: Mapping[str, Any]
) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
    """In a graph: the index of the worker that runs it, and the first of the `upcoming` batches.

    Every request names the clips that are `left_out` of the plan, and the settings that the chief has `sized`, so that
    a restarted worker knows them too.
    """
    specs, request = (tf.TensorSpec([], tf.int64), *task.batch_spec), [epoch, upcoming, left_out, json.dumps(sized)]
    values = tf.raw_ops.PyFunc(input=request, token=_TOKEN, Tout=[spec.dtype for spec in specs])
    for value, spec in zip(values, specs, strict=True):
        value.set_shape(spec.shape)
    return values[0], tuple(values[1:])


def this_worker() -> tf.Tensor:
    """In a graph: the index of the worker that runs it."""
    no_batches = [np.int64(0), np.zeros(0, np.int64), np.zeros(0, np.int64), ""]
    return tf.ensure_shape(tf.raw_ops.PyFunc(input=no_batches, token=_TOKEN, Tout=[tf.int64])[0], [])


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
        self._task, self._corpus, self._worker, self._ahead = task, corpus, worker, ahead
        self._whole_corpus, self._left_out = corpus, np.zeros(0, np.int64)
        self._plan = lru_cache(maxsize=4)(lambda epoch: self._task.plan(self._corpus, epoch))
        self._reader = ThreadPoolExecutor(1)
        self._prepared: dict[tuple[int, int], Future[Batch]] = {}
        self.batches_served = 0
        tf_private.register_py_func(_TOKEN, self.answer)
        if not _first_feed.done():
            _first_feed.set_result(self)

    def fetch(self, epoch: int, upcoming: Sequence[int]) -> Batch:
        """Numbers past the epoch's end count on into the next epochs."""
        if self._profiler:
            self._profiler.before_batch(self.batches_served)
        batches = len(self._plan(epoch))
        # Past the end of its assignment, a worker's best guess is the batch that follows.
        numbers = upcoming if upcoming[1:] else (upcoming[0], upcoming[0] + 1)
        wanted = [divmod(epoch * batches + number, batches) for number in numbers]
        self._prepared = {
            place: self._prepared.get(place) or self._prepare(*place)
            for place in dict.fromkeys(wanted[: 1 + self._ahead])
        }
        self.batches_served += 1
        return self._prepared.pop(wanted[0]).result()

    def close(self) -> None:
        if self._profiler:
            self._profiler.finish(self.batches_served)

    def answer(self, epoch: Any, upcoming: Any, left_out: Any, sized: bytes) -> list[Any]:
        if not upcoming.size:
            return [np.int64(self._worker)]
        if self._resize and sized != self._sized:
            self._task, self._sized, self._prepared = self._resize(json.loads(sized)), sized, {}
            self._plan.cache_clear()
        if not np.array_equal(left_out, self._left_out):
            self._corpus, self._prepared = self._whole_corpus.without(left_out.tolist()), {}
            self._plan.cache_clear()
            self._left_out = left_out.copy()
        try:
            return [np.int64(self._worker), *self.fetch(int(epoch), upcoming.tolist())]
        except MemoryError:
            raise RuntimeError(f"Out of memory on /job:worker/replica:0/task:{self._worker}") from None
        except Failure as failure:
            raise RuntimeError(f"{_MARK}Worker {self._worker} cannot read a batch: {failure}{_MARK}") from None

    def _prepare(self, epoch: int, number: int) -> Future[Batch]:
        return self._reader.submit(self._task.collate, self._corpus, self._plan(epoch)[number], epoch)


def start_feeding(settings: Settings, task: Task, corpus: Corpus, index: int, hardware: Hardware) -> Feed:
    """Make this process a worker."""
    keep_freed_memory(large_blocks=sum(math.prod(spec.shape) for spec in task.weight_specs.values()) < LARGE_MODEL)
    batches = hardware.devices * settings.accumulation_steps  # in a step
    folder = settings.profile_dir and settings.profile_dir / f"worker-{index}"
    profiler = Profiler(folder, settings.profile_steps * batches) if folder else None

    def resize(values: dict[str, Any]) -> Task:
        return create_task(settings.with_stored(values), task.state())

    return Feed(task, corpus, index, 2 * batches, profiler, resize)
