"""Refusing a pretrained model that cannot fit a machine's memory, before its weights are fetched."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import tensorflow as tf

from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.engine.parameters import Parameters
from ps_trainer.errors import BadInput
from ps_trainer.tasks.base import Task
from ps_trainer.terminal import console

# The copies that a process cannot do without, of each trained and of each frozen weight. Activations come on top.
_COPIES = {"scorer": (1, 1), "chief": (2, 1), "ps": (3, 0), "worker": (2, 1)}
_OWN_OPTIMISER = 2  # more copies, on a worker that keeps Adam's state itself
_PROCESS_BYTES = 4e8


def check_host(role: Role, cluster: Cluster | None, settings: Settings, task: Task) -> None:
    """For all the tasks of a training run that are on that one's host."""
    if not settings.pretrained:
        return
    if cluster:
        host = cluster.addresses[role].host
        jobs = [each.job for each, address in cluster.addresses.items() if address.host == host]
        check_memory(settings, task, jobs, len(cluster.roles("ps")))
    else:
        check_memory(settings, task, ["chief", "worker"])


def check_memory(settings: Settings, task: Task, jobs: Sequence[str], servers: int = 0) -> None:
    """`jobs` are those on this host, and `servers` the cluster's ps tasks."""
    parameters, needed = Parameters(task.weight_specs, settings), _PROCESS_BYTES * len(jobs)
    for job in jobs:
        trained, frozen = _COPIES[job]
        share = 1 / max(1, servers) if job == "ps" else 1
        if job == "worker" and tf.config.list_physical_devices("GPU"):
            share = 0
        elif job == "worker" and not (servers and settings.scheme in ("async", "sync")):
            trained += _OWN_OPTIMISER
        needed += 4 * share * (trained * parameters.trained_size + frozen * parameters.frozen_size)
    if needed > (memory := memory_here()):
        fixes = ["--tune lora"] * (settings.tune == "all") + ["more --frozen_layers"]
        fixes += ["fewer tasks on this machine"] * (servers > 0 and len(jobs) > 1)
        tasks = ", ".join(f"{count} {job}" for job, count in Counter(jobs).items())
        raise BadInput(
            f"--pretrained {settings.pretrained} ({parameters}) needs at least {console.size(needed)} of memory"
            f"{f' for the tasks here ({tasks})' * (servers > 0)}, and this machine has {console.size(memory)}. "
            f"Try {'' if 'scorer' in jobs else ', '.join(fixes) + ' or '}a smaller model."
        )


def memory_here() -> float:
    """A container's limit counts."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
