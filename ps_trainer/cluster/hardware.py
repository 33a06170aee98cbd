"""What a worker computes on, and what several have in common."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from ps_trainer.config.settings import Precision


class Hardware(BaseModel):
    """What a worker computes on."""

    kind: str
    devices: int
    precision: Precision
    # Names its first GPU, if NCCL may use it. NCCL refuses a group in which two workers share one.
    nccl_gpu: str | None = None

    def __str__(self) -> str:
        return f"{self.where} in {self.precision}"

    @property
    def where(self) -> str:
        return f"{self.devices} {self.kind} devices" if self.devices > 1 else f"the {self.kind}"

    @property
    def label(self) -> str:
        return f"{self.devices} x {self.kind}, {self.precision}"

    def device(self, index: int) -> str:
        """Its name within whichever task runs the graph."""
        return f"/device:{self.kind}:{index}"

    def can_run(self, graph: "Hardware") -> bool:
        """Any device computes in any precision, if more slowly."""
        return self.kind == graph.kind and self.devices >= graph.devices

    def shortfall(self, graph: "Hardware") -> str | None:
        """Why this worker cannot run the others' graph, and the fix."""
        if self.can_run(graph):
            return None
        if graph.kind == "CPU" and self.kind == "GPU":
            return "has a GPU, and the run trains on CPUs. Start it with CUDA_VISIBLE_DEVICES set to nothing."
        if self.kind != graph.kind:
            fix = "Check its driver and gpu extra, or take it off the list of workers."
        elif self.kind == "GPU":
            fix = "Give every worker as many, for instance by starting a worker for each GPU."
        else:
            fix = "Give every worker the same --cpu_devices."
        own = self.devices if self.kind == graph.kind else "no"
        return (
            f"has {own} {graph.kind} device{'s' * (own != 1)}, and the others train on {graph.devices} each. "
            f"They would all be held to what it has. {fix}"
        )


def common_hardware(each: Sequence[Hardware]) -> Hardware:
    """What the one graph is built for: GPUs if any worker has them, and the number a worker that most of them are in.

    A worker with less cannot take part. The precision is 16 bits if half of those that can would take it.
    """
    kind = "GPU" if any(hardware.kind == "GPU" for hardware in each) else "CPU"
    counts = Counter(sorted(hardware.devices for hardware in each if hardware.kind == kind))
    graph = Hardware(kind=kind, devices=max(counts, key=lambda count: count * counts[count]), precision="float32")
    able = [hardware for hardware in each if hardware.can_run(graph)]
    halves = [hardware.precision for hardware in able if hardware.precision != "float32"]
    if 2 * len(halves) >= len(able):
        graph.precision = halves[0]
    if len({hardware.nccl_gpu for hardware in able} - {None}) == len(able):
        graph.nccl_gpu = able[0].nccl_gpu
    return graph
