"""What a launcher runs, or prints, for one role."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from ps_trainer.cluster.spec import Role


@dataclass(frozen=True)
class RoleCommand:
    role: Role
    arguments: list[str]
    environment: dict[str, str]  # on top of the launcher's own
    cores: list[int] = field(default_factory=list)  # on this host
    host: str | None = None  # if it is another

    @property
    def heading(self) -> str:
        return f"{self.role}, on {self.host}" if self.host else str(self.role)

    def __str__(self) -> str:
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*variables, shlex.join(self.arguments)])


def listing(commands: Iterable[RoleCommand]) -> str:
    return "\n".join(f"# {command.heading}\n{command}" for command in commands)
