"""A cluster on this host: the command for each of its roles."""

import os
import sys
from collections.abc import Sequence

from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.launch.command import RoleCommand
from ps_trainer.launch.resources import chiefs_gpu, count_gpus, share_cores, share_gpus
from ps_trainer.launch.schemas import OneHost
from ps_trainer.processes import usable_cores, usable_cpus


def local_commands(topology: OneHost, options: Sequence[str], *, chief_gpu: bool, dry_run: bool) -> list[RoleCommand]:
    """The chief's command comes first."""
    workers = [Role("worker", index) for index in range(topology.workers)]
    roles = [CHIEF, *(Role("ps", index) for index in range(topology.ps)), *workers]
    cluster = Cluster(
        {role: Address("127.0.0.1", port) for role, port in zip(roles, free_ports(len(roles)), strict=True)}
    )

    seen = count_gpus() if (topology.gpus_per_worker or chief_gpu) and not dry_run else None
    gpus = dict(zip(workers, share_gpus(len(workers), topology.gpus_per_worker, os.environ, seen), strict=True))
    if chief_gpu:
        gpus[CHIEF] = [chiefs_gpu(os.environ, seen)]
    # The ps and the chief work in bursts, so they run on whichever core is free.
    cores = usable_cores()
    pinned = dict(zip(workers, share_cores(cores, len(workers)), strict=True))

    def command(role: Role) -> RoleCommand:
        own = pinned.get(role, cores)
        share = len(own) if len(own) < len(cores) else len(cores) // len(workers)
        threads = max(1, share * usable_cpus() // len(cores))
        environment = {
            "TF_CONFIG": cluster.tf_config(role),
            "CUDA_VISIBLE_DEVICES": ",".join(gpus.get(role, [])),
            "TF_NUM_INTRAOP_THREADS": os.environ.get("TF_NUM_INTRAOP_THREADS", str(threads)),
        }
        # -P: a folder named ps_trainer in the working directory is not ours to import.
        return RoleCommand(role, [sys.executable, "-P", "-m", "ps_trainer", "train", *options], environment, own)

    return [command(role) for role in roles]
