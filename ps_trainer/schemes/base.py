"""What the chief and a scheme know of each other."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import tensorflow as tf
from pydantic import BaseModel

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import Precision


class Hardware(BaseModel):
    """What a worker computes on."""

    kind: str
    devices: int
    precision: Precision

    def __str__(self) -> str:
        several = f"{self.devices} {self.kind} devices"
        return f"{several if self.devices > 1 else f'the {self.kind}'} in {self.precision}"

    @property
    def label(self) -> str:
        return f"{self.devices} x {self.kind}, {self.precision}"

    def can_replace(self, former: "Hardware", in_use: "Hardware") -> bool:
        """Whether a restarted worker fits the graph that is running. It may have timed the precisions differently."""
        has_same_devices = (self.kind, self.devices) == (former.kind, former.devices)
        return has_same_devices and in_use.precision in ("float32", self.precision)


class Workforce(Protocol):
    """Where variables live and closures run: a cluster, or this process."""

    workers: int
    parameter_servers: int  # 0 in one process, and under allreduce
    hardware: Hardware

    def workers_present(self) -> int:
        """Those that are not lost at the moment, and at least 1."""

    def device_of(self, worker: int) -> str: ...

    def variable(self, value: Any, shard: int) -> tf.Variable:
        """A variable on that ps, or with none, on the first worker."""

    def run(self, closure: Any, *arguments: Any) -> Any:
        """Wait for a free worker to run a traced function. After a fault it runs again, on another."""

    def run_on(self, worker: int, closure: Any, *arguments: Any) -> Any:
        """Wait for that worker to run it, once."""

    def on_chief(self) -> AbstractContextManager[None]:
        """Keeps this thread's own operations off the other tasks' devices."""


class Step(NamedTuple):
    """The report of one batch."""

    batch: int
    worker: int
    samples: int
    loss: float  # summed over its samples
    applied: bool  # a gradient that is not finite is discarded
    seconds: float
    staleness: int
    input_seconds: float = 0.0
    compute_seconds: float = 0.0
    network_seconds: float = 0.0
    beside_idle: bool = False  # its update or round left another worker without a batch


class Scheme(Protocol):
    weights_on: list[str]  # devices
    moved_bytes: int  # of weights, updates and snapshots, between tasks

    def train(self, epoch: int, first_batch: int, pause: Callable[[], bool], report: Callable[[Step], None]) -> int:
        """Train the epoch's batches from `first_batch` on, until they run out or `pause()` is true.

        Returns when the weights are at rest, giving the first batch that has not been trained.
        """

    def state(self) -> tuple[Arrays, Arrays]:
        """Copies of the weights, and of the optimiser's state."""


def noting_idle(steps: Sequence[Step], workers: int) -> list[Step]:
    """The steps of an update or round in which that many workers should have had a part."""
    beside_idle = len({step.worker for step in steps}) < workers
    return [step._replace(beside_idle=beside_idle) for step in steps]


def network_seconds(steps: Sequence[Step]) -> float:
    return sum(step.network_seconds for step in steps)


def sharing_network(steps: Sequence[Step], seconds: float) -> list[Step]:
    """One worker's steps, with the time of a transfer that served them all."""
    return [step._replace(network_seconds=max(0.0, seconds) / len(steps)) for step in steps]


def common_hardware(each: Sequence[Hardware]) -> Hardware:
    """Every worker runs the same graph, so it can use only what they all have."""
    if len({hardware.kind for hardware in each}) > 1:
        return Hardware(kind="CPU", devices=1, precision="float32")
    same_precision = len({hardware.precision for hardware in each}) == 1
    return Hardware(
        kind=each[0].kind,
        devices=min(hardware.devices for hardware in each),
        precision=each[0].precision if same_precision else "float32",
    )
