"""Reads and validates values from YAML files and flags. Each remembers where it was written, for error messages."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ps_trainer.config import typography
from ps_trainer.config.settings import CardSettings, ModelSettings
from ps_trainer.errors import BadInput, check_format_version, suggestion
from ps_trainer.text_files import LONGEST_LINE, whole_text

FORMAT_VERSION = 1
DEEPEST_NESTING = 20

Schema = TypeVar("Schema", bound=BaseModel)


class Given(NamedTuple):
    value: object
    place: str


def read_yaml(path: Path, known: Iterable[str], tables: Collection[str] = ()) -> dict[str, Given]:
    """A flat YAML mapping. Values stay text, as flags do, so YAML's own guesses (`no`, `1e-3`, `007`) play no part.

    The keys in `tables` take a mapping.
    """
    given: dict[str, Given] = {}
    names = [*known, "format_version"]
    for key, node in _entries(path):
        place = f"{path}, line {key.start_mark.line + 1}"
        name = str(key.value).replace("-", "_")
        if name not in names:
            raise BadInput(f"{place}: unknown key {_short(name)}.{typography.advice(name) or suggestion(name, names)}")
        if name in given:
            raise BadInput(f"{place}: {name} is set a second time. Keep one of the two.")
        place = f"{place}: {name}"
        read = _table if name in tables else _model_settings if name == "model_settings" else _plain_value
        given[name] = Given(read(node, place), place)
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if isinstance(item, yaml.ScalarNode) and not item.style:
                refuse_pasted_value(name, item.value, place)
    version = str(given.pop("format_version", Given(FORMAT_VERSION, "")).value)
    check_format_version(int(version) if version.isdecimal() else version, FORMAT_VERSION, path)
    return {name: entry for name, entry in given.items() if entry.value is not None}


def refuse_pasted_value(name: str, value: str, place: str) -> None:
    if name not in CardSettings.model_fields:  # which are prose
        typography.refuse_pasted(value, place)


def overridden(earlier: dict[str, Given], later: dict[str, Given]) -> dict[str, Given]:
    """Later values win. --model_settings does so name by name, unless it is empty, which clears it.

    A time limit takes the place of earlier --epochs, such as a recipe's.
    """
    name, given = "model_settings", earlier | later
    if "time_limit" in later and "epochs" not in later:
        given.pop("epochs", None)
    if name in earlier and name in later and later[name].value:
        first, second = (validate(ModelSettings, {name: each[name]}).model_settings for each in (earlier, later))
        given[name] = Given(json.dumps(first | second), later[name].place)
    return given


def validate(schema: type[Schema], given: Mapping[str, Given]) -> Schema:
    try:
        return schema.model_validate({name: entry.value for name, entry in given.items()})
    except ValidationError as error:
        first = error.errors()[0]
        # A rule on several fields at once names none of them.
        together = Given({name: each.value for name, each in given.items()}, ", ".join(given) or "The defaults")
        value, place = given.get(str(first["loc"][0]), together) if first["loc"] else together
        rule = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected").split(", unable")[0]
        if first["type"] == "bool_parsing":
            rule = "expected true or false"
        shown = _short(first["input"] if first["loc"][1:] else value)
        raise BadInput(f"{place} cannot be {shown}: {rule}.{typography.advice(shown)}") from None


def _entries(path: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    text = whole_text(path).replace(":\xa0", ": ")  # as pasted from a web page
    try:
        _check_size(path, text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}: not valid YAML ({error.problem}). Write `key: value` lines.") from None
    except yaml.YAMLError:
        raise BadInput(f"{path} is not a YAML file of settings. Write `key: value` lines.") from None
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in root.value):
        raise BadInput(f"{path}, line {root.start_mark.line + 1}: expected `key: value` lines.")
    return list(root.value)


def _check_size(path: Path, text: str) -> None:
    """Refuses deep nesting and runaway aliases before the document is built. An alias counts as its expansion."""
    characters, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the characters before it
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value)
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            characters += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, characters))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = characters - before
        if len(opened) > DEEPEST_NESTING:
            problem = f"nested more than {DEEPEST_NESTING} deep. Write `key: value` lines"
        elif characters > LONGEST_LINE:
            problem = f"with its aliases (*) it is longer than {LONGEST_LINE:,} characters. Remove the repeats"
        else:
            continue
        raise BadInput(f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}: {problem}.")


def _plain_value(node: yaml.Node, place: str) -> object:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise BadInput(f"{place} takes a value or a list of values. Remove the nesting.")


def _table(node: yaml.Node, place: str) -> object:
    if node.tag.endswith(":null"):
        return None
    if not isinstance(node, yaml.MappingNode) or any(part.id != "scalar" for pair in node.value for part in pair):
        raise BadInput(f"{place} takes `name: value` pairs. Write each on an indented line below it.")
    if len(table := {key.value: value.value for key, value in node.value}) < len(node.value):
        raise BadInput(f"{place} has a name twice. Keep one of the two.")
    return table


def _model_settings(node: yaml.Node, place: str) -> object:
    """A mapping becomes JSON, in which form it is a flag's value too, and so reaches other hosts unchanged."""
    if isinstance(node, yaml.ScalarNode):
        return _plain_value(node, place)
    if not isinstance(node, yaml.MappingNode):
        raise BadInput(f"{place} takes `name: value` pairs. Write each on an indented line below it.")
    values = {str(_plain_value(key, place)): _plain_value(value, f"{place}: {key.value}") for key, value in node.value}
    if len(values) < len(node.value):
        raise BadInput(f"{place} has a name twice. Keep one of the two.")
    return json.dumps(values)


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
