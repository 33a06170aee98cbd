"""`ps-trainer join`."""

from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import JoinOptions
from ps_trainer.cluster.key import cluster_key
from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.ranks import ResolvedCluster
from ps_trainer.cluster.spec import CHIEF, FIRST_PS, Address, Cluster, Role
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.roles.joining import ask_for_invitation, own_host
from ps_trainer.roles.supervisor import supervise
from ps_trainer.terminal import console


def join(arguments: Arguments) -> int:
    ps, own = Address.parse(arguments.positional[0], "join"), arguments.settings()
    checks.check_for_worker(own)
    invitation = ask_for_invitation(ps, None if own.trust_network else cluster_key(), own.startup_timeout)
    settings = Settings.model_validate(invitation.settings | own.given())
    if settings.scheme == "allreduce":
        raise BadInput("That run uses --scheme allreduce, whose workers are fixed. Resume it with this one listed.")
    worker = Role("worker")  # to its own server. The chief gives it an index
    address = Address(own_host(ps, invitation), arguments.options_as(JoinOptions).port or free_ports(1)[0])
    console.say(f"Joining the run of the chief at {invitation.chief}. Ctrl-C hands this machine's work back.")
    cluster = Cluster({CHIEF: invitation.chief, FIRST_PS: ps, worker: address})
    return supervise(ResolvedCluster(cluster, [worker], invitation=invitation), settings)
