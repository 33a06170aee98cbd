"""An export's folder: a SavedModel, and export.json, which is written last and so marks it whole."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ps_trainer.artifacts.checkpoints import Choice
from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput, Failure, check_format_version
from ps_trainer.files import PARTIAL_SUFFIX, write_json
from ps_trainer.report import console
from ps_trainer.storage.paths import Location, ObjectPath

FORMAT_VERSION = 1

_DESCRIPTION = "export.json"
_SAVED_MODEL_FILE = re.compile(r"\w+\.pb|(variables|assets)/\w[\w.-]*")


def provenance(choice: Choice) -> dict[str, Any]:
    progress = choice.checkpoint.state.progress
    return {"file": choice.checkpoint.path.name, "epoch": progress.epochs, "step": progress.steps, "why": choice.why}


def write_export(folder: Location, choice: Choice, save_model: Callable[[Arrays, Path], None]) -> None:
    """Replaces an earlier export's files, and leaves any others in the folder alone."""
    state = choice.checkpoint.state
    description = {"format_version": FORMAT_VERSION, **state.model, **state.task, "checkpoint": provenance(choice)}
    try:
        # TensorFlow reads the paths that it writes to as patterns, so it is given a plain one.
        with tempfile.TemporaryDirectory() as saved:
            save_model(choice.weights, Path(saved))
            _upload(Path(saved), folder) if isinstance(folder, ObjectPath) else _move_in(Path(saved), folder)
        write_json(folder / _DESCRIPTION, description)
    except OSError as error:
        raise Failure(
            f"Cannot export to {folder}: {error.strerror or error}. The checkpoints are whole: "
            "make room or choose another --export_dir, and run `ps-trainer export`."
        ) from None
    console.say(f"Exported to {folder}: {choice}")


def _files(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]


def _move_in(saved: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as staged:
        shutil.copytree(saved, staged, dirs_exist_ok=True)
        (folder / _DESCRIPTION).unlink(missing_ok=True)
        for name in _files(saved):
            (folder / name).parent.mkdir(exist_ok=True)
            (staged / name).replace(folder / name)


def _upload(saved: Path, folder: ObjectPath) -> None:
    (folder / _DESCRIPTION).unlink(missing_ok=True)
    for name in _files(saved):
        with (saved / name).open("rb") as file:
            (folder / name.as_posix()).upload(file)


@contextmanager
def on_this_disk(folder: Location) -> Iterator[Path]:
    """The export's folder, or a copy of its SavedModel if it is in a bucket."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory() as copy:
        for name in filter(_SAVED_MODEL_FILE.fullmatch, folder.names_below()):
            Path(copy, name).parent.mkdir(exist_ok=True)
            Path(copy, name).write_bytes((folder / name).read_bytes())
        yield Path(copy)


def read_description(folder: Location) -> dict[str, Any]:
    path = folder / _DESCRIPTION
    try:
        description: dict[str, Any] = json.loads(path.read_bytes())
        check_format_version(description["format_version"], FORMAT_VERSION, path)
    except (OSError, ValueError, KeyError, TypeError):
        raise BadInput(
            f"{folder} holds no export: its {_DESCRIPTION} is missing or damaged. "
            "Give the --export_dir of a training run, or make one with `ps-trainer export`."
        ) from None
    return description
