"""The local scheme: in each round the workers train their own copies, and the ps applies their mean difference.

The workers take the round's batches from one counter, so a faster machine trains more of them and none waits long.
A closure that is cut off reports nothing, and the batches that it took go into the next round.
"""

import math
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.schemes.backlog import Backlog
from ps_trainer.schemes.base import Step
from ps_trainer.schemes.optimiser import apply_adam, beside_momentum, clipped
from ps_trainer.schemes.outer import OuterStore
from ps_trainer.schemes.resident import WorkerCopy
from ps_trainer.schemes.step import INTEGER, INTEGERS, NUMBER, NUMBERS, REPORT_COLUMNS, Stepper, read_report, traced

# Averaging hurts most while the model is still finding its way, so a round is at most this share of the run so far.
_ROUND_SHARE = 1 / 16


def round_steps(steps_done: float, steps_left: float, most: int) -> int:
    """Steps for each worker in the next round, given each one's steps in the run so far and left in the epoch."""
    longest = min(most, max(1, math.ceil(steps_done * _ROUND_SHARE)))
    return math.ceil(steps_left / max(1, math.ceil(steps_left / longest)))


def default_momentum(workers: int) -> float:
    """The workers' mean difference moves no further than one worker does. This makes up the rest, as in BMUF."""
    return min(0.9, 1 - 1 / workers)


class Local:
    def __init__(self, stepper: Stepper, start: Snapshot) -> None:
        self._stepper, self._workforce = stepper, stepper.workforce
        settings, vector = stepper.settings, stepper.layout.flatten(start.weights)
        self._store = OuterStore(self._workforce, vector, settings.local_bits)
        self.weights, self.moved_bytes = self._store.weights, 0
        given = settings.outer_momentum
        self._momentum = default_momentum(self._workforce.workers) if given is None else given
        self._adam = beside_momentum(settings, self._momentum)
        # The chief follows the changes as a worker does. Pulling snapshots would cost more than all of the training.
        self._chiefs_copy = tf.Variable(vector)
        self._claimed = self._workforce.variable(np.int64(0), 0)
        self._round = 0
        self._name = f"ps_trainer_{secrets.token_hex(4)}"  # what an earlier chief left on a worker is not ours
        self._lanes = ThreadPoolExecutor(self._workforce.workers)
        self._closure = traced(self._train_copy, INTEGER, INTEGER, INTEGERS, NUMBERS, INTEGER)
        self._end_round = traced(self._apply_differences, NUMBER)

    def train(self, epoch: int, first_batch: int, pause: Callable[[], bool], report: Callable[[Step], None]) -> int:
        stepper = self._stepper
        abreast = self._workforce.workers * stepper.devices
        backlog = Backlog(range(first_batch, stepper.batches), pause)

        def next_round() -> list[int]:
            done = (epoch + 1) * stepper.batches - len(backlog)
            return backlog.take(
                abreast * round_steps(done / abreast, len(backlog) / abreast, stepper.settings.local_steps)
            )

        while numbers := next_round():
            steps = self._run_round(epoch, numbers)
            backlog.give_back(set(numbers) - {step.batch for step in steps})
            for step in steps:
                report(step)
        return backlog.position

    def state(self) -> tuple[Arrays, Arrays]:
        """The optimisers' state stays where it is, and starts afresh when a run resumes."""
        return self._stepper.layout.arrays(self._chiefs_copy.numpy()), self._stepper.loss_scale.state()

    def _run_round(self, epoch: int, numbers: list[int]) -> list[Step]:
        arguments = (np.int64(self._round), np.int64(epoch), np.array(numbers), self._stepper.rates(epoch, numbers))
        slots = np.arange(self._workforce.workers, dtype=np.int64)
        results = list(self._lanes.map(lambda slot: self._workforce.run(self._closure, *arguments, slot), slots))
        self._end_round(tf.constant(self._momentum, tf.float32))
        self._round += 1
        self.moved_bytes += sum(int(pulled) for _, pulled in results) + (len(slots) + 1) * self._store.message_bytes
        return sorted(step for rows, _ in results for step in read_report(rows))

    def _apply_differences(self, momentum: tf.Tensor) -> None:
        self._store.apply(momentum)
        self._claimed.assign(0, read_value=False)
        self._chiefs_copy.assign_add(self._store.last_change(), read_value=False)

    def _train_copy(
        self, round_number: tf.Tensor, epoch: tf.Tensor, numbers: tf.Tensor, rates: tf.Tensor, slot: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One worker's round. Returns its report, and the bytes that it pulled."""
        stepper = self._stepper
        with tf.device(f"/device:{self._workforce.hardware.kind}:0"):
            copy = WorkerCopy(self._name, stepper.layout.size)
        start, pulled = copy.catch_up(self._store, round_number)

        def claim(after: tf.Tensor) -> tf.Tensor:
            with tf.control_dependencies([after]):
                turn = tf.raw_ops.ResourceCountUpTo(resource=self._claimed.handle, limit=2**62, T=tf.int64)
            return tf.cast(turn, tf.int32) * stepper.devices

        def step(first: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            end, next_turn = first + stepper.devices, first + self._workforce.workers * stepper.devices
            weights = tf.cast(copy.adam.weights.read(), stepper.dtype)
            gradient = stepper.gradient(weights, epoch, numbers[first:end], numbers[next_turn:][: stepper.devices])

            def apply() -> tf.Tensor:
                vector = clipped(stepper.settings, gradient.vector, gradient.norm)
                apply_adam(self._adam, copy.adam, vector, rates[first])
                return tf.constant(True)

            applied = tf.cond(gradient.finite, apply, lambda: tf.constant(False))
            return claim(after=gradient.finite), tf.concat([rows, gradient.report(after=[applied])], 0)

        _, rows = tf.while_loop(
            lambda first, _: first < tf.size(numbers),
            step,
            (claim(after=start), tf.zeros([0, REPORT_COLUMNS], tf.float64)),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, REPORT_COLUMNS])),
            parallel_iterations=1,
        )
        share = tf.cast(tf.shape(rows)[0] / tf.size(numbers), tf.float32)
        difference = share * (copy.adam.weights.read() - start) + copy.remainder.read()
        copy.remainder.assign(self._store.push(slot, difference))
        return rows, pulled
