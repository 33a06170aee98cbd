"""The roles, GPUs and cores that one command gets, and how roles are assigned to the ranks of mpirun or srun."""

import itertools
import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from ps_trainer.cluster.invitation import Invitation
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.processes import usable_cores, usable_cpus

HOST_SHARE = "PS_TRAINER_HOST_SHARE"  # "1/4" is the second of four workers on a host
GPUS = "PS_TRAINER_GPUS"  # how many a worker must find
_NO_GPU = re.compile(r"|-\d+|NoDevFiles|none", re.IGNORECASE)  # SLURM gives NoDevFiles to a step without any
_SLURM_GPU_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")  # of indices
_SLURM_GPU_COUNTS = ("SLURM_GPUS_PER_TASK", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS")  # as in a100:2


class GpuRequest(NamedTuple):
    gpus: int
    source: str
    way_out: str = "set CUDA_VISIBLE_DEVICES to nothing, or ask the launcher for no GPUs"


def listed_gpus(environment: Mapping[str, str]) -> list[str] | None:
    """None where CUDA_VISIBLE_DEVICES sets no limit. Like CUDA, it reads up to the first entry that is no GPU."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return list(itertools.takewhile(lambda name: not _NO_GPU.fullmatch(name), map(str.strip, listed.split(","))))


def requested_gpus(environment: Mapping[str, str]) -> GpuRequest | None:
    """What a worker was told to use, by the variable that says so most directly."""
    if count := environment.get(GPUS, "").strip():
        if not re.fullmatch(r"[0-9]{1,4}", count):
            raise BadInput(f"{GPUS} is {count!r}. Set it to the number of GPUs that this worker must find.")
        return GpuRequest(int(count), f"{GPUS}={count}", "unset it, or ask the launcher for no GPUs")
    if (listed := listed_gpus(environment)) is not None:
        return GpuRequest(len(listed), f"CUDA_VISIBLE_DEVICES={','.join(listed)}")
    for name in (*_SLURM_GPU_COUNTS, *_SLURM_GPU_LISTS):
        value = environment.get(name, "")
        total = sum(map(int, re.findall(r"(?:^|[:,])([0-9]{1,4})(?=,|$)", value)))
        if total or (value and name in _SLURM_GPU_LISTS):
            return GpuRequest(total if name == "SLURM_GPUS_PER_TASK" else 1, f"{name}={value}")
    return None


class HostShare(NamedTuple):
    """A worker's local rank (`place`) among the `workers` that share a host's GPUs and cores."""

    place: int
    workers: int
    most_gpus: int | None = None

    @classmethod
    def from_variable(cls, environment: Mapping[str, str]) -> Self | None:
        match = re.fullmatch(r"(\d+)/([1-9]\d*)", environment.get(HOST_SHARE, ""))
        return cls(int(match[1]), int(match[2])) if match else None

    def variables(self, environment: Mapping[str, str], devices: Path = Path("/dev")) -> dict[str, str]:
        """The environment of its TensorFlow process. Workers share GPUs round-robin if there are too few."""
        cores, cpus = len(usable_cores()), usable_cpus()
        of_host = cpus if cpus < cores else os.cpu_count() or 1  # a quota is shared, and its cores may be its own
        threads = min(cores, max(1, of_host // self.workers))
        variables = {"TF_NUM_INTRAOP_THREADS": environment.get("TF_NUM_INTRAOP_THREADS", str(threads))}
        if (gpus := listed_gpus(environment)) is None:
            gpus = [str(index) for index, _ in enumerate(devices.glob("nvidia[0-9]*"))]
            if gpus and not requested_gpus(environment):
                variables[GPUS] = "0"  # nobody asked for these, and a job may not be allowed to open them
        if not gpus:
            return variables
        each = min(max(1, len(gpus) // self.workers), self.most_gpus or len(gpus))
        first = self.place * each % len(gpus)
        return {**variables, "CUDA_VISIBLE_DEVICES": ",".join(gpus[first : first + each])}


class ResolvedCluster(NamedTuple):
    """The cluster, and this command's part in it."""

    cluster: Cluster | None  # None for one process
    roles: list[Role]  # that this command runs. The first gives its exit code. An evaluator has none
    share: HostShare | None = None
    trial: str | None = None  # of a tuning job
    is_rank: bool = False  # started by mpirun or srun, which interleave all the ranks' output
    invitation: Invitation | None = None  # of a worker that the cluster does not list


def resolve_rank(
    rank: int, hosts: Sequence[str], ports: Sequence[Iterable[int]], share: HostShare, settings: Settings
) -> ResolvedCluster:
    """From each rank's host, and the ports that its roles take in turn."""
    roles = roles_by_rank(hosts, settings)
    addresses = {
        role: Address(host, port)
        for host, its_roles, its_ports in zip(hosts, roles, ports, strict=True)
        for role, port in zip(its_roles, its_ports, strict=False)
    }
    return ResolvedCluster(Cluster(dict(sorted(addresses.items()))), roles[rank], share, is_rank=True)


def roles_by_rank(hosts: Sequence[Hashable], settings: Settings) -> list[list[Role]]:
    """Every rank trains, and rank 0 also runs the chief. Each host gets a ps before any gets a second."""
    servers = 0 if settings.scheme == "allreduce" else settings.num_ps
    if servers > len(hosts):
        raise BadInput(f"--num_ps is {servers}, and there are {len(hosts)} ranks. Lower it, or start more ranks.")
    by_local_rank = sorted(range(len(hosts)), key=lambda rank: hosts[:rank].count(hosts[rank]))
    roles = [[Role("worker", rank)] for rank in range(len(hosts))]
    for index, rank in enumerate(by_local_rank[:servers]):
        roles[rank].insert(0, Role("ps", index))
    roles[0].insert(0, CHIEF)
    return roles
