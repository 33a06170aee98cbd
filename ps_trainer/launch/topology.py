"""What to start: P:W:G, a cluster file, or an MPI hostfile."""

import re
from pathlib import Path
from typing import get_origin

from ps_trainer.config import shipped
from ps_trainer.config.sources import Given, read_yaml, validate
from ps_trainer.errors import BadInput, suggestion
from ps_trainer.launch.hostfile import is_hostfile, read_hostfile
from ps_trainer.launch.schemas import LAUNCHERS, OneHost, Ssh, Topology

_COUNTS = re.compile(r"([^:/]*):([^:/]*):([^:/]*)")
_FIELDS = {key: field for schema in LAUNCHERS.values() for key, field in schema.model_fields.items()}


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
    if not (path := shipped.find("cluster", argument)).is_file():
        raise BadInput(
            f"{argument!r} is neither P:W:G nor a cluster file. For 1 ps, 2 workers and no GPUs, write 1:2:0. "
            + shipped.hint("cluster")
        )
    return Ssh(hosts=read_hostfile(path)) if is_hostfile(path) else _from_file(path)


def _from_file(path: Path) -> Topology:
    tables = [key for key, field in _FIELDS.items() if get_origin(field.annotation) is dict]
    given = read_yaml(path, {"launcher", "hostfile", *_FIELDS}, tables)
    if not given:
        raise BadInput(f"{path} sets nothing. Start from one of `ps-trainer examples`.")
    launcher, place = given.pop("launcher", Given("local", ""))
    if not isinstance(launcher, str) or launcher not in LAUNCHERS:
        hint = suggestion(str(launcher), LAUNCHERS)
        raise BadInput(f"{place} cannot be {launcher!r}: expected one of {', '.join(LAUNCHERS)}.{hint}")
    keys = LAUNCHERS[launcher].model_fields
    if "hosts" in keys and (hostfile := given.pop("hostfile", None)):
        if "hosts" in given:
            raise BadInput(f"{hostfile.place} stands in for hosts, which is set too. Keep one of the two.")
        given["hosts"] = Given(read_hostfile(Path(str(hostfile.value)).expanduser()), hostfile.place)
    if stray := [entry.place for key, entry in given.items() if key not in keys]:
        raise BadInput(f"{stray[0]} is not a key of `launcher: {launcher}`, which takes {', '.join(keys)}.")
    if missing := [key for key, field in keys.items() if field.is_required() and key not in given]:
        raise BadInput(f"{path}: `launcher: {launcher}` needs {' and '.join(missing)}. Add it.")
    topology: Topology = validate(LAUNCHERS[launcher], given)
    return topology
