"""What to start: P:W:G, or a cluster file."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from ps_trainer.config.settings import Group
from ps_trainer.config.sources import Given, read_yaml, validate
from ps_trainer.errors import BadInput

_COUNTS = re.compile(r"([^:/]*):([^:/]*):([^:/]*)")


class Topology(Group):
    launcher: Literal["local"] = "local"
    ps: int = Field(1, ge=0, le=1000)
    workers: int = Field(2, ge=1, le=1000)
    gpus_per_worker: int = Field(0, ge=0)

    def for_scheme(self, scheme: str) -> Self:
        if scheme == "allreduce":
            return self.model_copy(update={"ps": 0})
        if not self.ps:
            raise BadInput(f"--scheme {scheme} needs at least one ps. Ask for one, or use --scheme allreduce.")
        return self


def read_topology(argument: str | None) -> Topology:
    if argument is None:
        return Topology()
    if counts := _COUNTS.fullmatch(argument):
        names = {
            "ps": "the number of ps tasks",
            "workers": "the number of workers",
            "gpus_per_worker": "the GPUs a worker",
        }
        given = zip(names.items(), counts.groups(), strict=True)
        return validate(Topology, {key: Given(value, f"In {argument}, {name}") for (key, name), value in given})
    if not Path(argument).is_file():
        raise BadInput(
            f"{argument!r} is neither P:W:G nor a cluster file. For 1 ps, 2 workers and no GPUs, write 1:2:0."
        )
    return validate(Topology, read_yaml(Path(argument), Topology.model_fields))
