"""Under mpirun, which names no peers, the ranks exchange their addresses once through MPI itself."""

import importlib.util
import multiprocessing
import os
import socket
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

from ps_trainer.cluster import interfaces
from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.ranks import HostShare, Membership, roles_by_rank
from ps_trainer.cluster.spec import CHIEF, JOBS, Address, Cluster
from ps_trainer.config.settings import Settings
from ps_trainer.errors import Failure, missing_extra
from ps_trainer.processes import usable_cores
from ps_trainer.report import console

# The rank and the size, in all and on this host. The keys are mpi4py's names for the two families.
_VARIABLES = {
    "openmpi": tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "mpich": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}


class _Offer(NamedTuple):
    addresses: tuple[str, ...]  # which also tell hosts apart
    ports: list[int]


def membership(settings: Settings, environment: Mapping[str, str]) -> Membership | None:
    family = next((name for name, keys in _VARIABLES.items() if all(key in environment for key in keys)), None)
    if family is None:
        return None
    rank, size, local_rank, local_size = (int(environment[key]) for key in _VARIABLES[family])
    share = HostShare(local_rank, local_size, most_gpus=1)
    if rank == 0 and family == "openmpi" and len(usable_cores()) < (os.cpu_count() or 1) // local_size:
        console.warn(f"Each rank is bound to {console.count(len(usable_cores()), 'core')}. Give mpirun --bind-to none.")
    if size == 1:
        return Membership(None, [CHIEF], share)
    if not importlib.util.find_spec("mpi4py"):
        raise missing_extra("mpi", "Training under mpirun")

    own = {"127.0.0.1/8": "lo"} if local_size == size else interfaces.offered(settings.network_interface)
    offer = _Offer(tuple(own), free_ports(len(JOBS)))
    offers = _exchange(offer, family, sorted(set(own.values())), size, settings.startup_timeout)
    hosts = list(dict.fromkeys(each.addresses for each in offers))
    chosen = dict(zip(hosts, interfaces.choose(hosts), strict=True))
    roles = roles_by_rank([each.addresses for each in offers], settings)
    addresses = {
        role: Address(chosen[each.addresses], port)
        for each, its_roles in zip(offers, roles, strict=True)
        for role, port in zip(its_roles, each.ports, strict=False)
    }
    return Membership(Cluster.in_order(addresses), roles[rank], share, is_rank=True)


def _exchange(offer: _Offer, family: str, devices: list[str], size: int, timeout: float) -> list[_Offer]:
    """In a process of its own, because one that has started MPI must not fork, and this one has yet to."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_gather, args=(offer, family, devices, sender))
    process.start()
    sender.close()
    try:
        answer = receiver.recv() if receiver.poll(timeout) else f"not every rank answered within {timeout:g} s"
    except EOFError:
        answer = "MPI ended its process"
    finally:
        process.kill()
        process.join()
    if isinstance(answer, list) and len(answer) == size:
        return answer
    reason = answer if isinstance(answer, str) else f"MPI sees {len(answer)} of the {size} ranks"
    raise Failure(
        f"On {socket.gethostname()}, the ranks could not exchange their addresses: {reason}. Check that mpi4py finds "
        "the library of this mpirun (MPI4PY_LIBMPI names one), and give --network_interface."
    )


def _gather(offer: _Offer, family: str, devices: list[str], sender: Connection) -> None:
    if "MPI4PY_LIBMPI" not in os.environ:
        os.environ.setdefault("MPI4PY_MPIABI", family)  # a host may have both
    if "OMPI_MCA_btl_tcp_if_exclude" not in os.environ:
        os.environ.setdefault("OMPI_MCA_btl_tcp_if_include", ",".join(devices))  # or Open MPI hangs on docker0
    try:
        from mpi4py import MPI

        offers = MPI.COMM_WORLD.allgather(offer)
        MPI.Finalize()
    except Exception as error:
        sender.send(str(error).strip().split("\n")[0])
    else:
        sender.send(offers)
