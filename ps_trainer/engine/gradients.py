"""One step's gradient: a batch on each of the worker's devices, combined before anything crosses the network."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from ps_trainer.cluster.hardware import Hardware
from ps_trainer.engine.buckets import Buckets
from ps_trainer.tasks.base import Mode, Task, Weights


class DeviceBatch(NamedTuple):
    tensors: tuple[tf.Tensor, ...]
    seed: tf.Tensor
    weight: tf.Tensor | float  # 1, or 0 on a device for which no usable batch is left


def mean_gradient(
    task: Task,
    buckets: Buckets,
    hardware: Hardware,
    trained: Sequence[tf.Tensor],
    frozen: Sequence[Weights],
    batches: Sequence[DeviceBatch],
    loss_scale: tf.Tensor | None = None,
) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
    """The float32 gradient of the mean loss over all the samples, by bucket, and each batch's summed loss and size.

    `trained` has each bucket's values, and `frozen` the other weights on each device.
    """
    sums: dict[int, list[tf.Tensor]] = {}  # on each device, of its batches' gradients weighted by their samples
    losses, counts = [], []
    for index, batch in enumerate(batches):
        device = index % hardware.devices
        earlier = sums.get(device, [])
        with tf.device(hardware.device(device)):
            # A device's batches run one after another, so that only one's activations are ever in memory.
            with tf.control_dependencies(earlier):
                copies = [tf.identity(value) for value in trained]
                tensors = tuple(map(tf.identity, batch.tensors)) if earlier else batch.tensors
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(copies)
                mode = Mode(copies[0].dtype, cudnn=hardware.kind == "GPU", seed=batch.seed)
                each = task.losses({**frozen[device], **buckets.tensors(copies)}, tensors, mode)
                loss = tf.reduce_mean(each) if loss_scale is None else tf.reduce_mean(each) * loss_scale
            losses.append(batch.weight * tf.reduce_sum(each))
            counts.append(batch.weight * tf.reduce_sum(tf.ones_like(each)))
            parts = [tf.cast(part, tf.float32) for part in tape.gradient(loss, copies, unconnected_gradients="zero")]
            if len(batches) > 1:
                parts = [part * counts[-1] for part in parts]
            sums[device] = list(map(tf.add, earlier, parts)) if earlier else parts
    with tf.device(hardware.device(0)):
        parts = [tf.add_n(same_bucket) for same_bucket in zip(*sums.values(), strict=True)]
        if len(batches) > 1 or loss_scale is not None:
            total = (tf.add_n(counts) if len(batches) > 1 else 1.0) * (1.0 if loss_scale is None else loss_scale)
            parts = [part * (1 / total) for part in parts]
        return parts, tf.stack(losses), tf.stack(counts)
