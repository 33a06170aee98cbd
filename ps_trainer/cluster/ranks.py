"""The roles that one command runs, and how they are dealt to ranks where every rank has the same command."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from ps_trainer.cluster.spec import CHIEF, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.processes import usable_cores

HOST_SHARE = "PS_TRAINER_HOST_SHARE"  # "1/4" is the second of four workers on a host


def listed_gpus(environment: Mapping[str, str]) -> list[str] | None:
    """None where CUDA_VISIBLE_DEVICES sets no limit."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "-1")]


class HostShare(NamedTuple):
    """A worker's place among those that see the same GPUs and cores."""

    place: int
    workers: int
    most_gpus: int | None = None

    @classmethod
    def from_variable(cls, environment: Mapping[str, str]) -> Self | None:
        match = re.fullmatch(r"(\d+)/([1-9]\d*)", environment.get(HOST_SHARE, ""))
        return cls(int(match[1]), int(match[2])) if match else None

    def variables(self, environment: Mapping[str, str], devices: Path = Path("/dev")) -> dict[str, str]:
        """For its TensorFlow process. With fewer GPUs than workers, they take them in turn."""
        if (gpus := listed_gpus(environment)) is None:
            gpus = [str(index) for index, _ in enumerate(devices.glob("nvidia[0-9]*"))]
        threads = environment.get("TF_NUM_INTRAOP_THREADS", str(self._threads()))
        if not gpus:
            return {"TF_NUM_INTRAOP_THREADS": threads}
        each = min(max(1, len(gpus) // self.workers), self.most_gpus or len(gpus))
        first = self.place * each % len(gpus)
        return {"TF_NUM_INTRAOP_THREADS": threads, "CUDA_VISIBLE_DEVICES": ",".join(gpus[first : first + each])}

    def _threads(self) -> int:
        return min(len(usable_cores()), max(1, (os.cpu_count() or 1) // self.workers))  # it may be bound to its own


class Membership(NamedTuple):
    cluster: Cluster | None  # None for one process
    roles: list[Role]  # that this command runs. The first gives its exit code. An evaluator has none
    share: HostShare | None = None
    trial: str | None = None
    is_rank: bool = False  # of mpirun or srun, which mix all the ranks' lines


def roles_by_rank(hosts: Sequence[Hashable], settings: Settings) -> list[list[Role]]:
    """Every rank trains, and rank 0 also runs the chief. Each host gets a ps before any gets a second."""
    servers = 0 if settings.scheme == "allreduce" else settings.num_ps
    if servers > len(hosts):
        raise BadInput(f"--num_ps is {servers}, and there are {len(hosts)} ranks. Lower it, or start more ranks.")
    seen: Counter[Hashable] = Counter()
    places = []
    for rank, host in enumerate(hosts):
        places.append((seen[host], rank))
        seen[host] += 1
    roles = [[Role("worker", rank)] for rank in range(len(hosts))]
    for index, (_, rank) in enumerate(sorted(places)[:servers]):
        roles[rank].insert(0, Role("ps", index))
    roles[0].insert(0, CHIEF)
    return roles
