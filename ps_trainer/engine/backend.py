"""The places that training runs: on a parameter-server cluster, on workers alone, and in one process."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from ps_trainer import tf_private
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import MOST_WORKERS, Address, Cluster

Arguments = Sequence[Any]


class Outcome(NamedTuple):
    """Of a closure's last attempt."""

    arguments: Arguments
    result: Any
    seconds: float


class Backend(Protocol):
    """Where variables live and closures run: a cluster, or this process."""

    workers: int  # at the start, for which a scheme is tuned
    parameter_servers: int  # 0 in one process, and under allreduce
    hardware: Hardware
    is_remote: bool  # whether there is a network between its tasks
    chief: str  # the chief's task, as a device name begins

    def present(self) -> tuple[int, ...]:
        """The workers that take closures at the moment, in order. While there is none, it names one."""

    def worker_task(self, worker: int) -> str:
        """As its devices' names begin."""

    def zeros(self, shape: tuple[int, ...], dtype: tf.DType, shard: int) -> tf.Variable:
        """A variable on that ps, or with none, on the first worker."""

    def run(self, closure: Any, *arguments: Any) -> Any:
        """Wait for a free worker to run a traced function. After a fault it runs again, on another."""

    def submit(
        self, closure: Any, first: Callable[[int], Arguments], again: Callable[[Arguments], Arguments] = tuple
    ) -> Future[Outcome]:
        """As `run`, without the wait. `first` is told which worker is free, and after a fault `again` amends that."""

    def run_on(self, worker: int, closure: Any, *arguments: Any) -> Any:
        """Wait for that worker to run it, once."""

    def on_chief(self) -> AbstractContextManager[None]:
        """Keeps this thread's own operations off the other tasks' devices."""


def _call(closure: Any, arguments: tuple[Any, ...], task: str) -> Any:
    """On the CPU, as the coordinator runs a closure. A step places its own arithmetic on the GPU."""
    with tf.device("/device:CPU:0"):
        tensors = [tf.constant(argument) for argument in arguments]
    with tf.device(f"{task}/device:CPU:0"):
        return tf.nest.map_structure(np.asarray, closure(*tensors))


def then(future: Future[Any], convert: Callable[[Any], Any]) -> Future[Any]:
    """The future of what `convert` makes of the result."""
    converted: Future[Any] = Future()

    def settle(_: object) -> None:
        try:
            converted.set_result(convert(future.result()))
        except Exception as error:
            converted.set_exception(error)

    future.add_done_callback(settle)
    return converted


class _Remote:
    is_remote, chief = True, "/job:chief/replica:0/task:0"

    def __init__(self, cluster: Cluster, hardware: Hardware) -> None:
        """TensorFlow numbers the workers without gaps. A server answers to any number that it is given."""
        self._numbers = {role.index: number for number, role in enumerate(cluster.roles("worker"))}
        self.workers, self.hardware, self._present = len(self._numbers), hardware, tuple(self._numbers)

    def present(self) -> tuple[int, ...]:
        return self._present

    def worker_task(self, worker: int) -> str:
        return f"/job:worker/replica:0/task:{self._numbers[worker]}"

    def run_on(self, worker: int, closure: Any, *arguments: Any) -> Any:
        with self.on_chief():
            return _call(closure, arguments, self.worker_task(worker))

    def on_chief(self) -> AbstractContextManager[None]:
        scope: AbstractContextManager[None] = tf.device(self.chief)
        return scope


