"""An export's folder: a SavedModel, any other formats, and export.json, which is written last and so marks it whole."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ps_trainer.artifacts.checkpoints import ChosenWeights
from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput, Failure, check_format_version
from ps_trainer.files import PARTIAL_SUFFIX, write_json
from ps_trainer.report import console
from ps_trainer.storage.paths import Location, ObjectPath

FORMAT_VERSION = 1

_DESCRIPTION = "export.json"
_SAVED_MODEL_FILE = re.compile(r"(saved_model|fingerprint)\.pb|(variables|assets)/\w[\w.-]*")
_OUR_FILE = re.compile(r"(variables/|assets/)?\w[\w.+ -]*")


def provenance(choice: ChosenWeights) -> dict[str, Any]:
    progress = choice.checkpoint.state.progress
    return {"file": choice.checkpoint.path.name, "epoch": progress.epochs, "step": progress.steps, "why": choice.why}


def write_export(folder: Location, choice: ChosenWeights, save: Callable[[Arrays, Path], dict[str, Any]]) -> None:
    """`save` writes the files, and returns more for export.json. Files that are not ours are left alone."""
    state = choice.checkpoint.state
    description = {"format_version": FORMAT_VERSION, **state.model, **state.task, "checkpoint": provenance(choice)}
    description["weights_checksum"] = weights_checksum(choice.weights)
    try:
        # TensorFlow reads the paths that it writes to as patterns, so it is given a plain one.
        with tempfile.TemporaryDirectory() as saved:
            description |= save(choice.weights, Path(saved))
            names = {name.as_posix() for name in _files(Path(saved))}
            earlier, checksum = _earlier_files(folder)
            _upload(Path(saved), folder) if isinstance(folder, ObjectPath) else _move_in(Path(saved), folder)
        if checksum == description["weights_checksum"]:
            names |= earlier  # other formats of the same weights
        for name in earlier - names:
            (folder / name).unlink(missing_ok=True)
        write_json(folder / _DESCRIPTION, description | {"files": sorted(names)})
    except OSError as error:
        raise Failure(
            f"Cannot export to {folder}: {error.strerror or error}. The checkpoints are whole: "
            "make room or choose another --export_dir, and run `ps-trainer export`."
        ) from None
    console.say(f"Exported to {folder}: {choice}")


def weights_checksum(weights: Arrays) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()


def _earlier_files(folder: Location) -> tuple[set[str], str | None]:
    try:
        earlier = read_description(folder)
    except BadInput:
        return set(), None
    return set(filter(_OUR_FILE.fullmatch, earlier.get("files", []))), earlier.get("weights_checksum")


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


def read_description(folder: Location, task: str | None = None) -> dict[str, Any]:
    path = folder / _DESCRIPTION
    try:
        description: dict[str, Any] = json.loads(path.read_bytes())
        check_format_version(description["format_version"], FORMAT_VERSION, path)
    except (OSError, ValueError, KeyError, TypeError):
        raise BadInput(
            f"{folder} holds no export: its {_DESCRIPTION} is missing or damaged. "
            "Give the --export_dir of a training run, or make one with `ps-trainer export`."
        ) from None
    if task and description.get("task", "asr") != task:
        raise BadInput(f"{folder} holds a model for --task {description.get('task')}. Give an export of --task {task}.")
    return description
