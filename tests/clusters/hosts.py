"""Hosts of our own: network namespaces on one switch, joined to nothing else."""

import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


class Host:
    def __init__(self, switch, number, names):
        self.namespace, self.address = f"{switch}-{number}", f"10.77.0.{number}"
        # `ip netns exec` gives a command mounts of its own.
        naming = f'hostname node{number} && mount --bind {names} /etc/hosts && exec "$@"'
        self.prefix = [shutil.which("ip"), "netns", "exec", self.namespace, "unshare", "--uts", "sh", "-c", naming, "-"]
        self.program = [*self.prefix, sys.executable, "-m", "ps_trainer"]

    def run(self, line, **options):
        subprocess.run([*self.prefix, "sh", "-ec", line], check=True, **options)

    def reaches(self, other, port):
        code = f"import socket; socket.create_connection(('{other.address}', {port}), 3)"
        return subprocess.run([*self.prefix, sys.executable, "-c", code], capture_output=True).returncode == 0


@contextmanager
def hosts_on_a_switch(count, aliases=()):
    """node1 at 10.77.0.1, and so on. Each may have one more name."""
    switch = f"ps-trainer-{secrets.token_hex(4)}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", switch], capture_output=True).returncode:
        pytest.skip("making network namespaces needs iproute2 and root")
    names = Path(tempfile.gettempdir(), switch)
    lines = [f"10.77.0.{n} node{n} {' '.join(aliases[n - 1 : n])}\n" for n in range(1, count + 1)]
    names.write_text("".join(["127.0.0.1 localhost\n", *lines]))
    hosts = [Host(switch, number, names) for number in range(1, count + 1)]
    commands = [f"-n {switch} link add bridge0 up type bridge"]
    for number, host in enumerate(hosts):
        commands += [
            f"netns add {host.namespace}",
            f"link add eth0 netns {host.namespace} type veth peer name port{number} netns {switch}",
            f"-n {switch} link set port{number} master bridge0 up",
            f"-n {host.namespace} addr add {host.address}/24 dev eth0",
            *(f"-n {host.namespace} link set {device} up" for device in ("eth0", "lo")),
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield hosts
    finally:
        names.unlink()
        for name in (switch, *(host.namespace for host in hosts)):
            subprocess.run(["ip", "netns", "delete", name], check=False)
