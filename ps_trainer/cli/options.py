"""Flags, from the settings' schema, in the spellings that DeepSpeech's users type."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from pydantic.fields import FieldInfo

from ps_trainer.config.settings import Settings
from ps_trainer.config.sources import Given, read_yaml, validate
from ps_trainer.errors import BadInput, suggestion
from ps_trainer.launch.command import QUOTED

_TRUTH_WORDS = {"true", "false", "yes", "no", "on", "off", "1", "0"}


@dataclass
class Arguments:
    positional: list[str] = field(default_factory=list)
    configs: list[Path] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)

    def given(self, names: Mapping[str, FieldInfo]) -> dict[str, Given]:
        return {name: Given(value, f"--{name}") for name, value in self.flags.items() if name in names}

    def settings(self) -> Settings:
        """Defaults, then each --config in turn, then the flags."""
        return validate(Settings, self._given_settings())

    def for_train(self) -> list[str]:
        """Options that give `train` the same settings."""
        flags = [f"--{name}={value}" for name, value in self.flags.items() if name in Settings.model_fields]
        return [f"--config={path}" for path in self.configs] + flags

    def for_other_hosts(self) -> list[str]:
        """The same, with each --config file spelt out, since it need not exist there."""
        flags = []
        for name, (value, place) in self._given_settings().items():
            if isinstance(value, list) and any("," in item for item in value):
                raise BadInput(f"{place} has an entry with a comma, which cannot be sent as a flag. Rename it.")
            flags.append(f"--{name}={','.join(value) if isinstance(value, list) else value}")
        return flags

    def _given_settings(self) -> dict[str, Given]:
        given: dict[str, Given] = {}
        for path in self.configs:
            given |= read_yaml(path, Settings.model_fields)
        return given | self.given(Settings.model_fields)


def parse(words: Sequence[str], known: Mapping[str, FieldInfo], command: str) -> Arguments:
    """`--name value` or `--name=value`, with hyphens or underscores. A switch may also be `--name` or `--noname`."""
    arguments = Arguments()
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word.startswith(QUOTED):
            word = unquote(word.removeprefix(QUOTED), errors="surrogateescape")
        if word == "--":
            arguments.positional += rest
            break
        if not word.startswith("-") or word == "-":
            arguments.positional.append(word)
            continue
        name, value = _flag(word, rest, known, command)
        if name == "config":
            arguments.configs.append(Path(os.path.expanduser(value)))  # noqa: PTH111 (as in the settings)
        else:
            arguments.flags[name] = value
    return arguments


def is_switch(option: FieldInfo) -> bool:
    return option.annotation is bool


def _flag(word: str, rest: list[str], known: Mapping[str, FieldInfo], command: str) -> tuple[str, str]:
    spelling, equals, value = word.partition("=")
    name = spelling.lstrip("-").replace("-", "_")
    if name not in known:
        for switch in _negated(name):
            if switch in known and is_switch(known[switch]) and not equals:
                return switch, "false"
        if name in Settings.model_fields:
            raise BadInput(f"`{command}` does not take {spelling}. See `ps-trainer {command} --help`.")
        hint = suggestion(name, known, "--") or f" See `ps-trainer {command} --help`."
        raise BadInput(f"Unknown flag {spelling}.{hint}")
    if equals:
        return name, value
    if is_switch(known[name]):
        return name, rest.pop(0) if rest and rest[0].lower() in _TRUTH_WORDS else "true"
    if not rest or rest[0].startswith("--"):
        raise BadInput(f"{spelling} needs a value after it.")
    return name, rest.pop(0)


def _negated(name: str) -> Iterator[str]:
    return (name.removeprefix(prefix) for prefix in ("no_", "no") if name.startswith(prefix))
