"""The local scheme: in each round the workers train their own copies, and the ps applies their mean difference.

A round is cut into turns of one or more steps. A worker is dealt its first, and claims the others from the ps.
A slow worker stops claiming while the others can still cover its last step, and so sits out the shortest rounds.
A closure that is cut off reports nothing, and the batches that it took go into the next round.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.data.audio import Floats
from ps_trainer.engine.backend import Arguments, Outcome
from ps_trainer.engine.graphs import INTEGER, INTEGERS, traced, when
from ps_trainer.engine.reports import ROWS, no_rows, read_report, report_loop
from ps_trainer.engine.shares import Holder, deal, deal_a_step
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.engine.worker_variables import new_name
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.local import rounds
from ps_trainer.schemes.local.chief_copy import ChiefCopy
from ps_trainer.schemes.local.outer import OuterStore
from ps_trainer.schemes.local.shared_scales import SharedScales
from ps_trainer.schemes.local.tuning import RoundTuning, round_growth
from ps_trainer.schemes.local.turns import EMPTY_TURN, NO_TURN, PULLING, PUSHING, Posted, Turn, Turns
from ps_trainer.schemes.local.worker_copy import REHEARSAL, WorkerCopy
from ps_trainer.schemes.pace import Paces, Slow
from ps_trainer.schemes.seats import Seats
from ps_trainer.telemetry.steps import StepReport, noting_idle, sharing_network

_PACKED = tf.TensorSpec([None], tf.float64)
_SCALES_SHARE = 0.05  # of the traffic, that may go to keeping the snapshots' optimiser state fresh in case of a crash


class _Shape(NamedTuple):
    """Of a round, as the chief plans it."""

    batches: list[int]
    following: int  # the batch with which the next round starts
    workers: list[int]  # that keep pace
    slow: dict[int, Slow]
    pulling: int  # about the steps that each of those takes during its pull
    pushing: int  # and during its push


class _Part(NamedTuple):
    """Of a round: what one worker's closure is given."""

    claimant: Any  # see `Turns.claim`
    epoch: Any
    first_turn: Any
    pushed_by_all: Any  # the batches that the workers train before they push
    later: Any  # those that it is likely to get first in the next round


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
        self._turns, self._newcomers = Turns(self._backend), set[int]()
        self._round, self._name = 0, new_name()
        self._scales = SharedScales(stepper, self.rule, self._name, start)
        self._scales_due_at, self._may_stop = 0.0, False  # the first in bytes moved
        self._most_steps, self._batch_seconds = settings.local_steps or rounds.DEFAULT_STEPS, 0.0
        self.epochs_at_once = rounds.epochs_at_once(stepper.batches / workers / stepper.devices, self._most_steps)
        self._paces = Paces()
        signature = _Part(INTEGERS, INTEGER, _PACKED, INTEGER, INTEGERS)
        self._closure = traced(lambda *values: self._train_copy(_Part(*values)), *signature)
        self._end_round = traced(self._apply_differences)

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        # Steps taken during a push travel with the next one. So that a snapshot holds every step, the last round
        # takes none, and a pause waits for one more short round.
        last: _Shape | None = None
        per_epoch = self._stepper.batches
        queue, unreported = BatchQueue(batches, lambda: not (last and last.pushing) and pause()), list[StepReport]()
        while last := self._next_round(epoch, queue, is_pausing=pause()):
            began = time.monotonic()
            steps = self._run_round(epoch, last)
            self._batch_seconds = (time.monotonic() - began) / max(1, len(steps))
            self._paces.note(steps)
            queue.settle(last.batches, noting_idle(steps, len(last.workers)), unreported.append)
            # An epoch is counted whole before the next, though some of its batches may be trained a round late.
            unreported.sort(reverse=True)
            while unreported and unreported[-1].batch // per_epoch <= queue.first_untrained // per_epoch:
                report(unreported.pop())
        self._may_stop = pause() or epoch + batches.stop // per_epoch == self._stepper.settings.total_epochs
        return queue.position

    def rehearse(self, worker: int) -> None:
        self._newcomers.add(worker)
        nothing = _Part(np.array([REHEARSAL, 0, 0]), np.int64(0), NO_TURN, np.int64(1), np.zeros(0, np.int64))
        self._backend.run_on(worker, self._closure, *nothing)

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
        slow = self._paces.slow(present := self._backend.present())
        workers = [worker for worker in present if worker not in slow]
        abreast = len(workers) * stepper.devices
        done = (epoch * stepper.batches + queue.position) / abreast
        most = 1 if is_pausing else self._most_steps
        longest = rounds.longest_round(done, round_growth(settings, len(workers)), most)
        _, seconds_left = stepper.schedule.clock()
        if longest * abreast * self._batch_seconds > max(0.0, seconds_left):
            longest = max(1, int(seconds_left / (abreast * self._batch_seconds)))
        numbers = queue.take(rounds.round_batches(len(queue), abreast, longest))
        overlaps = settings.local_overlap and self._backend.parameter_servers
        overlapped = rounds.overlapped_steps(len(numbers) / abreast) if overlaps else 0
        overlapped = min(overlapped, settings.local_overlap_steps or overlapped)
        return (
            _Shape(numbers, queue.position, workers, slow, overlapped, overlapped if queue else 0) if numbers else None
        )

    def _run_round(self, epoch: int, shape: _Shape) -> list[StepReport]:
        devices, everyone = self._stepper.devices, [*shape.workers, *shape.slow]
        holder = self._stepper.shares.holder(epoch, shape.workers)
        posted = self._post(epoch, shape, holder)
        following = range(shape.following, shape.following + len(shape.workers) * devices)
        later = deal_a_step(following, holder, shape.workers, devices)
        before_push = len(shape.batches) - shape.pushing * len(shape.workers) * devices
        seats = Seats({worker: slot for slot, worker in enumerate(everyone)})

        def part(worker: int) -> _Part:
            slot, slow = seats.take(worker), shape.slow.get(worker)
            most_claims = before_push // devices - 1 - slow.lead if slow else len(posted.turns)
            # The others would wait for one that is slow, or that has all the weights to pull first.
            first_turn = EMPTY_TURN if slow or worker in self._newcomers else posted.first_turn(slot, 2 * devices)
            self._newcomers.discard(worker)
            claimant, its_later = np.array([self._round, slot, most_claims]), np.array(later.get(worker, []), np.int64)
            return _Part(claimant, np.int64(epoch), first_turn, np.int64(before_push), its_later)

        def after_a_fault(arguments: Arguments) -> _Part:
            """It runs again only to blank its slot, which the others need not wait long for."""
            return _Part(*arguments)._replace(first_turn=EMPTY_TURN)

        self._store.make_slots(len(everyone))
        closures = [self._backend.submit(self._closure, part, after_a_fault) for _ in everyone]
        results = [_read(each.result()) for each in as_completed(closures)]
        began = time.monotonic()
        self._end_round()
        on_ps = time.monotonic() - began
        self._round += 1
        self.moved_bytes += sum(pulled for _, pulled, _ in results) + (len(everyone) + 1) * self._store.message_bytes
        if not self._backend.parameter_servers:
            return sorted(step for steps, _, _ in results for step in steps)
        return sorted(step for steps, _, seconds in results for step in sharing_network(steps, seconds + on_ps))

    def _post(self, epoch: int, shape: _Shape, holder: Holder) -> Posted:
        """Cuts the round into turns, and fills each with batches that are meant for its worker."""
        stepper, numbers, workers = self._stepper, shape.batches, shape.workers
        steps = len(numbers[:: stepper.devices])
        ends = [shape.pulling * len(workers), steps - shape.pushing * len(workers), steps]
        starts = range(steps + 1) if shape.slow else rounds.turn_starts(ends, len(workers))
        bounds, ends = ([min(len(numbers), stepper.devices * step) for step in each] for each in (starts, ends))
        sizes = np.diff(bounds)
        quotas = {worker: int(sizes[slot :: len(workers)].sum()) for slot, worker in enumerate(workers)}
        hands = list(map(iter, deal(numbers, holder, quotas).values()))
        dealt = [next(hands[turn % len(hands)]) for turn, size in enumerate(sizes) for _ in range(size)]
        warmup = self._tuning.least_warmup_steps * self._backend.workers * stepper.devices
        rates = [
            stepper.schedule.rate(epoch, number, self._tuning.rate_growth, warmup, place * self._batch_seconds)
            for place, number in enumerate(numbers)
        ]
        posted = Posted.of(
            bounds, ends, np.stack([dealt, np.multiply(rates, self._tuning.rate_share)], 1), len(workers)
        )
        self._turns.post(self._round, posted)
        return posted

    def _apply_differences(self) -> None:
        self._store.apply(self._tuning.momentum)
        self._chief_copy.follow()

    def _train_copy(self, part: _Part) -> tuple[tf.Tensor, tf.Tensor]:
        """One worker's round. Returns its report, and the bytes it pulled."""
        number, slot, devices = part.claimant[0], part.claimant[1], self._stepper.devices
        copy = WorkerCopy(self._name, self._stepper.device, self.rule, self._store, self._scales, number)

        def take_turn(packed: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The steps have a loop of their own, because the ps is told of every pass of a loop that it has a part in.
            turn = Turn.unpacked(packed)
            turn = turn._replace(later=tf.concat([turn.later, part.later], 0))
            report = report_loop(tf.size(turn.batches), lambda at: (at + devices, self._step(copy, part, turn, at)))
            with tf.control_dependencies([report]):
                return self._turns.claim(part.claimant, 2 * devices), tf.concat([rows, report], 0)

        def phase(index: tf.Tensor, turn: tf.Tensor, rows: tf.Tensor, pulled: tf.Tensor) -> tuple[tf.Tensor, ...]:
            weights = copy.weights()
            share = tf.cast(tf.shape(rows, tf.int64)[0] / part.pushed_by_all, tf.float32)
            # Neither transfer touches a variable that the steps do, so TensorFlow runs them side by side.
            pulled += tf.cond(index == PULLING, copy.pull, lambda: tf.zeros_like(pulled))
            when(index == PUSHING, lambda: copy.push(slot, weights, share))
            turn, rows = tf.while_loop(
                lambda turn, _: (tf.cast(turn[0], tf.int32) <= index) & (copy.is_current | (index > PULLING)),
                take_turn,
                (turn, rows),
                shape_invariants=(_PACKED.shape, ROWS),
                parallel_iterations=1,
            )
            when(index == PULLING, copy.merge)
            return index + 1, turn, rows, pulled

        _, _, rows, pulled = tf.while_loop(
            lambda index, *_: index <= PUSHING,
            phase,
            (PULLING, part.first_turn, no_rows(), copy.set_up_bytes),
            shape_invariants=(tf.TensorShape([]), _PACKED.shape, ROWS, tf.TensorShape([])),
            parallel_iterations=1,
        )
        copy.end_round(after=rows)
        return rows, pulled

    def _step(self, copy: WorkerCopy, part: _Part, turn: Turn, first: tf.Tensor) -> tf.Tensor:
        end, rate = first + self._stepper.devices, turn.rates[first]
        later = tf.concat([turn.batches[end:], turn.later], 0)
        gradient = self._stepper.gradient(self.rule.buckets, copy.weights(), part.epoch, turn.batches[first:end], later)
        update = partial(copy.model.apply_everywhere, lambda bucket: gradient.parts[bucket.number], gradient.norm, rate)
        return gradient.report([when(gradient.finite, update)], rate=rate)


def _read(outcome: Outcome) -> tuple[list[StepReport], int, float]:
    """A worker's steps, the bytes that it pulled, and its seconds outside those steps."""
    rows, pulled = outcome.result
    steps = read_report(rows)
    return steps, int(pulled), outcome.seconds - sum(step.seconds for step in steps)
