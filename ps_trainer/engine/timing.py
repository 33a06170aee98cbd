"""Timing the model's own step, or plain arithmetic, in this process."""

from time import perf_counter

import numpy as np
import tensorflow as tf

from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.buckets import Buckets
from ps_trainer.engine.gradients import DeviceBatch, mean_gradient
from ps_trainer.engine.parameters import Parameters
from ps_trainer.tasks.base import Task, Weights, as_tensors, initial_weights

_ENOUGH_SECONDS, _LONG_STEP_SECONDS = 0.01, 2.0


def batch_frames(task: Task, corpus: Corpus) -> np.typing.NDArray[np.int64]:
    """The padded size of each batch of the first epoch, to which its step's time is about proportional."""
    return np.array([len(indices) * corpus.frames[indices].max() for indices in task.plan(corpus, 0)])


def step_seconds(settings: Settings, task: Task, corpus: Corpus, hardware: Hardware) -> float:
    """For a batch of about the mean size on each device."""
    frames = batch_frames(task, corpus)
    indices = corpus.first_usable(task.plan(corpus, 0), int(np.abs(frames - frames.mean()).argmin()))
    parameters, one_device = Parameters(task.weight_specs, settings), hardware.model_copy(update={"devices": 1})
    buckets = Buckets(parameters)

    @tf.function(autograph=False)
    def step(trained: list[tf.Tensor], frozen: Weights, batch: tuple[tf.Tensor, ...]) -> list[tf.Tensor]:
        on_device = DeviceBatch(batch, tf.zeros([2], tf.int64), 1.0)
        return mean_gradient(task, buckets, one_device, trained, [frozen], [on_device])[0]

    arrays = initial_weights(task.weight_specs, seed=0)
    trained = [tf.cast(bucket.pack(arrays), hardware.precision) for bucket in buckets]
    arrays = {name: arrays[name] for name in parameters.frozen}
    frozen = {name: tf.cast(tensor, hardware.precision) for name, tensor in as_tensors(arrays).items()}
    tensors, times = tuple(map(tf.constant, task.collate(corpus, indices, 0))), []
    for _ in range(4):  # the first also traces
        start = perf_counter()
        tf.reshape(step(trained, frozen, tensors)[0], [-1])[-1].numpy()  # a GPU returns before it has finished
        times.append(perf_counter() - start)
        if sum(times[1:]) > _LONG_STEP_SECONDS:
            break
    return min(times) * (hardware.devices if hardware.kind == "CPU" else 1)  # logical CPUs share their cores


def multiplications_a_second(hardware: Hardware) -> float:
    """Of one device, in a matrix product that is large enough to keep it busy."""
    best = 0.0
    with tf.device(hardware.device(0)):
        for size in (2**power for power in range(9, 14)):
            matrix, times = tf.ones([size, size], hardware.precision), []
            for _ in range(30 if size == 2**9 else 3):  # some short ones escape the other tasks that are starting
                start = perf_counter()
                tf.matmul(matrix, matrix)[0, 0].numpy()
                times.append(perf_counter() - start)
            best = max(best, size**3 / min(times))
            if min(times) > _ENOUGH_SECONDS:
                break
    return best / (hardware.devices if hardware.kind == "CPU" else 1)
