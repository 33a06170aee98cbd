"""A cluster across hosts: the command to paste on each."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.launch.command import RoleCommand
from ps_trainer.launch.topology import SeveralHosts


def by_hand_commands(topology: SeveralHosts, words: Sequence[str], *, chief_gpu: bool) -> list[RoleCommand]:
    """The first host also runs the chief, and the ps tasks go to the hosts in turn."""
    hosts = {
        CHIEF: topology.hosts[0],
        **dict(zip(_roles("ps", topology.ps), itertools.cycle(dict.fromkeys(topology.hosts)), strict=False)),
        **dict(zip(_roles("worker", len(topology.hosts)), topology.hosts, strict=True)),
    }
    ports: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(topology.port))
    gpus: dict[str, Iterator[int]] = defaultdict(itertools.count)
    cluster = Cluster({role: Address(host, next(ports[host])) for role, host in hosts.items()})

    def command(role: Role, host: str) -> RoleCommand:
        own = [str(next(gpus[host])) for _ in range(topology.gpus_per_worker)] if role.job == "worker" else []
        if role == CHIEF and chief_gpu and topology.gpus_per_worker:
            own = ["0"]
        environment = {"TF_CONFIG": cluster.tf_config(role), "CUDA_VISIBLE_DEVICES": ",".join(own)}
        return RoleCommand(role, ["ps-trainer", *words], environment, host=host)

    return [command(role, host) for role, host in hosts.items()]


def _roles(job: str, count: int) -> list[Role]:
    return [Role(job, index) for index in range(count)]
