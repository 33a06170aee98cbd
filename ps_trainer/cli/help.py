"""--help, written from the schema."""

import textwrap
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ps_trainer.cli.commands import COMMAND_OPTIONS, COMMANDS, Command, CommandOptions
from ps_trainer.cli.options import is_switch
from ps_trainer.config.settings import GROUPS

_WIDTH = 100
_COLUMN = 34


def overview() -> str:
    rows = [_row(command.name, command.summary, column=14) for command in COMMANDS]
    return "\n".join(
        [
            "Usage: ps-trainer COMMAND [OPTIONS]\n\nTrain speech models on the machines you have.\n\nCommands:",
            *rows,
            "\n`ps-trainer COMMAND --help` lists a command's options, and `ps-trainer --version` gives the version.",
        ]
    )


def command_help(command: Command) -> str:
    lines = [f"Usage: ps-trainer {command.name} {command.usage}", "", textwrap.fill(command.summary, _WIDTH)]
    groups = {CommandOptions.__doc__: COMMAND_OPTIONS, **{group.__doc__: group.model_fields for group in GROUPS}}
    for heading, options in groups.items():
        if rows := [_option_row(name, option) for name, option in options.items() if name in command.option_names]:
            lines += ["", f"{heading}:", *rows]
    return "\n".join(
        [*lines, "", "Hyphens may stand for underscores. A switch is turned off by --noNAME or --NAME false."]
    )


def _option_row(name: str, option: FieldInfo) -> str:
    default = option.default
    shown = f"{default:g}" if isinstance(default, float) else default
    has_default = isinstance(default, int | float | str) and not is_switch(option)
    return _row(f"--{name} {_placeholder(name, option)}", f"{option.description}{f' [{shown}]' if has_default else ''}")


def _placeholder(name: str, option: FieldInfo) -> str:
    for kind in (option.annotation, *get_args(option.annotation)):
        if get_origin(kind) is Literal:
            return "|".join(map(str, get_args(kind)))
    by_type: dict[object, str] = {bool: "", int: "N", float: "X", int | None: "N", float | None: "X"}
    by_name = {"files": "FILE,...", "hosts": "HOST:PORT,...", "host": "HOST:PORT", "dir": "DIR", "interface": "NAME"}
    by_name |= {"name": "NAME", "task": "NAME", "model": "NAME", "augment": "NAME[KEY=X,...]"}
    by_type[str | None] = "TEXT" if name.startswith("export_") else by_name.get(name.rpartition("_")[2], "FILE")
    return by_type.get(option.annotation, by_name.get(name.rpartition("_")[2], "FILE"))


def _row(term: str, text: str, column: int = _COLUMN) -> str:
    term = f"  {term.rstrip()}"
    body = textwrap.fill(text, _WIDTH, initial_indent=" " * column, subsequent_indent=" " * column)
    return f"{term}\n{body}" if len(term) >= column - 1 else term + body[len(term) :]
