"""The two places that training runs: on a parameter-server cluster, and in one process."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.cluster.spec import Cluster
from ps_trainer.schemes.base import Hardware


class ClusterWorkforce:
    def __init__(self, cluster: Cluster, hardware: Hardware) -> None:
        self.workers = len(cluster.roles("worker"))
        self.parameter_servers = len(cluster.roles("ps"))
        self.hardware = hardware
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(cluster.as_jobs()),
            task_type="chief",
            task_id=0,
            rpc_layer="grpc",
            num_accelerators={"GPU": 0},  # a step places its own work on a worker's GPUs
        )
        self._strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self._strategy)
        self._scheduling = threading.Lock()
        # The strategy deals variables to the ps tasks in turn, so these stand one on each.
        with self._strategy.scope():
            self._anchors = [tf.Variable(0) for _ in range(self.parameter_servers)]

    def variable(self, value: Any, shard: int) -> tf.Variable:
        with self._strategy.scope(), self._strategy.extended.colocate_vars_with(self._anchors[shard]):
            return tf.Variable(value)

    def run(self, closure: Any, *arguments: Any) -> Any:
        with self.on_chief():
            with self._scheduling:
                result = self._coordinator.schedule(closure, tuple(map(tf.constant, arguments)))
            return result.fetch()

    def on_chief(self) -> AbstractContextManager[None]:
        scope: AbstractContextManager[None] = tf.device("/job:chief/replica:0/task:0")
        return scope


class OneProcess:
    workers = 1
    parameter_servers = 0

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def variable(self, value: Any, shard: int) -> tf.Variable:
        kind = self.hardware.kind if value.dtype == np.float32 else "CPU"  # counters and bytes lack GPU kernels
        with tf.device(f"/device:{kind}:0"):
            return tf.Variable(value)

    def run(self, closure: Any, *arguments: Any) -> Any:
        return tf.nest.map_structure(np.asarray, closure(*map(tf.constant, arguments)))

    def on_chief(self) -> AbstractContextManager[None]:
        return nullcontext()
