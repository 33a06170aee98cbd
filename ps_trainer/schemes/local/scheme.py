"""The local scheme: in each round the workers train their own copies, and the ps applies their mean difference.

A round is cut into turns of one or more steps. After its first, a worker draws its turns from one counter, so a faster
machine trains more and none waits long.
A slow worker stops drawing while the others can still cover its last step, and so sits out the shortest rounds.
A closure that is cut off reports nothing, and the batches that it took go into the next round.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.data.audio import Floats
from ps_trainer.engine.graphs import INTEGER, INTEGERS, NUMBERS, traced, when
from ps_trainer.engine.reports import ROWS, no_rows, read_report, report_loop
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.engine.worker_variables import new_name
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.local import rounds
from ps_trainer.schemes.local.chief_copy import ChiefCopy
from ps_trainer.schemes.local.outer import OuterStore
from ps_trainer.schemes.local.shared_scales import SharedScales
from ps_trainer.schemes.local.tuning import RoundTuning, round_growth
from ps_trainer.schemes.local.worker_copy import WorkerCopy
from ps_trainer.schemes.pace import NO_LIMIT, Paces, Slow, limits, own_limit
from ps_trainer.telemetry.steps import StepReport, noting_idle, sharing_network

# A round's phases. In the first and the last, a worker trains while a message travels.
_PULLING, _TRAINING, _PUSHING = range(3)
_SCALES_SHARE = 0.05  # of the traffic, that may go to keeping the snapshots' optimiser state fresh in case of a crash


class _Shape(NamedTuple):
    """Of a round, as the chief plans it."""

    batches: list[int]
    workers: int  # that keep pace
    slow: dict[int, Slow]
    pulling: int  # about the steps that each of those takes during its pull
    pushing: int  # and during its push


class _Round(NamedTuple):
    """What every worker's closure is given."""

    number: tf.Tensor
    epoch: tf.Tensor
    batches: tf.Tensor
    rates: tf.Tensor
    starts: tf.Tensor  # the first step of each turn, and then the number of steps
    phase_ends: tf.Tensor  # each phase ends before this turn
    abreast: tf.Tensor  # the workers that keep pace
    dealt: tf.Tensor  # the first turns, which go to the closures by slot. None do if a slow worker might get one
    last_turns: tf.Tensor  # of the slow workers


