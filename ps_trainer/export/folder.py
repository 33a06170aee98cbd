"""An export's folder: a SavedModel, any other formats, and export.json, which is written last to mark it complete."""

import filecmp
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ps_trainer.artifacts.checkpoints import ChosenWeights
from ps_trainer.artifacts.reading import ABSENT, whole_content
from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput, Failure, check_format_version
from ps_trainer.files import PARTIAL_SUFFIX, is_file, write_json
from ps_trainer.hub.base_model import STATE_KEY
from ps_trainer.storage.paths import Location, ObjectPath
from ps_trainer.terminal import console

FORMAT_VERSION = 1
TFLITE_FILE, ONNX_FILE, ONNX_TOKENS_FILE, TRANSFORMERS_FOLDER = (
    "model.tflite",
    "model.onnx",
    "tokens.txt",
    "transformers",
)
MOST_EMBEDDED_BYTES = 2**31 - 2**20  # of weights in a format that is one flatbuffer or protocol buffer

_DESCRIPTION, _UNFINISHED = "export.json", ".unfinished-export.json"
_IN_EVERY_EXPORT = ("saved_model.pb", "fingerprint.pb", "variables/variables.index")
_SAVED_MODEL_FILE = re.compile(r"(saved_model|fingerprint)\.pb|(variables|assets)/\w[\w.-]*")
_OUR_FILE = re.compile(r"(variables/|assets/|transformers/)?\w[\w.+ -]*")


def provenance(choice: ChosenWeights) -> dict[str, Any]:
    progress = choice.checkpoint.state.progress
    place = {"file": choice.checkpoint.path.name, "epoch": progress.epochs, "step": progress.steps}
    return place | {"averaged": list(choice.averaged), "why": choice.why}


def write_export(folder: Location, choice: ChosenWeights, save: Callable[[Arrays, Path], dict[str, Any]]) -> None:
    """`save` writes the files and returns further fields for export.json. Files that are not ours are left alone."""
    state, earlier = choice.checkpoint.state, earlier_export(folder)
    _check_it_is_not_the_only_copy(folder, earlier, choice)
    description = {"format_version": FORMAT_VERSION, **state.model, **state.task, "checkpoint": provenance(choice)}
    description.pop(STATE_KEY, None)  # megabytes, which only training needs
    description["weights_checksum"] = weights_checksum(choice.weights)
    seconds, clips = state.progress.audio_seconds, state.progress.samples
    description["mean_clip_seconds"] = round(seconds / clips, 3) if clips else None
    # TensorFlow reads the paths that it writes to as patterns, so it is given a plain one.
    with _writing_in(tempfile.gettempdir(), "set TMPDIR to another folder"), tempfile.TemporaryDirectory() as scratch:
        description |= save(choice.weights, saved := Path(scratch))
        names = {path.relative_to(saved).as_posix() for path in saved.rglob("*") if path.is_file()}
        # An identical file stays the user's, such as their own language model under the name of our copy.
        names -= {name for name in _foreign(folder, names, earlier) if _is_same(saved / name, folder / name)}
        check_names_are_free(folder, names)
        with _writing_in(folder, "choose another --export_dir"):
            _replace(folder, saved, names, description, earlier)
    console.say(f"Exported to {folder}: {choice}")


def check_names_are_free(folder: Location, names: Iterable[str]) -> None:
    """Refuses to overwrite a file that is not ours, under these names or those that every export has."""
    earlier = earlier_export(folder)
    taken = _foreign(folder, {*names, *_IN_EVERY_EXPORT}, earlier)
    if taken := taken + [_DESCRIPTION] * (not earlier and _exists(folder / _DESCRIPTION)):
        raise BadInput(
            f"The export would overwrite {', '.join(taken)} in {folder}, and no export.json there lists "
            f"{'them' if taken[1:] else 'it'} as ps-trainer's. Move {'them' if taken[1:] else 'it'} away, "
            "or choose another --export_dir."
        )


def earlier_export(folder: Location) -> dict[str, Any]:
    """The description of the export that is there, even if replacing it was cut short. Empty if there is none."""
    for name in (_UNFINISHED, _DESCRIPTION):
        if (description := _parsed(folder / name)) and isinstance(description.get("files"), list):
            return description | {"files": [*filter(_OUR_FILE.fullmatch, map(str, description["files"]))]}
    return {}