class ParameterServerBackend(_Remote):
    def __init__(self, cluster: Cluster, hardware: Hardware, on_failure: Callable[[int], None]) -> None:
        """`on_failure` is told of a worker whose connection has broken, which then gets no more closures."""
        super().__init__(cluster, hardware)
        self.parameter_servers, self._on_failure = len(cluster.roles("ps")), on_failure
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(cluster.as_jobs()),
            task_type="chief",
            task_id=0,
            rpc_layer="grpc",
            num_accelerators={"GPU": 0},  # a step places its own work on a worker's GPUs
        )
        self._strategy = tf_private.strategy_with_room_for(MOST_WORKERS, resolver)
        self._coordinator = tf_private.ElasticCoordinator(self._strategy)
        self._scheduling, self._changing, self._connecting = (threading.Lock() for _ in range(3))
        self._indices, self._retire = list(self._numbers), dict[int, Callable[[], None]]()
        self._addresses = {self._numbers[role.index]: str(cluster.addresses[role]) for role in cluster.roles("worker")}
        self._arrivals = self._arrivals_connected = 0
        for worker in self._numbers:
            self.start(worker)
        # The strategy deals variables to the ps tasks in turn, so these stand one on each.
        with self._strategy.scope():
            self._anchors = [tf.Variable(0) for _ in range(self.parameter_servers)]

    def connect(self, worker: int, address: Address) -> None:
        """Makes a worker's new process known to the cluster. One change serves all that arrive during another."""
        with self._changing:
            if worker not in self._numbers:
                self._numbers[worker] = len(self._indices)
                self._indices.append(worker)
            self._addresses[self._numbers[worker]] = str(address)
            self._arrivals = own = self._arrivals + 1
        with self._connecting:
            if self._arrivals_connected < own:
                with self._changing:
                    addresses, arrivals = dict(self._addresses), self._arrivals
                tf_private.connect_workers(addresses)
                self._arrivals_connected = arrivals

    def start(self, worker: int) -> None:
        """Has a connected worker take closures."""
        with self._changing:
            self._retire.get(worker, lambda: None)()
            self._retire[worker] = self._coordinator.start_worker(self._numbers[worker], partial(self._fail, worker))
            self._present = tuple(sorted(self._retire))

    def dismiss(self, worker: int) -> None:
        """The closure that it has may still end."""
        with self._changing:
            self._addresses.pop(self._numbers.get(worker, -1), None)
            if retire := self._retire.pop(worker, None):
                retire()
            self._present = tuple(sorted(self._retire)) or (worker,)

    def zeros(self, shape: tuple[int, ...], dtype: tf.DType, shard: int) -> tf.Variable:
        with tf.device(self._anchors[shard].device):  # so that they do not cross the network
            value = tf.zeros(shape, dtype)
        with self._strategy.scope(), self._strategy.extended.colocate_vars_with(self._anchors[shard]):
            return tf.Variable(value)

    def run(self, closure: Any, *arguments: Any) -> Any:
        return self.submit(closure, lambda _: arguments).result().result

    def submit(
        self, closure: Any, first: Callable[[int], Arguments], again: Callable[[Arguments], Arguments] = tuple
    ) -> Future[Outcome]:
        attempts: list[tuple[Arguments, float]] = []

        def tensors(number: int) -> Arguments:
            attempts.append((again(attempts[-1][0]) if attempts else first(self._indices[number]), time.monotonic()))
            with self.on_chief():
                return tuple(map(tf.constant, attempts[-1][0]))

        with self.on_chief(), self._scheduling:
            result = self._coordinator.schedule(closure, tensors)
        return then(result, lambda values: Outcome(attempts[-1][0], values, time.monotonic() - attempts[-1][1]))

    def _fail(self, worker: int) -> None:
        self.dismiss(worker)
        self._on_failure(worker)


class AllReduceBackend(_Remote):
    """Workers with no ps, which the chief calls directly."""

    parameter_servers = 0

    def __init__(self, cluster: Cluster, hardware: Hardware) -> None:
        super().__init__(cluster, hardware)
        jobs = cluster.only(cluster.roles("chief", "worker")).as_jobs()
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(jobs), job_name="chief", protocol="grpc")

    def zeros(self, shape: tuple[int, ...], dtype: tf.DType, shard: int) -> tf.Variable:
        with tf.device(f"{self.worker_task(0)}/device:CPU:0"):
            return tf.Variable(tf.zeros(shape, dtype))

    def run(self, closure: Any, *arguments: Any) -> Any:
        return self.run_on(0, closure, *arguments)

    def submit(self, *_: Any, **__: Any) -> Future[Outcome]:
        raise NotImplementedError("Every closure is for one worker")


def connect(
    cluster: Cluster, scheme: str, hardware: Hardware, on_failure: Callable[[int], None] = lambda _: None
) -> Backend:
    """Make this process the cluster's chief, which starts its own TensorFlow server."""
    if scheme == "allreduce":
        return AllReduceBackend(cluster, hardware)
    return ParameterServerBackend(cluster, hardware, on_failure)


class SingleProcessBackend:
    workers, parameter_servers = 1, 0
    is_remote, chief = False, "/job:localhost/replica:0/task:0"

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def present(self) -> tuple[int, ...]:
        return tuple(range(self.workers))

    def worker_task(self, worker: int) -> str:
        return self.chief

    def zeros(self, shape: tuple[int, ...], dtype: tf.DType, shard: int) -> tf.Variable:
        # Counters and bytes lack GPU kernels.
        with tf.device(self.hardware.device(0) if dtype == tf.float32 else "/device:CPU:0"):
            return tf.Variable(tf.zeros(shape, dtype))

    def run(self, closure: Any, *arguments: Any) -> Any:
        return _call(closure, arguments, self.chief)

    def submit(
        self, closure: Any, first: Callable[[int], Arguments], again: Callable[[Arguments], Arguments] = tuple
    ) -> Future[Outcome]:
        lanes, free = self._lanes

        def run() -> Outcome:
            worker, began = free.get(), time.monotonic()
            try:
                return Outcome(arguments := first(worker), self.run(closure, *arguments), time.monotonic() - began)
            finally:
                free.put(worker)

        return lanes.submit(run)

    @cached_property
    def _lanes(self) -> tuple[ThreadPoolExecutor, SimpleQueue[int]]:
        """Threads stand for the workers, of which tests and simulations have several."""
        free = SimpleQueue[int]()
        for worker in self.present():
            free.put(worker)
        return ThreadPoolExecutor(self.workers), free

    def run_on(self, worker: int, closure: Any, *arguments: Any) -> Any:
        return self.run(closure, *arguments)

    def on_chief(self) -> AbstractContextManager[None]:
        return nullcontext()
