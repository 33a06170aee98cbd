"""TensorFlow's ParameterServerStrategy as its guide uses it, as a peer: a variable a layer, and a closure a step.

It has our model, our process settings and our batches, which each worker reads from disk, so only the distribution
differs. It writes no checkpoint. Its first epoch is cut to a few steps, to warm up.
Usage, with TF_CONFIG set: stock_strategy.py BATCHES.npz N_HIDDEN CLASSES
"""

import sys
from pathlib import Path

import numpy as np

from ps_trainer.config.settings import Settings
from ps_trainer.tf_setup import start_tensorflow

WARM_UP_STEPS = 4


def main(path, width, classes):
    start_tensorflow(gpus=False)
    import tensorflow as tf

    from ps_trainer.tasks.base import Mode, initial_weights
    from ps_trainer.tasks.registry import create_task

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc").join()

    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    task = create_task(Settings(n_hidden=width), {"alphabet": [chr(ord("A") + index) for index in range(classes - 1)]})
    with strategy.scope():
        weights = {name: tf.Variable(value) for name, value in initial_weights(task.weight_specs, 0).items()}
        optimiser = tf.compat.v1.train.AdamOptimizer()

    def on_replica(stem, seed):
        batch = [
            tf.ensure_shape(tf.io.parse_tensor(tf.io.read_file(stem + f"-{part}"), spec.dtype), spec.shape)
            for part, spec in enumerate(task.batch_spec)
        ]
        with tf.GradientTape() as tape:
            pulled = {name: variable.read_value() for name, variable in weights.items()}
            loss = tf.reduce_mean(task.losses(pulled, tuple(batch), Mode(seed=seed)))
        variables = list(weights.values())
        optimiser.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    step = tf.function(lambda *arguments: strategy.run(on_replica, arguments))
    with np.load(path) as stored:
        names = [name.removeprefix("0/") for name in stored.files if name.startswith("0/")]
        for name in names:
            content = tf.io.serialize_tensor(stored[f"0/{name}"]).numpy()
            path.with_name(f"stock-{name.replace('/', '-')}").write_bytes(content)
    for steps in (WARM_UP_STEPS, len(names) // len(task.batch_spec)):
        for number in range(steps):
            stem = tf.constant(str(path.with_name(f"stock-{number}")))
            coordinator.schedule(step, (stem, tf.constant([0, number], tf.int64)))
        coordinator.join()
        print("Finished an epoch", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
