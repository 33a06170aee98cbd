"""The async scheme: for each batch a worker pulls the weights and pushes a gradient, and waits for no other."""

import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.config.settings import Settings
from ps_trainer.schemes.assignments import Assignments
from ps_trainer.schemes.base import Step, Workforce
from ps_trainer.schemes.feed import fetch_batch
from ps_trainer.schemes.gradients import DeviceBatch, mean_gradient
from ps_trainer.schemes.layout import Layout
from ps_trainer.schemes.ledger import Ledger, as_step
from ps_trainer.schemes.precision import LossScale
from ps_trainer.schemes.schedule import learning_rate
from ps_trainer.schemes.store import WeightStore
from ps_trainer.tasks.base import Task

_EPOCH, _NUMBERS, _RATES = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([None])


class Async:
    name = "async"

    def __init__(self, settings: Settings, task: Task, workforce: Workforce, batches: int, start: Snapshot) -> None:
        self._settings, self._task, self._workforce, self._batches = settings, task, workforce, batches
        self._devices = workforce.hardware.devices
        self._dtype = tf.as_dtype(workforce.hardware.precision)
        self._layout = Layout(task.weight_specs)
        self.store = WeightStore(workforce, self._layout, settings, start.weights, start.optimiser)
        self._loss_scale = LossScale(workforce, start.optimiser)
        self._ledger = Ledger(workforce, batches)
        self._assignments = Assignments(workforce.workers, self._devices)
        # Traced once, for batches of any size and length.
        self._closure = tf.function(self._train_assignment, autograph=False).get_concrete_function(
            _EPOCH, _NUMBERS, _RATES
        )

    def train(self, epoch: int, first_batch: int, pause: Callable[[], bool], report: Callable[[Step], None]) -> int:
        reporting = threading.Lock()
        pull_and_push = self._layout.size * (self._dtype.size + 4) if self._workforce.parameter_servers else 0

        def run(numbers: range) -> None:
            rates = [learning_rate(self._settings, epoch, number, self._batches) for number in numbers]
            rows = self._workforce.run(self._closure, np.int64(epoch), np.array(numbers), np.array(rates, np.float32))
            with reporting:
                for place, (number, row) in enumerate(zip(numbers, rows, strict=True)):
                    report(as_step(number, row, pull_and_push if place % self._devices == 0 else 0))

        return self._assignments.hand_out(range(first_batch, self._batches), pause, run)

    def state(self) -> tuple[Arrays, Arrays]:
        weights, optimiser = self.store.state()
        return weights, optimiser | self._loss_scale.state()

    def _train_assignment(self, epoch: tf.Tensor, numbers: tf.Tensor, rates: tf.Tensor) -> tf.Tensor:
        pending = self._ledger.pending(epoch, numbers)
        left, rates = numbers[pending], rates[pending]

        def step(first: tf.Tensor) -> list[tf.Tensor]:
            self._step(epoch, left[first:], rates[first])
            return [first + self._devices]

        tf.while_loop(lambda first: first < tf.size(left), step, [0], parallel_iterations=1)
        return self._ledger.read(numbers)

    def _step(self, epoch: tf.Tensor, upcoming: tf.Tensor, rate: tf.Tensor) -> None:
        """Trains on the first of the upcoming batches, one for each device."""
        with tf.control_dependencies([upcoming]):
            began = tf.timestamp()
        numbers = upcoming[: self._devices]
        batches = []
        for device in range(self._devices):
            place = tf.minimum(device, tf.size(numbers) - 1)
            worker, tensors = fetch_batch(self._task, epoch, upcoming[place:])
            seed = tf.stack([np.int64(self._settings.random_seed), epoch * self._batches + numbers[place]])
            batches.append(DeviceBatch(tensors, seed, tf.cast(place == device, tf.float32)))

        gradient, losses = mean_gradient(
            self._task,
            self._layout,
            self._workforce.hardware,
            self.store.pull(self._dtype),
            batches,
            self._loss_scale.value(),
        )
        norm = tf.sqrt(2 * tf.nn.l2_loss(gradient))
        finite = tf.math.is_finite(norm + tf.reduce_sum(losses))
        if self._settings.clip_norm:
            gradient *= self._settings.clip_norm / tf.maximum(norm, self._settings.clip_norm)

        def apply() -> tf.Tensor:
            self.store.apply(gradient, rate)
            return tf.constant(True)

        applied = tf.cond(finite, apply, lambda: tf.constant(False))
        self._loss_scale.update(finite)
        with tf.control_dependencies([applied]):
            seconds = (tf.timestamp() - began) / tf.cast(tf.size(numbers), tf.float64)
        self._ledger.write(epoch, numbers, worker, losses[: tf.size(numbers)], applied, seconds)
