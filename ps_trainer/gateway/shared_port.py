"""Sharing a task's port with its TensorFlow server, so that the kernel decides which connections reach that server.

TensorFlow listens on every interface, and has no credentials. So we listen on its port first, with SO_REUSEPORT, and
attach a classic BPF program that picks the listener for each new connection: ours (0), or TensorFlow's (1). That needs
no privileges, costs nothing for each byte, and leaves no moment at which the server is open.
"""

import ctypes
import ipaddress
import os
import secrets
import select
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ps_trainer.errors import Failure

_LOOPBACK = "127.0.0.1"
_ATTACH_FILTER, _ATTACH_REUSEPORT_CBPF = 26, 51
_WORD, _HALF_WORD, _BYTE, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x28, 0x30, 0x15, 0x06
_IP_HEADER, _DEVICE_TYPE = -0x100000, -0x1000 + 28  # SKF_NET_OFF, and SKF_AD_OFF + SKF_AD_HATYPE

Condition = tuple[int, int, int]  # what to load, from where, and what it must equal
ON_LOOPBACK: Condition = (_WORD, _DEVICE_TYPE, 772)


def private_source() -> socket.socket:
    """A loopback address that only this user can connect from, for as long as the socket is open."""
    holder = socket.socket()
    holder.bind((_LOOPBACK, 0))  # before the option, so that nobody shares it yet
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder


def coming_from(source: socket.socket) -> list[Condition]:
    host, port = source.getsockname()
    return [
        ON_LOOPBACK,
        (_BYTE, _IP_HEADER, 0x45),  # IPv4 without options, so the TCP header is at 20
        (_WORD, _IP_HEADER + 12, int(ipaddress.ip_address(host))),
        (_HALF_WORD, _IP_HEADER + 20, port),
    ]


def connect_from(source_port: int, port: int) -> socket.socket:
    """All such connections have one source, so each goes to another of loopback's 16 million addresses."""
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        connection.bind((_LOOPBACK, source_port))
        connection.connect((str(ipaddress.ip_address(_LOOPBACK) + secrets.randbelow(2**24 - 2)), port))
        on_failure.pop_all()
    return connection


def listen_first(port: int, admitted: Sequence[Condition], *, loopback_only: bool) -> socket.socket:
    """Our listener. It gets every connection but the `admitted` ones, and those too until TensorFlow listens.

    It must stay open for as long as TensorFlow's server lives, which would otherwise take its place.
    """
    listener = _like_tensorflows()
    listener.bind(("", port))  # before the option, so that it fails if another task of this user is there
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    _attach(listener, _ATTACH_REUSEPORT_CBPF, admitted, then=1)
    if loopback_only:
        # This only hides the port, and newer kernels keep it for root. Other hosts then reach our listener, no further.
        with suppress(PermissionError):
            _attach(listener, _ATTACH_FILTER, [ON_LOOPBACK], then=-1)  # the bytes to keep of a packet
    listener.listen(socket.SOMAXCONN)
    os.environ["TF_GRPC_REUSE_PORT"] = "true"
    return listener


def check_kernel() -> None:
    """Some sandboxes that imitate Linux take the program and ignore it."""
    try:
        with ExitStack() as sockets:
            source = sockets.enter_context(private_source())
            ours = sockets.enter_context(listen_first(0, coming_from(source), loopback_only=True))
            port, server = ours.getsockname()[1], sockets.enter_context(_like_tensorflows())
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            server.bind(("", port))
            server.listen()
            for _ in range(24):
                sockets.enter_context(socket.create_connection((_LOOPBACK, port), 5))
            if not select.select([server], [], [], 0)[0]:
                return
        reason = "it ignores SO_ATTACH_REUSEPORT_CBPF"
    except OSError as error:
        reason = error.strerror or str(error)
    raise Failure(
        f"This system's kernel cannot keep strangers from TensorFlow's port ({reason}). Use Linux 4.6 or later, or, "
        "if only the cluster's own tasks can reach this machine, give every task --trust_network."
    )


def _like_tensorflows() -> socket.socket:
    """Only sockets of one family share a program. gRPC takes IPv6, for both, exactly where ::1 can be bound."""
    try:
        with socket.socket(socket.AF_INET6) as trial:
            trial.bind(("::1", 0))
    except OSError:
        listener = socket.socket(socket.AF_INET)
    else:
        listener = socket.socket(socket.AF_INET6)
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return listener


def _attach(listener: socket.socket, option: int, conditions: Sequence[Condition], then: int) -> None:
    """A program that returns `then` if every condition holds, and 0 if not."""
    steps = []
    for place, (load, offset, value) in enumerate(conditions):
        steps += [(load, 0, 0, offset), (_JUMP_IF_EQUAL, 0, 2 * (len(conditions) - place) - 1, value)]
    steps += [(_RETURN, 0, 0, then), (_RETURN, 0, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBi", *step) for step in steps))
    listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("HP", len(steps), ctypes.addressof(code)))
