"""Every use of a TensorFlow API that is not public. Tests pin each: test_tf_private.py and test_joining.py."""

import copy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

import tensorflow as tf
from tensorflow.python.distribute.coordinator import cluster_coordinator
from tensorflow.python.eager import context
from tensorflow.python.framework import meta_graph
from tensorflow.python.ops import script_ops
from tensorflow.python.training import server_lib

_kept_alive: dict[str, Callable[..., Any]] = {}


def register_py_func(token: str, function: Callable[..., Any]) -> None:
    """Let a `PyFunc` op with this token call `function` in this process, whichever process built the graph.

    `tf.numpy_function` makes up its own token, so it only works in the process that traced it: the chief.
    """
    _kept_alive[token] = function  # TensorFlow's registry holds weak references
    script_ops._py_funcs._funcs[token] = function


def strip_default_attributes(graph_def: Any) -> None:
    """In place. An older TensorFlow can then load the graph, though it knows none of the newer attributes."""
    wrapper = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.strip_graph_default_valued_attrs(wrapper)
    graph_def.CopyFrom(wrapper.graph_def)


def flatbuffers() -> Any:
    """The module that reads and writes a LiteRT file as objects, with their classes in its `schema_fb`."""
    from tensorflow.lite.tools import flatbuffer_utils

    return flatbuffer_utils


def buffer_data_field(model: bytearray, index: int) -> int:
    """Where a LiteRT file stores the distance from there to the values of one of its buffers."""
    table = flatbuffers().schema_fb.Model.GetRootAs(model).Buffers(index)._tab
    return int(table.Pos + table.Offset(4))


def strategy_with_room_for(workers: int, resolver: Any) -> Any:
    """A `ParameterServerStrategy` under which no worker sees another, though it joins later.

    TensorFlow takes device filters only when it first connects. A worker without one would load its functions again
    at every change of the cluster, and keep the old ones in memory.
    """

    class Filters(server_lib.ClusterDeviceFilters):
        def __init__(self) -> None:
            super().__init__()
            for number in range(workers):
                self.set_device_filters("worker", number, ["/job:ps", "/job:chief"])

    with mock.patch.object(server_lib, "ClusterDeviceFilters", Filters):
        return tf.distribute.experimental.ParameterServerStrategy(resolver)


def connect_workers(addresses: Mapping[int, str]) -> None:
    """Makes these the cluster's workers, by their task numbers, while those that stay go on working.

    The public function would start the whole cluster afresh. This one waits for as long as any of them is down.
    """
    server = copy.deepcopy(context.get_server_def())
    tasks = next(job.tasks for job in server.cluster.job if job.name == "worker")
    tasks.clear()
    tasks.update(addresses)
    server.ClearField("cluster_device_filters")
    context.update_server_def(server)


@dataclass
class _Job:
    arguments: Callable[[int], Sequence[Any]]
    outcome: Future[Any]


class ElasticCoordinator:
    """A `ClusterCoordinator` whose workers come and go. Its own would wait for ever for a lost one, and admit none."""

    def __init__(self, strategy: Any) -> None:
        strategy._num_workers = 0  # so that it starts no worker's thread itself
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

    def schedule(self, function: Any, arguments: Callable[[int], Sequence[Any]]) -> Future[Any]:
        """The `arguments` are asked for with the number of the worker that is free, and again after each fault."""
        job = _Job(arguments, Future())
        self._coordinator.schedule(function, kwargs={"job": job})
        return job.outcome

    def start_worker(self, number: int, on_failure: Callable[[], None]) -> Callable[[], None]:
        """Returns what retires it. It retires by itself when its connection fails, and then calls `on_failure`."""
        return _Worker(number, self._coordinator._cluster, on_failure).retire


class _Worker(cluster_coordinator.Worker):
    def __init__(self, number: int, cluster: Any, on_failure: Callable[[], None]) -> None:
        self._on_failure, self._is_retired = on_failure, False
        super().__init__(number, f"/job:worker/replica:0/task:{number}", cluster)

    def retire(self) -> None:
        self._is_retired = True

    def _process_closure(self, closure: Any) -> None:
        queue = self._cluster.closure_queue

        def leave(_error: object = None) -> NoReturn:
            if not self._is_retired:
                self._on_failure()
            queue.put_back(closure)
            self.executor.clear_error()  # or it would print that when it is deleted
            raise SystemExit  # which ends this thread before it asks TensorFlow to wait for the worker

        if self._is_retired:
            leave()
        if closure._kwargs:
            closure.job, closure._kwargs = closure._kwargs["job"], {}
        closure._output_remote_value_ref = None
        output = closure.build_output_remote_value()
        try:
            with self.failure_handler.wait_on_failure(leave, lambda: queue.put_back(closure), None, self.device_name):
                closure._args = closure.job.arguments(self.worker_index)
                closure.execute_on(self)
                result = output.fetch()
                queue.mark_finished()
                closure.job.outcome.set_result(result)
        except Exception as error:
            closure.job.outcome.set_exception(error)
            queue.mark_failed(error)
