"""Choosing, checking and confining TCP ports."""

import random
import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

from ps_trainer.cluster.spec import Address, Cluster, Role
from ps_trainer.errors import Failure
from ps_trainer.report import console

# Below the range that the kernel gives to outgoing connections, so that none takes a port before its role does.
PORTS = range(20000, 32000)
NOTHING_LISTENS, NO_SUCH_NAME = "nothing listens there", "its name does not resolve"
_reservations: list[socket.socket] = []


def free_ports(count: int, avoid: Collection[int] = ()) -> list[int]:
    """They stay reserved against other ps-trainer commands for as long as this one lives."""
    found: list[int] = []
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        if port not in avoid and _bind_error(port) is None and _reserve(port):
            found.append(port)
        if len(found) == count:
            return found
    raise Failure(f"There are not {count} free ports between {PORTS.start} and {PORTS.stop}. Start fewer tasks.")


def _reserve(port: int) -> bool:
    """A role takes seconds to start listening, and stops whenever it restarts, so the port itself shows nothing."""
    if sys.platform == "linux":
        name = socket.socket(socket.AF_UNIX)
        try:
            name.bind(f"\0ps-trainer-port-{port}")  # the kernel forgets such a name with its last holder
        except OSError:
            name.close()
            return False
        _reservations.append(name)
    return True


def check_port_is_free(role: Role, address: Address) -> None:
    if reason := _bind_error(address.port):
        raise Failure(
            f"{role} cannot listen on port {address.port}: {reason}. Stop the program that holds it, "
            "perhaps an earlier run, or list another port (under srun, with --base_port)."
        )


def holding_port(address: Address) -> socket.socket:
    """A socket that accepts connections there, and says nothing."""
    if address.is_loopback:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    dual = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual else socket.AF_INET
    return socket.create_server(("", address.port), family=family, dualstack_ipv6=dual, backlog=socket.SOMAXCONN)


def why_unreachable(address: Address, timeout: float) -> str | None:
    try:
        socket.create_connection(address, timeout).close()
    except (socket.gaierror, UnicodeError):
        return NO_SUCH_NAME
    except ConnectionRefusedError:
        return NOTHING_LISTENS
    except OSError as error:
        return (error.strerror or "no answer").lower()
    return None


def resolved(address: Address) -> Address:
    """The IP address that answers for it, so that a slow name server cannot make a task seem silent."""
    with suppress(OSError), socket.create_connection(address, 1.0) as connection:
        return Address(*connection.getpeername()[:2])
    return address


def confine_if_local(cluster: Cluster, role: Role) -> None:
    """TensorFlow listens on every interface, with no authentication. A cluster on loopback has no need to."""
    port = cluster.addresses[role].port
    if cluster.is_loopback and not _confine_to_loopback(port):
        console.warn(f"Port {port} is open to the network, with no authentication. Block it with a firewall.")


def _confine_to_loopback(port: int) -> bool:
    if sys.platform != "linux":
        return False
    try:
        for connection in psutil.Process().net_connections("tcp"):
            if connection.laddr and connection.laddr.port == port and connection.status == psutil.CONN_LISTEN:
                with _borrowed(connection.fd) as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError:
        return False
    # The port was open for a moment.
    for connection in psutil.Process().net_connections("tcp"):
        if connection.raddr and connection.laddr and connection.laddr.port == port:
            peer = Address(connection.raddr.ip.removeprefix("::ffff:"), connection.raddr.port)
            if not peer.is_loopback:
                with suppress(OSError), _borrowed(connection.fd) as stranger:
                    stranger.shutdown(socket.SHUT_RDWR)
    return True


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def _bind_error(port: int) -> str | None:
    dual = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if dual else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if dual:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            probe.bind(("", port))
        except OSError as error:
            return str(error.strerror).lower()
    return None
