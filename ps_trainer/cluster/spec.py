"""A cluster's tasks and their addresses."""

import ipaddress
import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from ps_trainer.errors import BadInput

JOBS = ("chief", "ps", "worker")
MOST_WORKERS = 1024  # up to which more may join
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>\w[\w.-]*)):(?P<port>[0-9]{1,5})", re.ASCII)


def is_host(text: str) -> bool:
    """A name or an IP address, with no port or brackets."""
    return bool(_ADDRESS.fullmatch(f"[{text}]:1" if text.count(":") > 1 else f"{text}:1"))


def _bracketed(text: str) -> str:
    """TensorFlow takes the port after the last colon, so some platforms leave an IPv6 address bare."""
    host, _, port = text.rpartition(":")
    with suppress(ValueError):
        return f"[{ipaddress.IPv6Address(host)}]:{port}"
    return text


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object, place: str) -> Self:
        match = _ADDRESS.fullmatch(_bracketed(text.strip())) if isinstance(text, str) else None
        if not match or not 0 < int(match["port"]) < 65536:
            raise BadInput(f"{place}: {text!r} is not an address. Write host:port, such as node1:2222 or [::1]:2222.")
        return cls(match["ipv6"] or match["name"], int(match["port"]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, order=True)
class Role:
    """One task of the cluster."""

    job: str
    index: int = 0

    def __str__(self) -> str:
        return "chief" if self.job == "chief" else f"{self.job} {self.index}"


CHIEF = Role("chief")
FIRST_PS = Role("ps")  # through which a machine joins


@dataclass(frozen=True)
class Cluster:
    addresses: dict[Role, Address]

    def roles(self, *jobs: str) -> list[Role]:
        return [role for role in self.addresses if role.job in jobs]

    def name(self, role: Role) -> str:
        return f"{role} ({self.addresses[role]})"

    @property
    def is_loopback(self) -> bool:
        return all(address.is_loopback for address in self.addresses.values())

    def as_jobs(self) -> dict[str, list[str]]:
        return {job: [str(self.addresses[role]) for role in self.roles(job)] for job in JOBS if self.roles(job)}

    def only(self, roles: Collection[Role]) -> "Cluster":
        return Cluster({role: address for role, address in self.addresses.items() if role in roles})

    def tf_config(self, role: Role) -> str:
        return json.dumps({"cluster": self.as_jobs(), "task": {"type": role.job, "index": role.index}})
