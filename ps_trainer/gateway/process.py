"""Opening a task's gateway. It runs in a process of its own, where training never holds Python's lock against it."""

import os
import resource
import secrets
import signal
import socket
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from ps_trainer.cluster.key import copy_command
from ps_trainer.cluster.ports import port_is_taken
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.errors import BadInput
from ps_trainer.gateway import client, shared_port
from ps_trainer.gateway.server import Inbound, Listener, OnLoopback, Outbound
from ps_trainer.gateway.tls import Credentials
from ps_trainer.terminal import console

_ASKING_SECONDS = 0.5


class Gateway:
    """This process's. Without a key it only keeps a cluster on loopback closed to other hosts."""

    def __init__(self) -> None:
        self._credentials: Credentials | None = None
        self._pid: int | None = None
        self._held: list[socket.socket] = []  # TensorFlow's server is closed to strangers while these are open

    def open(self, cluster: Cluster, role: Role, key: str | None, *, needs_chiefs_key: bool = True) -> None:
        """Before TensorFlow is imported, or any thread started. The process ends if the chief has another key."""
        if key is None:
            self._open_without_key(cluster, role)
            return
        shared_port.check_kernel()
        credentials = self._credentials = Credentials(key)
        source = shared_port.private_source()
        listed = self._listen(cluster, role, shared_port.coming_from(source))
        self._held.append(source)
        ours, theirs = socket.socketpair()
        with theirs, socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as proxy:
            login = f"task:{secrets.token_hex(16)}"
            self._pid = os.fork()
            if self._pid == 0:
                ours.close()
                inbound = Inbound(listed, source, credentials, key_fix(cluster))
                if needs_chiefs_key and role != CHIEF:
                    threading.Thread(target=self._compare_keys, args=(cluster, role, theirs), daemon=True).start()
                _serve([inbound, Outbound(proxy, login, credentials)], theirs)
            os.environ["grpc_proxy"] = f"http://{login}@127.0.0.1:{proxy.getsockname()[1]}"  # noqa: SIM112
            os.environ["no_grpc_proxy"] = "none.invalid"  # noqa: SIM112 (or gRPC would heed no_proxy)
        threading.Thread(target=_end_with, args=(ours,), daemon=True).start()

    def why_no_server(self, address: Address, timeout: float) -> str | None:
        """Why this task cannot reach a TensorFlow server there."""
        return client.why_no_server(address, self._credentials, timeout)

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(psutil.Process(self._pid).cpu_times()[:2]) if self._pid else 0.0
        return 0.0

    def _open_without_key(self, cluster: Cluster, role: Role) -> None:
        options = ["grpc.enable_http_proxy=0", os.environ.get("TF_GRPC_DEFAULT_OPTIONS")]
        os.environ["TF_GRPC_DEFAULT_OPTIONS"] = ",".join(filter(None, options))
        if cluster.is_loopback:
            OnLoopback(self._listen(cluster, role, [shared_port.ON_LOOPBACK])).start()
        else:
            Listener(self._listen(cluster, role, [])).start()

    def _listen(self, cluster: Cluster, role: Role, admitted: list[shared_port.Condition]) -> socket.socket:
        address = cluster.addresses[role]
        try:
            self._held.append(shared_port.listen_first(address.port, admitted, loopback_only=cluster.is_loopback))
        except OSError as error:
            raise port_is_taken(role, address, str(error.strerror).lower()) from None
        return self._held[-1]

    def _compare_keys(self, cluster: Cluster, role: Role, task: socket.socket) -> None:
        """Only an answer from the chief's own address ends a task. A caller never can."""
        if not (chief := _chiefs_address(cluster)):
            return
        while (problem := self.why_no_server(chief, 5.0)) not in (None, client.NO_SERVER_YET, client.OTHER_KEY):
            time.sleep(_ASKING_SECONDS)
        if problem == client.OTHER_KEY:
            console.error(
                f"This task's cluster key is not that of the chief, on {chief.host}. "
                f"Run this here, and start the task again: {copy_command(chief.host)}"
            )
            task.send(bytes([BadInput.exit_code]))


gateway = Gateway()


def _chiefs_address(cluster: Cluster) -> Address | None:
    """Or that of the worker which runs the chief. A sparse cluster may list neither."""
    return cluster.addresses.get(CHIEF) or cluster.addresses.get(Role("worker"))


def key_fix(cluster: Cluster) -> str:
    chief = _chiefs_address(cluster)
    command = copy_command(chief.host if chief else "CHIEF_HOST")
    return f"Where the key is not the chief's, run this and start that task again: {command}"


def _serve(listeners: list[Listener], task: socket.socket) -> NoReturn:
    try:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        for listener in listeners:
            listener.start()
        task.recv(1)  # until the task's process has gone
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _end_with(gateways_process: socket.socket) -> None:
    if exit_code := gateways_process.recv(1):
        os._exit(exit_code[0])
    os.kill(os.getpid(), signal.SIGKILL)  # the gateway was killed, and the supervisor starts both again
