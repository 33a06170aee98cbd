"""What every scheme's step shares: fetching batches, computing their gradient, and reporting on it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import Floats
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.buckets import Buckets
from ps_trainer.engine.feed import Terms, fetch_batch
from ps_trainer.engine.frozen import FrozenWeights
from ps_trainer.engine.gradients import DeviceBatch, mean_gradient
from ps_trainer.engine.graphs import once_arrived, squared_norm, time_after
from ps_trainer.engine.loss_scale import LossScale
from ps_trainer.engine.parameters import Parameters
from ps_trainer.engine.reports import report_rows
from ps_trainer.engine.shares import Shares
from ps_trainer.optim.schedule import Schedule
from ps_trainer.tasks.base import Task


class Gradient(NamedTuple):
    # On the worker's first device:
    parts: list[tf.Tensor]  # by bucket, each ready as soon as the backward pass has left it
    weight: tf.Tensor  # in a mean with other gradients: its samples, or 0 if its loss is not finite
    norm: tf.Tensor
    # On its CPU:
    finite: tf.Tensor
    columns: dict[str, tf.Tensor]  # of its report
    # When it began, had its batches, had all its weights too, and was computed.
    began: tf.Tensor
    fed: tf.Tensor
    pulled: tf.Tensor | None  # None if they did not cross a network
    computed: tf.Tensor

    def report(self, after: Sequence[Any], **columns: Any) -> tf.Tensor:
        """Timed up to the end of the operations in `after`."""
        ended, count = time_after(self.finite, *after), tf.cast(tf.size(self.columns["batch"]), tf.float64)
        seconds, waited = (ended - self.began) / count, (self.fed - self.began) / count
        network = 0.0 if self.pulled is None else (self.pulled - self.fed + ended - self.computed) / count
        times = {"input_seconds": waited, "compute_seconds": seconds - waited - network, "network_seconds": network}
        return report_rows(**{"staleness": 0, "rate": 0.0, "seconds": seconds, **times, **self.columns, **columns})


class Stepper:
    def __init__(
        self,
        settings: Settings,
        task: Task,
        backend: Backend,
        batches: int,
        optimiser: Mapping[str, Floats],
        terms: Terms | None = None,
        weights: Arrays | None = None,
        shares: Shares | None = None,
    ) -> None:
        """Of the starting `weights`, it keeps the frozen ones."""
        self.settings, self.backend = settings, backend
        self.batches = batches  # in an epoch
        self.parameters = Parameters(task.weight_specs, settings)
        self.frozen = FrozenWeights(backend, {name: (weights or {})[name] for name in self.parameters.frozen})
        self.devices = backend.hardware.devices * settings.accumulation_steps  # to a scheme, batches in a step
        self.device = backend.hardware.device(0)  # of whichever worker runs the closure
        self.dtype = tf.as_dtype(backend.hardware.precision)
        self.loss_scale = LossScale(backend, optimiser)
        self.schedule = Schedule(settings, batches)
        self._task, self._terms, self.shares = task, terms or Terms(), shares or Shares()

    def buckets(self, *, streamed: bool = True) -> Buckets:
        backend = self.backend
        senders = backend.workers if backend.is_remote else 0
        return Buckets(self.parameters, backend.parameter_servers or 1, senders, streamed=streamed)

    def gradient(
        self,
        buckets: Buckets,
        weights: Sequence[tf.Tensor],
        epoch: tf.Tensor,
        numbers: tf.Tensor,
        later: tf.Tensor,
        *,
        from_ps: bool = False,
    ) -> Gradient:
        """In a graph, on up to a batch for each device. The worker reads ahead the batches that may come `later`."""
        frozen, has_frozen = self.frozen.on_each_device()
        began, count = time_after(numbers, has_frozen), tf.size(numbers)
        batches, terms = [], self._terms.as_tensors()
        for device in range(self.devices):
            place = tf.minimum(device, count - 1)
            upcoming = tf.concat([numbers[place:], later], 0)
            worker, weight, tensors = fetch_batch(self._task, epoch, upcoming, terms)
            seed = tf.stack([np.int64(self.settings.random_seed), epoch * self.batches + numbers[place]])
            batches.append(
                DeviceBatch(tensors, seed, weight * tf.cast(place == device, tf.float32) if device else weight)
            )
        fed = time_after(worker)
        pulled = once_arrived(weights, tf.timestamp) if from_ps and self.backend.parameter_servers else None
        log2_scale = self.loss_scale.read()
        scale = None if log2_scale is None else 2.0**log2_scale
        with tf.device(self.device):
            weights = [tf.cast(value, self.dtype) for value in weights]
        hardware = self.backend.hardware
        parts, losses, samples = mean_gradient(self._task, buckets, hardware, weights, frozen, batches, scale)
        with tf.device(self.device):
            weight = tf.where(tf.math.is_finite(tf.reduce_sum(losses)), tf.reduce_sum(samples), 0.0)
            norm = tf.sqrt(tf.add_n(list(map(squared_norm, parts))))
            summary = tf.stack([losses, samples, tf.broadcast_to(norm, losses.shape)])  # one copy from a GPU
        losses, samples, norms = tf.unstack(summary[:, :count], 3)
        losses = tf.where(tf.reduce_sum(samples) > 0, losses, np.nan)  # which has a step on no clip discarded
        has_loss = tf.math.is_finite(tf.reduce_sum(losses))
        finite = has_loss & tf.math.is_finite(norms[0])
        # The scale is not to blame for a loss that is itself not finite.
        self.loss_scale.update(log2_scale, finite=finite, overflowed=has_loss & ~finite)
        columns = dict(batch=numbers, worker=worker, samples=samples, loss=losses, applied=finite, norm=norms)  # noqa: C408
        return Gradient(parts, weight, norm, finite, columns, began, fed, pulled, time_after(finite))
