"""What a command was given, and the settings that this amounts to."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from ps_trainer.cli.command_options import CommandOptions
from ps_trainer.config import shipped
from ps_trainer.config.settings import Settings
from ps_trainer.config.sources import Given, overridden, read_yaml, validate
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location

Options = TypeVar("Options", bound=CommandOptions)


@dataclass(frozen=True)
class Arguments:
    positional: list[str]
    options: CommandOptions
    configs: list[Path]
    flags: dict[str, Given]  # the settings on the command line
    notes: list[str]  # about flags that have no effect

    def settings(self) -> Settings:
        """Defaults, then each --config in turn, then the flags."""
        return validate(Settings, self._given())

    def options_as(self, schema: type[Options]) -> Options:
        """That of the command's own."""
        assert isinstance(self.options, schema)
        return self.options

    def paths(self) -> list[Location]:
        """The positional arguments. A list with commas works as it does in --train_files."""
        lists = ([word] if os.path.lexists(word) else word for word in self.positional)
        given = ({"train_files": Given(each, "A file")} for each in lists)
        return [path for each in given for path in validate(Settings, each).train_files]

    def run_folders(self) -> list[Location]:
        """The positional arguments, each read as a --checkpoint_dir."""
        given = ({"checkpoint_dir": Given(word, "The run's folder")} for word in dict.fromkeys(self.positional))
        return [folder for each in given if (folder := validate(Settings, each).checkpoint_dir)]

    def with_defaults(self, flags: dict[str, str]) -> Self:
        """Adds the flags that the user did not type."""
        return replace(self, flags={name: Given(value, f"--{name}") for name, value in flags.items()} | self.flags)

    def for_train(self) -> list[str]:
        """Flags that give `train` the same settings on this host."""
        return [f"--config={path}" for path in self.configs] + [_flag(*each) for each in self.flags.items()]

    def for_other_hosts(self) -> list[str]:
        """The same, with each --config file spelt out, since it need not exist there."""
        return [_flag(*each) for each in self._given().items()]

    def _given(self) -> dict[str, Given]:
        given: dict[str, Given] = {}
        for path in self.configs:
            if not os.path.lexists(path):
                raise BadInput(f"--config: cannot read {path}: there is no such file. {shipped.hint('recipe')}")
            given = overridden(given, read_yaml(path, Settings.model_fields))
        return overridden(given, self.flags)


def _flag(name: str, given: Given) -> str:
    value, place = given
    if isinstance(value, list) and name != "augment" and any("," in item for item in value):
        raise BadInput(f"{place} has an entry with a comma, which cannot be sent as a flag. Rename it.")
    return f"--{name}={','.join(value) if isinstance(value, list) else value}"
