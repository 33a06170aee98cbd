"""One step's gradient: a batch on each of the worker's devices, combined before anything crosses the network."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from ps_trainer.schemes.base import Hardware
from ps_trainer.schemes.layout import Layout
from ps_trainer.tasks.base import Mode, Task


class DeviceBatch(NamedTuple):
    tensors: tuple[tf.Tensor, ...]
    seed: tf.Tensor
    weight: tf.Tensor  # 1, or 0 on a device for which no batch is left


def mean_gradient(
    task: Task,
    layout: Layout,
    hardware: Hardware,
    vector: tf.Tensor,
    batches: Sequence[DeviceBatch],
    loss_scale: tf.Tensor | float = 1.0,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The float32 gradient of the mean loss over all the samples, and each batch's summed loss and size."""
    gradients, losses, counts = [], [], []
    for index, batch in enumerate(batches):
        with tf.device(f"/device:{hardware.kind}:{index}"):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                copy = tf.identity(vector)
                tape.watch(copy)
                mode = Mode(vector.dtype, cudnn=hardware.kind == "GPU", seed=batch.seed)
                each = task.losses(layout.tensors(copy), batch.tensors, mode)
                scaled = tf.reduce_mean(each) * loss_scale
            gradients.append(tf.cast(tape.gradient(scaled, copy), tf.float32))
            losses.append(tf.reduce_sum(each))
            counts.append(batch.weight * tf.cast(tf.size(each), tf.float32))
    with tf.device(f"/device:{hardware.kind}:0"):
        total = tf.add_n(counts) * loss_scale
        shares = [gradient * (count / total) for gradient, count in zip(gradients, counts, strict=True)]
        return sum(shares[1:], shares[0]), tf.stack(losses), tf.stack(counts)