def weights_checksum(weights: Arrays) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


def _check_it_is_not_the_only_copy(folder: Location, earlier: dict[str, Any], choice: ChosenWeights) -> None:
    held, state = earlier.get("checkpoint", {}), choice.checkpoint.state
    is_of_this_model = all(earlier.get(name, value) == value for name, value in (state.model | state.task).items())
    if choice.lost and held.get("epoch") == choice.lost and is_of_this_model:
        raise BadInput(
            f"{folder} holds epoch {choice.lost}, the run's best, whose checkpoint is gone. So it was left as it is. "
            f"Choose another --export_dir, or replace it with --use_epoch {state.progress.epochs}."
        )


def _foreign(folder: Location, names: set[str], earlier: dict[str, Any]) -> list[str]:
    return sorted(name for name in names - {*earlier.get("files", ())} if _exists(folder / name))


def _exists(path: Location) -> bool:
    return os.path.lexists(path) if isinstance(path, Path) else is_file(path)


def _is_same(ours: Path, theirs: Location) -> bool:
    return isinstance(theirs, Path) and theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)


@contextmanager
def _writing_in(folder: Location | str, other_fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(
            f"Cannot write the export in {folder}: {error.strerror or error}. The checkpoints are whole: "
            f"make room there or {other_fix}, and run `ps-trainer export`."
        ) from None


def _replace(
    folder: Location, saved: Path, names: set[str], description: dict[str, Any], earlier: dict[str, Any]
) -> None:
    """On a disk, every file is written in full before the earlier export is touched."""
    old = {*earlier.get("files", ())}
    kept = names | old if earlier.get("weights_checksum") == description["weights_checksum"] else names
    write_json(saved / _DESCRIPTION, description | {"files": sorted(kept)})
    with _staged(saved, folder) as staged:
        # If this is cut short, the next export must still know which files are ours, and what to carry over.
        write_json(folder / _UNFINISHED, (earlier or description) | {"files": sorted(names | old)})
        (folder / _DESCRIPTION).unlink(missing_ok=True)
        for name in names:
            _put(staged / name, folder / name)
        for name in old - kept:
            (folder / name).unlink(missing_ok=True)
        _put(staged / _DESCRIPTION, folder / _DESCRIPTION)
    (folder / _UNFINISHED).unlink()
    if old - kept:
        console.say(f"Removed from {folder}, as part of the earlier export: {', '.join(sorted(old - kept))}")


@contextmanager
def _staged(saved: Path, folder: Location) -> Iterator[Path]:
    """The saved files, copied to the folder's own disk if it has one, so that a rename puts each in its place."""
    if isinstance(folder, ObjectPath):
        yield saved
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as staged:
        for path in filter(Path.is_file, saved.rglob("*")):  # copytree would bury the cause of a failure in a list
            (copy := staged / path.relative_to(saved)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        yield Path(staged)


def _put(staged: Path, path: Location) -> None:
    if isinstance(path, ObjectPath):
        with staged.open("rb") as file:
            path.upload(file)
    else:
        path.parent.mkdir(exist_ok=True)
        staged.replace(path)


@contextmanager
def on_this_disk(folder: Location) -> Iterator[Path]:
    """The export's folder, or a copy of its SavedModel if it is in a bucket."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory() as copy:
        for name in filter(_SAVED_MODEL_FILE.fullmatch, folder.names_below()):
            Path(copy, name).parent.mkdir(exist_ok=True)
            Path(copy, name).write_bytes(whole_content(folder / name))
        yield Path(copy)


def read_description(folder: Location, task: str | None = None) -> dict[str, Any]:
    if not (description := _parsed(folder / _DESCRIPTION)):
        raise BadInput(
            f"{folder} holds no export: its {_DESCRIPTION} is missing or damaged. "
            "Give the --export_dir of a training run, or make one with `ps-trainer export`."
        )
    if task and description.get("task", "asr") != task:
        raise BadInput(f"{folder} holds a model for --task {description.get('task')}. Give an export of --task {task}.")
    return description


def _parsed(path: Location) -> dict[str, Any] | None:
    try:
        description: dict[str, Any] = json.loads(whole_content(path))
        check_format_version(description["format_version"], FORMAT_VERSION, path)
    except (*ABSENT, ValueError, KeyError, TypeError):
        return None
    return description
