"""How a machine that the cluster does not list gets the run's settings, and makes itself known to the chief."""

import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from ps_trainer import __version__
from ps_trainer.cluster.invitation import Invitation
from ps_trainer.cluster.key import copy_command
from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import FIRST_PS, Address, Cluster, Role
from ps_trainer.errors import BadInput, Failure
from ps_trainer.gateway import client
from ps_trainer.gateway.process import gateway
from ps_trainer.processes import die_with, stop_request
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow

_POLL_SECONDS, _ASKING_SECONDS, _REMINDER_SECONDS, _CALLING_SECONDS = 0.1, 0.5, 10.0, 2.0
_GRACE_SECONDS = 120.0  # beyond the timeout, for loading TensorFlow


def ask_for_invitation(ps: Address, key: str | None, timeout: float) -> Invitation:
    """In a process of its own, because TensorFlow must be loaded anew once the settings are known."""
    stop_request.listen()
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe(duplex=False)
    asker = forking.Process(target=_ask_and_exit, args=(ps, key, timeout, theirs), daemon=True)
    asker.start()
    theirs.close()
    deadline = time.monotonic() + timeout + _GRACE_SECONDS
    try:
        while not ours.poll(_POLL_SECONDS) and time.monotonic() < deadline:
            stop_request.check()
        answer = ours.recv() if ours.poll() else None
    except EOFError:
        answer = None
    finally:
        asker.kill()
        asker.join()
    if not isinstance(answer, dict):
        raise answer or Failure(f"The process that asked {ps} for the run's settings gave no answer. Try again.")
    if answer.get("version") != __version__:
        raise BadInput(f"The cluster runs ps-trainer {answer.get('version')}, and this is {__version__}. Install that.")
    return Invitation.model_validate(answer)


def own_host(ps: Address, invitation: Invitation) -> str:
    """This machine's address on the way to the ps, or if the ps is here, the name that the cluster has for it."""
    family, _, _, _, address = socket.getaddrinfo(*ps, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # which sends nothing
        own = Address(*probe.getsockname()[:2])
    return invitation.ps.host if own.is_loopback else own.host


def keep_calling(cluster: Cluster, silence: Callable[[], float]) -> NoReturn:
    """Leaves this worker's address on the ps whenever the chief is silent. One that has restarted may not know it."""
    import tensorflow as tf

    from ps_trainer.membership.control_channel import ControlChannel

    ps = cluster.addresses[FIRST_PS]
    while True:
        if silence() > _CALLING_SECONDS and not gateway.why_no_server(ps, 3.0):
            with suppress(tf.errors.OpError), closing(ControlChannel(FIRST_PS, f"grpc://{ps}")) as channel:
                channel.leave_address(cluster.addresses[Role("worker")])
        time.sleep(_CALLING_SECONDS)


def _ask_and_exit(ps: Address, key: str | None, timeout: float, parent: Connection) -> NoReturn:
    try:
        parent.send(_ask(ps, key, timeout))
    except (Failure, OSError) as error:
        parent.send(error)
    finally:
        os._exit(0)


def _ask(ps: Address, key: str | None, timeout: float) -> dict[str, Any]:
    here = Cluster({Role("worker"): Address("127.0.0.1", free_ports(1)[0])})
    gateway.open(here, Role("worker"), key, needs_chiefs_key=False)
    threading.Thread(target=die_with, args=(os.getppid(),), daemon=True).start()
    began, reminded_after = time.monotonic(), _REMINDER_SECONDS / 5
    while isinstance(answer := _invitation_at(ps), str):
        if (waited := time.monotonic() - began) > timeout:
            raise Failure(
                f"Gave up after {timeout:g} s on {ps}: {answer}. Check that this is the address of the cluster's first "
                "ps and that the run is training, or raise --startup_timeout."
            )
        if waited > reminded_after:
            reminded_after = waited + _REMINDER_SECONDS
            console.say(f"Waiting for {ps}: {answer}")
        time.sleep(_ASKING_SECONDS)
    return answer


def _invitation_at(ps: Address) -> dict[str, Any] | str:
    """Or why there is none yet."""
    problem = gateway.why_no_server(ps, 3.0)
    if problem == client.OTHER_KEY:
        raise BadInput(f"This machine's cluster key is not that of {ps}. Run this here: {copy_command(ps.host)}")
    if problem in (client.NO_SUCH_NAME, client.NO_KEY, client.HANGS_UP):
        raise BadInput(
            f"Cannot join {ps}: {problem}. Check the address, and give --trust_network if the cluster has it."
        )
    if problem:
        return problem
    start_tensorflow(gpus=False)
    import tensorflow as tf

    from ps_trainer.membership.control_channel import ControlChannel

    try:
        with closing(ControlChannel(FIRST_PS, f"grpc://{ps}")) as channel:
            return channel.read_briefing() or "its chief has not posted the run's settings yet"
    except tf.errors.InvalidArgumentError:
        raise BadInput(f"The task at {ps} is not the cluster's first ps. Give the address of that one.") from None
    except tf.errors.OpError:
        return "it does not answer"
