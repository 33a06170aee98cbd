"""Writes docs/settings.md, and the table of DeepSpeech's flags in docs/migrating.md."""

import re
from pathlib import Path

import click

from ps_trainer.cli.command_options import CommandOptions
from ps_trainer.cli.commands import PROGRAM
from ps_trainer.cli.options import placeholder, shown_default
from ps_trainer.compat.deepspeech_flags import FATES, Refused, Translated, Unneeded
from ps_trainer.config.settings import GROUPS


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


def settings_page():
    lines = [
        "# Settings\n",
        "Give a setting as a flag, such as `--epochs 20`, or as a key in a `--config` file, such as `epochs: 20`.",
        "`ps-trainer COMMAND --help` lists the settings of one command. A meaning that starts with a name and a colon,",
        "such as `conv:`, applies only to that model, learning task, scheme or launcher.\n",
        "`scripts/update_docs.py` writes this page from [the schema](../ps_trainer/config/settings.py).",
    ]
    groups = {group.__doc__: group.model_fields for group in GROUPS} | {
        "Flags of several commands": CommandOptions.by_flag()
    }
    groups |= {f"Flags of `{name}`": command.added for name, command in commands(PROGRAM) if command.added}
    for heading, fields in groups.items():
        lines += [f"\n## {heading}\n", "| setting | default | meaning |", "| --- | --- | --- |"]
        for name, field in fields.items():
            flag = f"--{name} {placeholder(name, field)}".strip().replace("|", "\\|")
            default = ("on" if field.default else "off") if field.annotation is bool else shown_default(field)
            lines.append(f"| `{flag}` | {default} | {field.description} |")
    return "\n".join(lines) + "\n"


def flags_table():
    rows = {}
    for name, fate in FATES.items():
        match fate:
            case Translated():
                what = f"Works, as {fate.meaning}."
            case Unneeded():
                what = f"Not needed: {fate.why}."
            case Refused():
                what = f"Refused{f' unless {fate.harmless}' if fate.harmless else ''}. {fate.instead}."
        rows.setdefault(what, []).append(f"`{name}`")
    lines = [f"| {', '.join(names)} | {what} |" for what, names in rows.items()]
    return "\n".join(["| flag | what happens |", "| --- | --- |", *lines])


if __name__ == "__main__":
    docs = Path(__file__).parents[1] / "docs"
    (docs / "settings.md").write_text(settings_page())
    page = docs / "migrating.md"
    page.write_text(re.sub(r"\| flag \| what happens \|(\n\|.*)*", lambda _: flags_table(), page.read_text()))
