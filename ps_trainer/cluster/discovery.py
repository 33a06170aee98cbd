"""Finding this process's place: in the host flags, else in TF_CONFIG."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, JOBS, Address, Cluster, Role
from ps_trainer.config.settings import ClusterSettings, Settings
from ps_trainer.errors import BadInput, suggestion


class Membership(NamedTuple):
    """The cluster, or None for one process, and the roles that this command runs."""

    cluster: Cluster | None
    roles: list[Role]


def find_membership(settings: Settings, environment: Mapping[str, str]) -> Membership:
    described = _from_flags(settings) or _from_tf_config(environment.get("TF_CONFIG", ""))
    if described is None:
        return Membership(None, [CHIEF])
    cluster, role = described
    if not cluster.roles("ps") and settings.scheme != "allreduce":
        raise BadInput(
            f"--scheme {settings.scheme} needs at least one ps, and the cluster lists none. "
            "Add one to --ps_hosts or TF_CONFIG, or use --scheme allreduce."
        )
    if CHIEF in cluster.addresses or role != Role("worker", 0):
        return Membership(cluster, [role])
    port = settings.chief_port or free_ports(1, avoid={address.port for address in cluster.addresses.values()})[0]
    addresses = {CHIEF: Address(cluster.addresses[role].host, port), **cluster.addresses}
    _check_distinct(addresses, "--chief_port")
    return Membership(Cluster(addresses), [CHIEF, role])


def uses_host_flags(settings: ClusterSettings) -> bool:
    return bool(settings.ps_hosts or settings.worker_hosts or settings.chief_host or settings.job_name)


def _from_flags(settings: ClusterSettings) -> tuple[Cluster, Role] | None:
    if not uses_host_flags(settings):
        return None
    if missing := [f"--{name}" for name in ("worker_hosts", "job_name") if not getattr(settings, name)]:
        raise BadInput(f"The host flags describe only part of a cluster. Add {' and '.join(missing)}.")
    chief = [settings.chief_host] if settings.chief_host else []
    jobs = {"chief": chief, "ps": settings.ps_hosts, "worker": settings.worker_hosts}
    return _checked(jobs, Role(str(settings.job_name), settings.task_index), "The host flags")


def _from_tf_config(text: str) -> tuple[Cluster, Role] | None:
    try:
        config = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        raise BadInput(
            f"TF_CONFIG is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            "Check the shell's quoting."
        ) from None
    if isinstance(config, dict) and not config.get("cluster"):
        return None
    match config:
        case {"cluster": dict(jobs), "task": {"type": str(job)} as task} if str(task.get("index", 0)).isdecimal():
            return _checked(jobs, Role(job, int(task.get("index", 0))), "TF_CONFIG")
    raise BadInput(
        'TF_CONFIG must have the form {"cluster": {"ps": [...], "worker": [...]}, "task": {"type": "ps", "index": 0}}.'
    )


def _checked(jobs: Mapping[str, Any], role: Role, place: str) -> tuple[Cluster, Role]:
    for job in (*jobs, role.job):
        if job not in JOBS:
            raise BadInput(f"{place}: unknown role {job!r}. The roles are chief, ps and worker.{suggestion(job, JOBS)}")
        if not isinstance(jobs.get(job, []), list):
            raise BadInput(f'{place}: {job} must be a list of addresses, such as ["node1:2222"].')
    addresses = {
        Role(job, index): Address.parse(text, place) for job in JOBS for index, text in enumerate(jobs.get(job, []))
    }
    cluster = Cluster(addresses)
    if not cluster.roles("worker") or len(cluster.roles("chief")) > 1:
        raise BadInput(f"{place}: a cluster needs at least one worker, and at most one chief.")
    if role not in addresses:
        raise BadInput(
            f"{place}: this process is {role.job} {role.index}, but the cluster lists {len(cluster.roles(role.job))} "
            f"{role.job} task(s), numbered from 0. Correct the index, or add the address."
        )
    _check_distinct(addresses, place)
    return cluster, role


def _check_distinct(addresses: Mapping[Role, Address], place: str) -> None:
    owners: dict[Address, Role] = {}
    for role, address in addresses.items():
        if owners.setdefault(address, role) != role:
            raise BadInput(f"{place}: {owners[address]} and {role} are both at {address}. Give each its own port.")
