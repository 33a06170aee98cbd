"""Frozen weights. Each worker fetches them from the chief before its first step, and keeps them on its devices."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer import tf_private
from ps_trainer.artifacts.state import Arrays
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.graphs import INTEGER, traced, when
from ps_trainer.engine.worker_variables import WorkerLocalVariable, new_name

_TOKEN = "ps_trainer_frozen"
_CHUNK = 2**22  # weights in a message


class FrozenWeights:
    def __init__(self, backend: Backend, arrays: Arrays) -> None:
        self.arrays, self._backend, self._name = arrays, backend, new_name()
        self._dtype = tf.as_dtype(backend.hardware.precision)
        self.nbytes = self._dtype.size * sum(array.size for array in arrays.values())  # that each worker fetches
        if arrays:
            vectors = [array.ravel() for array in arrays.values()]
            tf_private.register_py_func(_TOKEN, lambda index, start: vectors[index][start : start + _CHUNK].copy())
            self._serve = traced(self._serve_chunk, INTEGER, INTEGER)

    @cached_property
    def _fetch(self) -> Any:
        return traced(lambda: self.on_each_device()[1])

    def send_to(self, worker: int) -> None:
        """Ahead of its first step."""
        if self.arrays:
            self._backend.run_on(worker, self._fetch)

    def on_each_device(self) -> tuple[list[dict[str, tf.Tensor]], tf.Tensor]:
        """In a worker's closure: the weights in the step's precision, and a tensor to wait for."""
        hardware = self._backend.hardware
        if not self.arrays:
            return [{}] * hardware.devices, tf.constant(True)
        copies = [
            {
                name: WorkerLocalVariable(f"{self._name}_{place}", hardware.device(index), array.shape, self._dtype)
                for place, (name, array) in enumerate(self.arrays.items())
            }
            for index in range(hardware.devices)
        ]
        mark = WorkerLocalVariable(f"{self._name}_fetched", "/device:CPU:0", ())

        def fetch() -> None:
            stored: list[tf.Operation] = []
            for place, (name, array) in enumerate(self.arrays.items()):
                with tf.control_dependencies(stored):
                    chunks = [self._chunk(place, start) for start in range(0, math.prod(array.shape), _CHUNK)]
                value = tf.reshape(tf.concat(chunks, 0), array.shape)
                stored = [copy[name].assign(value) for copy in copies]
            with tf.control_dependencies(stored):
                mark.assign(1.0)

        fetched = when(~mark.is_set(), fetch)
        return [{name: variable.read_value() for name, variable in copy.items()} for copy in copies], fetched

    def _chunk(self, place: int, start: int) -> tf.Tensor:
        """A remote call, unlike an operation on the chief's device, costs nothing in the steps that skip it."""
        arguments = [np.int64(place), np.int64(start)]
        target = f"{self._backend.chief}/device:CPU:0"
        return tf.raw_ops.RemoteCall(target=target, args=arguments, Tout=[self._dtype], f=self._serve)[0]

    def _serve_chunk(self, place: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.raw_ops.PyFunc(input=[place, start], token=_TOKEN, Tout=[tf.float32])[0], self._dtype)
