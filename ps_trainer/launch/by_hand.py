"""A cluster across hosts: the command to run on each."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ps_trainer.cluster.ranks import HOST_SHARE
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.launch.command import RoleCommand
from ps_trainer.launch.schemas import SeveralHosts


def by_hand_commands(
    topology: SeveralHosts, words: Sequence[str], *, chief_gpu: bool, real_names: Mapping[str, str] | None = None
) -> list[RoleCommand]:
    """The first host also runs the chief, and the ps tasks go to the hosts in turn. `real_names` replaces aliases."""
    hosts = {
        CHIEF: topology.hosts[0],
        **dict(zip(_roles("ps", topology.ps), itertools.cycle(dict.fromkeys(topology.hosts)), strict=False)),
        **dict(zip(_roles("worker", len(topology.hosts)), topology.hosts, strict=True)),
    }
    names = {role: (real_names or {}).get(host, host) for role, host in hosts.items()}
    ports: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(topology.port))
    cluster = Cluster({role: Address(name, next(ports[name])) for role, name in names.items()})

    def devices(role: Role) -> dict[str, str]:
        if role.job != "worker":
            return {"CUDA_VISIBLE_DEVICES": "0" if role == CHIEF and chief_gpu else ""}
        neighbours = [worker for worker in cluster.roles("worker") if names[worker] == names[role]]
        place, each = neighbours.index(role), topology.gpus_per_worker
        if "gpus_per_worker" not in topology.model_fields_set:
            return {HOST_SHARE: f"{place}/{len(neighbours)}"}  # only the host knows how many it has
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(place * each, (place + 1) * each)))}

    return [
        RoleCommand(role, ["ps-trainer", *words], {"TF_CONFIG": cluster.tf_config(role), **devices(role)}, host=host)
        for role, host in hosts.items()
    ]


def _roles(job: str, count: int) -> list[Role]:
    return [Role(job, index) for index in range(count)]