class Local:
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        self._stepper, self._backend = stepper, stepper.backend
        settings, workers, buckets = stepper.settings, stepper.backend.workers, stepper.buckets(streamed=False)
        self._tuning = RoundTuning(settings, workers)
        self.rule = UpdateRule(settings, buckets, workers, self._tuning.inner_momentum, self._tuning.decay_share)
        self.rule.scheme_values["outer_momentum"] = self._tuning.momentum
        self._store = OuterStore(self._backend, buckets, settings.local_bits)
        self._chief_copy = ChiefCopy(buckets, self._store, self._tuning.momentum, start)
        self.weights_on, self.moved_bytes = sorted({variable.device for variable in self._store.weights}), 0
        self._turns_drawn = self._backend.zeros((), tf.int64, 0)
        self._round, self._name = 0, new_name()
        self._scales = SharedScales(stepper, self.rule, self._name, start)
        self._scales_due_at, self._may_stop = 0.0, False  # the first in bytes moved
        self._most_steps, self._batch_seconds = settings.local_steps or rounds.DEFAULT_STEPS, 0.0
        self.epochs_at_once = rounds.epochs_at_once(stepper.batches / workers / stepper.devices, self._most_steps)
        self._lanes, self._paces = ThreadPoolExecutor(workers), Paces()
        signature = _Round(INTEGER, INTEGER, INTEGERS, NUMBERS, INTEGERS, INTEGERS, INTEGER, INTEGER, INTEGERS)
        self._closure = traced(lambda slot, *values: self._train_copy(slot, _Round(*values)), INTEGER, *signature)
        self._end_round = traced(self._apply_differences)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        # Steps taken during a push travel with the next one. So that a snapshot holds every step, the last round
        # takes none, and a pause waits for one more short round.
        last: _Shape | None = None
        queue = BatchQueue(batches, lambda: not (last and last.pushing) and pause())
        while last := self._next_round(epoch, queue, is_pausing=pause()):
            began = time.monotonic()
            steps = self._run_round(epoch, last)
            self._batch_seconds = (time.monotonic() - began) / max(1, len(steps))
            self._paces.note(steps)
            queue.settle(last.batches, noting_idle(steps, last.workers), report)
        self._may_stop = pause() or epoch + batches.stop // self._stepper.batches == self._stepper.settings.total_epochs
        return queue.position

    def weights(self) -> Arrays:
        return self._chief_copy.weights()

    def optimiser_state(self) -> Iterator[tuple[str, Floats]]:
        """What compression has left over is not kept. It is less than one round's rounding, and never adds up."""
        if self._may_stop or self.moved_bytes >= self._scales_due_at:
            self.moved_bytes += self._scales.refresh()
            self._scales_due_at = self.moved_bytes + self._scales.refresh_bytes / _SCALES_SHARE
        yield from self._scales.state()
        yield from self._chief_copy.velocity()

    def _next_round(self, epoch: int, queue: BatchQueue, *, is_pausing: bool) -> _Shape | None:
        stepper, settings = self._stepper, self._stepper.settings
        present, slow = self._backend.workers_present(), self._paces.slow()
        slow = slow if len(slow) < present else {}
        workers = present - len(slow)
        abreast = workers * stepper.devices
        done = (epoch * stepper.batches + queue.position) / abreast
        most = 1 if is_pausing else self._most_steps
        longest = rounds.longest_round(done, round_growth(settings, workers), most)
        _, seconds_left = stepper.schedule.clock()
        if longest * abreast * self._batch_seconds > max(0.0, seconds_left):
            longest = max(1, int(seconds_left / (abreast * self._batch_seconds)))
        numbers = queue.take(rounds.round_batches(len(queue), abreast, longest))
        overlaps = settings.local_overlap and self._backend.parameter_servers
        overlapped = rounds.overlapped_steps(len(numbers) / abreast) if overlaps else 0
        overlapped = min(overlapped, settings.local_overlap_steps or overlapped)
        return _Shape(numbers, workers, slow, overlapped, overlapped if queue else 0) if numbers else None

    def _run_round(self, epoch: int, shape: _Shape) -> list[StepReport]:
        numbers, workers, slow, pulling, pushing = shape
        steps = len(numbers[:: self._stepper.devices])
        ends = [pulling * workers, steps - pushing * workers, steps]
        starts = list(range(steps + 1)) if slow else rounds.turn_starts(ends, workers)
        phase_ends = np.searchsorted(starts, ends)
        warmup = self._tuning.least_warmup_steps * self._backend.workers * self._stepper.devices
        rates = [
            self._stepper.schedule.rate(epoch, number, self._tuning.rate_growth, warmup, place * self._batch_seconds)
            for place, number in enumerate(numbers)
        ]
        plan = _Round(
            np.int64(self._round),
            np.int64(epoch),
            np.array(numbers),
            np.array(rates, np.float32) * np.float32(self._tuning.rate_share),
            np.array(starts),
            phase_ends,
            np.int64(workers),
            np.int64(0 if slow else workers),
            limits(slow, lambda worker: phase_ends[_TRAINING] - 1 - worker.lead),
        )
        slots = np.arange(workers + len(slow), dtype=np.int64)
        results = list(self._lanes.map(partial(self._run_closure, plan), slots))
        began = time.monotonic()
        self._end_round()
        on_ps = time.monotonic() - began
        self._round += 1
        self.moved_bytes += sum(pulled for _, pulled, _ in results) + (len(slots) + 1) * self._store.message_bytes
        if not self._backend.parameter_servers:
            return sorted(step for steps, _, _ in results for step in steps)
        return sorted(step for steps, _, seconds in results for step in sharing_network(steps, seconds + on_ps))

    def _run_closure(self, plan: _Round, slot: int) -> tuple[list[StepReport], int, float]:
        """Returns a worker's steps, the bytes that it pulled, and its seconds outside those steps."""
        began = time.monotonic()
        rows, pulled = self._backend.run(self._closure, slot, *plan)
        steps = read_report(rows)
        return steps, int(pulled), time.monotonic() - began - sum(step.seconds for step in steps)

    def _apply_differences(self) -> None:
        self._store.apply(self._tuning.momentum)
        self._turns_drawn.assign(0, read_value=False)
        self._chief_copy.follow()

    def _train_copy(self, slot: tf.Tensor, plan: _Round) -> tuple[tf.Tensor, tf.Tensor]:
        """One worker's round. Returns its report, and the bytes it pulled."""
        copy = WorkerCopy(self._name, self._stepper.device, self.rule, self._store, self._scales, plan.number)
        last_turn = own_limit(plan.last_turns)

        def take_turn(turn: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The steps have a loop of their own, because the ps is told of every pass of a loop that it has a part in.
            first = plan.starts[turn]
            count = tf.cast(plan.starts[turn + 1] - first, tf.int32)
            report = report_loop(
                count, lambda step: (step + 1, self._step(copy, plan, turn, first + tf.cast(step, tf.int64)))
            )
            with tf.control_dependencies([report]):
                return self._draw(plan, last_turn), tf.concat([rows, report], 0)

        def phase(index: tf.Tensor, turn: tf.Tensor, rows: tf.Tensor, pulled: tf.Tensor) -> tuple[tf.Tensor, ...]:
            weights = copy.weights()
            pushed_by_all = tf.size(plan.batches[: plan.starts[plan.phase_ends[_TRAINING]] * self._stepper.devices])
            share = tf.cast(tf.shape(rows)[0] / pushed_by_all, tf.float32)
            # Neither transfer touches a variable that the steps do, so TensorFlow runs them side by side.
            pulled += tf.cond(index == _PULLING, copy.pull, lambda: tf.zeros_like(pulled))
            when(index == _PUSHING, lambda: copy.push(slot, weights, share))
            turn, rows = tf.while_loop(
                lambda turn, _: (turn < plan.phase_ends[index]) & (copy.is_current | (index > _PULLING)),
                take_turn,
                (turn, rows),
                shape_invariants=(tf.TensorShape([]), ROWS),
                parallel_iterations=1,
            )
            when(index == _PULLING, copy.merge)
            return index + 1, turn, rows, pulled

        first_turn = tf.cond(slot < plan.dealt, lambda: slot, lambda: self._draw(plan, last_turn))
        _, _, rows, pulled = tf.while_loop(
            lambda index, *_: index <= _PUSHING,
            phase,
            (_PULLING, first_turn, no_rows(), copy.set_up_bytes),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([]), ROWS, tf.TensorShape([])),
            parallel_iterations=1,
        )
        copy.end_round(after=rows)
        return rows, pulled

    def _draw(self, plan: _Round, last_turn: tf.Tensor) -> tf.Tensor:
        """The next turn. If that is past this worker's last, it is left to the others."""
        counter = self._turns_drawn
        with tf.device(counter.device):
            return tf.cond(
                plan.dealt + counter.read_value() <= last_turn,
                lambda: plan.dealt + tf.raw_ops.ResourceCountUpTo(resource=counter.handle, limit=NO_LIMIT, T=tf.int64),
                lambda: tf.constant(NO_LIMIT, tf.int64),
            )

    def _step(self, copy: WorkerCopy, plan: _Round, turn: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        stepper, devices = self._stepper, self._stepper.devices
        own = plan.batches[step * devices :][:devices]
        # After the rest of this turn, its best guess is the turn that it gets if the workers keep their order.
        guess = plan.starts[tf.minimum(turn + plan.abreast, tf.size(plan.starts, tf.int64) - 1)]
        rest = plan.batches[(step + 1) * devices : plan.starts[turn + 1] * devices]
        later = tf.concat([rest, plan.batches[guess * devices :][:devices]], 0)
        gradient = stepper.gradient(self.rule.buckets, copy.weights(), plan.epoch, own, later)
        rate = plan.rates[step * devices]
        update = partial(copy.model.apply_everywhere, lambda bucket: gradient.parts[bucket.number], gradient.norm, rate)
        return gradient.report([when(gradient.finite, update)], rate=rate)
