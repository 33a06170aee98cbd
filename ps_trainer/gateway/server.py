"""What runs in a gateway's process: the listed port for callers, and a proxy for this task's own calls."""

import base64
import hmac
import http.client
import ipaddress
import socket
import threading
import time
from contextlib import suppress

from ps_trainer.cluster.spec import Address
from ps_trainer.errors import BadInput
from ps_trainer.gateway.client import HTTP2_PREFACE, STARTING, Greeting, open_stream, this_network
from ps_trainer.gateway.relay import relay, socket_of
from ps_trainer.gateway.shared_port import connect_from
from ps_trainer.gateway.tls import Credentials, OtherKeyError
from ps_trainer.terminal import console

_HANDSHAKE_SECONDS = 20.0
_MOST_UNPROVEN = 512  # connections that have shown nothing yet. The oldest gives way, so idlers lock nobody out
_MOST_REMARKS = 100
_LONGEST_REQUEST = 1024


class Listener:
    """Gives each connection a thread."""

    def __init__(self, listening: socket.socket) -> None:
        self._listening, self._lock = listening, threading.Lock()
        self._unproven: dict[socket.socket, None] = {}

    def start(self) -> None:
        threading.Thread(target=self._accept_all, daemon=True).start()

    def serve(self, connection: socket.socket) -> None:
        """Says that TensorFlow is not there yet."""
        connection.sendall(STARTING)
        connection.recv(_LONGEST_REQUEST)  # closing with bytes unread would reset the connection

    def note_proven(self, connection: socket.socket) -> None:
        with self._lock:
            self._unproven.pop(connection, None)

    def _accept_all(self) -> None:
        while True:
            try:
                connection, _ = self._listening.accept()
                self._note_unproven(connection)
                threading.Thread(target=self._serve_and_close, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, until some connections end
                time.sleep(0.1)

    def _note_unproven(self, connection: socket.socket) -> None:
        with self._lock:
            self._unproven[connection] = None
            if len(self._unproven) > _MOST_UNPROVEN:
                del self._unproven[oldest := next(iter(self._unproven))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)

    def _serve_and_close(self, connection: socket.socket) -> None:
        with connection:
            with suppress(OSError):
                connection.settimeout(_HANDSHAKE_SECONDS)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.serve(connection)
            self.note_proven(connection)


class OnLoopback(Listener):
    """For a cluster on one host, whose port the kernel may not have hidden from the others."""

    def serve(self, connection: socket.socket) -> None:
        if ipaddress.ip_address(connection.getpeername()[0].removeprefix("::ffff:")).is_loopback:
            super().serve(connection)


class Inbound(Listener):
    """On the listed port. Joins callers that hold the key to this task's TensorFlow server."""

    def __init__(self, listening: socket.socket, source: socket.socket, credentials: Credentials, key_fix: str) -> None:
        super().__init__(listening)
        self._source, self._credentials, self._key_fix = source.getsockname(), credentials, key_fix
        self._greeting = Greeting(network=this_network(), port=listening.getsockname()[1], source_port=self._source[1])
        self._remarks: set[str] = set()

    def serve(self, connection: socket.socket) -> None:
        host, port = connection.getpeername()[:2]
        host = host.removeprefix("::ffff:")
        if (host, port) == self._source:  # meant for TensorFlow
            return super().serve(connection)
        if connection.recv(len(HTTP2_PREFACE), socket.MSG_PEEK) == HTTP2_PREFACE:
            connection.recv(_LONGEST_REQUEST)
            return self._remark(
                f"Turned away a caller on {host} that uses no cluster key. If it is a task of this cluster, give "
                "every task the same version, and --trust_network to all or none."
            )
        try:
            stream = self._credentials.accept(connection)
        except OtherKeyError:
            return self._remark(f"Turned away a task on {host} that has another cluster key. {self._key_fix}")
        self.note_proven(connection)
        stream.sendall(self._greeting.model_dump_json().encode())
        if first := stream.receive():  # a caller on this host hangs up, and goes straight to the server
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with connect_from(self._greeting.source_port, self._greeting.port) as server:
                server.sendall(first)
                relay(server, stream)
        return None

    def _remark(self, message: str) -> None:
        if message not in self._remarks and len(self._remarks) < _MOST_REMARKS:
            self._remarks.add(message)
            console.warn(message)


class Outbound(Listener):
    """The CONNECT proxy that this task's gRPC calls go through. It is on loopback, and wants a password."""

    def __init__(self, listening: socket.socket, login: str, credentials: Credentials) -> None:
        super().__init__(listening)
        self._authorization, self._credentials = b"Basic " + base64.b64encode(login.encode()), credentials

    def serve(self, connection: socket.socket) -> None:
        # gRPC sends nothing more until it has the answer, so the buffer takes none of the stream.
        with connection.makefile("rb") as request:
            try:
                _, target, _ = request.readline(_LONGEST_REQUEST).decode().split()
                given = http.client.parse_headers(request).get("Proxy-Authorization", "").encode()
                address = Address.parse(target, "CONNECT")
            except (ValueError, BadInput, http.client.HTTPException):
                return
        if hmac.compare_digest(given, self._authorization):
            self.note_proven(connection)
            stream = open_stream(address, self._credentials, _HANDSHAKE_SECONDS)
            with socket_of(stream):
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
                relay(connection, stream)
