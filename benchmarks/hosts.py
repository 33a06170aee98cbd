"""Hosts on a shaped switch, made of network namespaces. It needs root and iproute2."""

import json
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import harness

from ps_trainer.cluster.spec import Address, Cluster, Role
from ps_trainer.processes import usable_cores

PORT = 2222


class Host(NamedTuple):
    namespace: str
    address: str
    switch: str
    port: str  # its cable's other end

    def command(self, words: Sequence[object]) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *map(str, words)]

    def bytes_on_the_wire(self) -> int:
        """Sent plus received, by the interface's own count."""
        link = json.loads(subprocess.check_output(["ip", "-n", self.namespace, "-json", "-s", "link", "show", "eth0"]))
        return sum(link[0]["stats64"][way]["bytes"] for way in ("rx", "tx"))

    def shape(self, rate: str | None) -> None:
        """A rate such as 100mbit in both directions, or no limit."""
        queue = f"tbf rate {rate} burst 64kb latency 100ms" if rate else "pfifo limit 10000"
        for namespace, device in ((self.namespace, "eth0"), (self.switch, self.port)):
            subprocess.run(f"tc -n {namespace} qdisc replace dev {device} root {queue}".split(), check=True)


@contextmanager
def shaped_hosts(count: int, rate: str | None) -> Iterator[list[Host]]:
    prefix = f"ps-trainer-{secrets.token_hex(3)}"
    switch = f"{prefix}-switch"
    hosts = [Host(f"{prefix}-{number}", f"10.78.0.{number + 1}", switch, f"port{number}") for number in range(count)]
    lines = [f"ip netns add {switch}", f"ip -n {switch} link add bridge0 up type bridge"]
    for name, address, _, port in hosts:
        lines += [
            f"ip netns add {name}",
            f"ip link add eth0 netns {name} type veth peer name {port} netns {switch}",
            f"ip -n {switch} link set {port} master bridge0 up",
            f"ip -n {name} addr add {address}/24 dev eth0",
            *(f"ip -n {name} link set {device} up" for device in ("eth0", "lo")),
        ]
    try:
        for line in lines:
            subprocess.run(line.split(), check=True)
        for host in hosts:
            host.shape(rate)
        yield hosts
    finally:
        for name in (switch, *(host.namespace for host in hosts)):
            subprocess.run(["ip", "netns", "delete", name], check=False)


@contextmanager
def shaped_cluster(ps: int, workers: int, rate: str | None) -> Iterator[dict[Role, Host]]:
    """A host for every task, the chief included."""
    counts = {"chief": 1, "ps": ps, "worker": workers}
    roles = [Role(job, index) for job, count in counts.items() for index in range(count)]
    with shaped_hosts(len(roles), rate) as hosts:
        yield dict(zip(roles, hosts, strict=True))


def role_commands(hosts: dict[Role, Host], command: Sequence[object], *, on_one_host: bool = False) -> list[list[str]]:
    """With TF_CONFIG set. Each worker is bound to one core, and the others run on whichever is free."""
    cluster = Cluster({role: Address(host.address, PORT) for role, host in hosts.items()})
    if on_one_host:
        cluster = Cluster({role: Address("127.0.0.1", PORT + place) for place, role in enumerate(hosts)})
        hosts = dict.fromkeys(hosts, next(iter(hosts.values())))
    cores, commands = usable_cores(), []
    for role, host in hosts.items():
        own = [cores[role.index % len(cores)]] if role.job == "worker" else cores
        commands.append(host.command(harness.on_cores(own, ["env", f"TF_CONFIG={cluster.tf_config(role)}", *command])))
    return commands
