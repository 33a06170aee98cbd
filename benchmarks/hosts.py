"""Hosts on a shaped switch, made of network namespaces. It needs root and iproute2."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Host(NamedTuple):
    namespace: str
    address: str

    def command(self, words: Sequence[object]) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *map(str, words)]

    def bytes_on_the_wire(self) -> int:
        """Sent plus received, by the interface's own count."""
        link = json.loads(subprocess.check_output(["ip", "-n", self.namespace, "-json", "-s", "link", "show", "eth0"]))
        return sum(link[0]["stats64"][way]["bytes"] for way in ("rx", "tx"))


@contextmanager
def shaped_hosts(count: int, rate: str) -> Iterator[list[Host]]:
    """Each has a link of that rate, such as 100mbit, in both directions."""
    switch = f"ps-trainer-{os.getpid()}-switch"
    hosts = [Host(f"ps-trainer-{os.getpid()}-{number}", f"10.78.0.{number + 1}") for number in range(count)]
    shape = f"root tbf rate {rate} burst 64kb latency 100ms"
    lines = [f"ip netns add {switch}", f"ip -n {switch} link add bridge0 up type bridge"]
    for number, (name, address) in enumerate(hosts):
        lines += [
            f"ip netns add {name}",
            f"ip link add eth0 netns {name} type veth peer name port{number} netns {switch}",
            f"ip -n {switch} link set port{number} master bridge0 up",
            f"ip -n {name} addr add {address}/24 dev eth0",
            *(f"ip -n {name} link set {device} up" for device in ("eth0", "lo")),
            f"tc -n {name} qdisc add dev eth0 {shape}",
            f"tc -n {switch} qdisc add dev port{number} {shape}",
        ]
    try:
        for line in lines:
            subprocess.run(line.split(), check=True)
        yield hosts
    finally:
        for name in (switch, *(host.namespace for host in hosts)):
            subprocess.run(["ip", "netns", "delete", name], check=False)
