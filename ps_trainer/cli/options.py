"""A click option for each field of the schema. Values stay text, so that pydantic judges flags and YAML alike."""

import glob
from collections.abc import Callable, Sequence
from typing import Literal, get_args, get_origin

import click
from click.shell_completion import CompletionItem
from pydantic.fields import FieldInfo

from ps_trainer.config.shipped import shipped

_PLACEHOLDERS_BY_ENDING = {
    "augment": "NAME[KEY=X,...]",
    "config": "FILE",
    "dir": "DIR",
    "files": "FILE,...",
    "host": "HOST:PORT",
    "hosts": "HOST:PORT,...",
    "against": "DIR",
    "time_limit": "TIME",
    "cache_limit": "SIZE",
    "pretrained": "NAME|DIR",
}
_PLACEHOLDERS_BY_TYPE = {bool: "", int: "N", float: "X", dict: "KEY=VALUE,...", list: "NAME,...", str: "TEXT"}


def build_option(name: str, field: FieldInfo) -> click.Option:
    if field.annotation is bool:
        flags = [f"--{name}/--no{name}"]
        return click.Option(flags, help=field.description, default=field.default, show_default=field.default)
    # As in DeepSpeech, a second list of files or hosts replaces the first. Other lists and mappings grow.
    is_repeatable = get_origin(field.annotation) in (list, dict) and not name.endswith(("_files", "_hosts"))
    return click.Option(
        [f"--{name}"],
        help=field.description,
        metavar=placeholder(name, field),
        default=shown_default(field) or None,
        show_default=True,
        multiple=is_repeatable,
        shell_complete=completer([*shipped("recipe")], or_a_file=True)
        if name == "config"
        else completer(_names(field)),
    )


def completer(names: Sequence[str], *, or_a_file: bool = False) -> Callable[..., list[CompletionItem]]:
    """Offers the names that fit, and else files. Where a file may stand for a name, the user's files come first."""

    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        if or_a_file and glob.glob(f"{glob.escape(typed)}*"):  # noqa: PTH207 (it may be absolute)
            return [CompletionItem(typed, "file")]
        return [CompletionItem(name) for name in names if name.startswith(typed)] or [CompletionItem(typed, "file")]

    return complete


def placeholder(name: str, field: FieldInfo) -> str:
    if names := _names(field):
        return "NAME" if field.examples else "|".join(names)
    types = (get_origin(field.annotation), field.annotation, *get_args(field.annotation))
    by_type = next((text for kind, text in _PLACEHOLDERS_BY_TYPE.items() if kind in types), "FILE")
    return _PLACEHOLDERS_BY_ENDING.get(name) or _PLACEHOLDERS_BY_ENDING.get(name.rpartition("_")[2], by_type)


def shown_default(field: FieldInfo) -> str:
    if isinstance(field.default, float):
        return f"{field.default:g}"
    return str(field.default) if isinstance(field.default, int | str) else ""


def _names(field: FieldInfo) -> list[str]:
    """The values that a field allows, or its examples where it takes others too."""
    literals = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
    return [str(value) for kind in literals for value in get_args(kind)] or list(map(str, field.examples or ()))
