"""An export's folder: a SavedModel, and export.json, which is written last and so marks it whole."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ps_trainer.artifacts.checkpoints import Choice
from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput, Failure, check_format_version
from ps_trainer.files import PARTIAL_SUFFIX, write_json
from ps_trainer.report import console

FORMAT_VERSION = 1

_DESCRIPTION = "export.json"


def provenance(choice: Choice) -> dict[str, Any]:
    progress = choice.checkpoint.state.progress
    return {"file": choice.checkpoint.path.name, "epoch": progress.epochs, "step": progress.steps, "why": choice.why}


def write_export(folder: Path, choice: Choice, save_model: Callable[[Arrays, Path], None]) -> None:
    """Replaces an earlier export's files, and leaves any others in the folder alone."""
    state = choice.checkpoint.state
    description = {"format_version": FORMAT_VERSION, **state.model, **state.task, "checkpoint": provenance(choice)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorFlow reads the paths that it writes to as patterns, so it is given a plain one.
        with tempfile.TemporaryDirectory() as saved, tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as staged:
            save_model(choice.weights, Path(saved))
            shutil.copytree(saved, staged, dirs_exist_ok=True)
            (folder / _DESCRIPTION).unlink(missing_ok=True)
            for file in [path for path in Path(staged).rglob("*") if path.is_file()]:
                target = folder / file.relative_to(staged)
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
        write_json(folder / _DESCRIPTION, description)
    except OSError as error:
        raise Failure(
            f"Cannot export to {folder}: {error.strerror or error}. The checkpoints are whole: "
            "make room or choose another --export_dir, and run `ps-trainer export`."
        ) from None
    console.say(f"Exported to {folder}: {choice}")


def read_description(folder: Path) -> dict[str, Any]:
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
