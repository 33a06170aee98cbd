"""What to start: P:W:G, or a cluster file."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from ps_trainer.cluster.spec import is_host
from ps_trainer.config.settings import Group, Hosts
from ps_trainer.config.sources import Given, read_yaml, validate
from ps_trainer.errors import BadInput

_COUNTS = re.compile(r"([^:/]*):([^:/]*):([^:/]*)")


def _bare_hosts(hosts: list[str]) -> list[str]:
    if not hosts or not all(map(is_host, hosts)):
        raise ValueError("expected names or IP addresses without ports, such as [node1, node2]")
    return hosts


class _Tasks(Group):
    ps: int = Field(1, ge=0, le=1000)
    gpus_per_worker: int = Field(0, ge=0, le=1000)

    def for_scheme(self, scheme: str) -> Self:
        if scheme == "allreduce":
            return self.model_copy(update={"ps": 0})
        if not self.ps:
            raise BadInput(f"--scheme {scheme} needs at least one ps. Ask for one, or use --scheme allreduce.")
        return self


class OneHost(_Tasks):
    workers: int = Field(2, ge=1, le=1000)


class SeveralHosts(_Tasks):
    hosts: Annotated[Hosts, AfterValidator(_bare_hosts)]  # a worker for each entry
    port: int = Field(2222, ge=1, le=60000)  # of a host's first task


Topology = OneHost | SeveralHosts
_LAUNCHERS: dict[str, type[Topology]] = {"local": OneHost, "by-hand": SeveralHosts}


class _Launcher(Group):
    launcher: Literal["local", "by-hand"] = "local"


def read_topology(argument: str | None) -> Topology:
    if argument is None:
        return OneHost()
    if counts := _COUNTS.fullmatch(argument):
        names = {
            "ps": "the number of ps tasks",
            "workers": "the number of workers",
            "gpus_per_worker": "the GPUs a worker",
        }
        given = zip(names.items(), counts.groups(), strict=True)
        return validate(OneHost, {key: Given(value, f"In {argument}, {name}") for (key, name), value in given})
    if not Path(argument).is_file():
        raise BadInput(
            f"{argument!r} is neither P:W:G nor a cluster file. For 1 ps, 2 workers and no GPUs, write 1:2:0."
        )
    return _from_file(Path(argument))


def _from_file(path: Path) -> Topology:
    given = read_yaml(path, {"launcher", *(key for schema in _LAUNCHERS.values() for key in schema.model_fields)})
    launcher = validate(_Launcher, {"launcher": given.pop("launcher", Given("local", ""))}).launcher
    keys = _LAUNCHERS[launcher].model_fields
    if stray := [entry.place for key, entry in given.items() if key not in keys]:
        raise BadInput(f"{stray[0]} is not a key of `launcher: {launcher}`, which takes {', '.join(keys)}.")
    if missing := [key for key, field in keys.items() if field.is_required() and key not in given]:
        raise BadInput(f"{path}: `launcher: {launcher}` needs {' and '.join(missing)}. Add it.")
    topology: Topology = validate(_LAUNCHERS[launcher], given)
    return topology
