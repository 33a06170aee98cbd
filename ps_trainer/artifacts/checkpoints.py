"""Checkpoints: one zip file each, of a JSON state and NumPy arrays. Each appears whole, and holds no code."""

import fnmatch
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ps_trainer.artifacts.state import FORMAT_VERSION, Arrays, Snapshot, State
from ps_trainer.errors import BadInput, Failure, check_format_version
from ps_trainer.files import PARTIAL_SUFFIX, atomic_write, names_in
from ps_trainer.report import console
from ps_trainer.report.results import describe_scores
from ps_trainer.storage.paths import Location, ObjectPath

_NAME = re.compile(r"step-(\d+)\.npz")
_STATE = "state.json"


class Checkpoint(NamedTuple):
    path: Location
    state: State


class ChosenWeights(NamedTuple):
    checkpoint: Checkpoint
    weights: Arrays
    why: str

    def __str__(self) -> str:
        return f"{self.checkpoint.path.name} ({self.checkpoint.state.progress.place}), {self.why}"


class Source(NamedTuple):
    """A checkpoint of another run, perhaps of another program."""

    checkpoint: Checkpoint
    why: str
    read: Callable[[str], Arrays]  # its "weights", or its "optimiser"


class Checkpoints:
    def __init__(self, run_folder: Location) -> None:
        self._run_folder = run_folder
        self._folder = run_folder / "checkpoints"
        self._known: list[Checkpoint] = []  # oldest first
        self._damaged: list[Location] = []
        numbered = [(int(match[1]), name) for name in names_in(self._folder) if (match := _NAME.fullmatch(name))]
        for path in (self._folder / name for _, name in sorted(numbered)):
            with self._passing_over_damage(path):
                self._known.append(Checkpoint(path, _read_state(path)))

    @staticmethod
    def may_be_in(folder: Location) -> bool:
        """Ours, or TensorFlow 1's."""
        return bool(names_in(folder / "checkpoints")) or any(name.endswith(".index") for name in names_in(folder))

    @property
    def latest(self) -> Checkpoint | None:
        return self._known[-1] if self._known else None

    def restore(self) -> tuple[Checkpoint, Snapshot] | None:
        """The newest whole checkpoint, or None for a new run."""
        for checkpoint in self._known[::-1]:
            with self._passing_over_damage(checkpoint.path):
                weights, optimiser = (_read_arrays(checkpoint.path, group) for group in ("weights", "optimiser"))
                return checkpoint, Snapshot(weights, optimiser, checkpoint.state.progress)
        if self._damaged:
            raise BadInput(
                f"Every checkpoint in {self._folder} is damaged. Put back a whole one, or use a new --checkpoint_dir."
            )
        return None

    def choose(self, which: str) -> ChosenWeights:
        """The weights to test or export, with the reason. `which` is auto, best or last."""
        while self._known:
            chosen, why = self._pick(which)
            total: Arrays = {}
            for checkpoint in chosen:
                with self._passing_over_damage(checkpoint.path):
                    arrays = _read_arrays(checkpoint.path, "weights")
                    total = {
                        name: array / np.float32(len(chosen)) + total.get(name, 0) for name, array in arrays.items()
                    }
            if all(checkpoint in self._known for checkpoint in chosen):
                return ChosenWeights(chosen[0], total, why)
        raise self.refusal()

    def refusal(self) -> BadInput:
        return BadInput(
            f"{self._run_folder} holds no whole checkpoint (checkpoints/step-N.npz, or DeepSpeech's NAME.index). "
            "Give the --checkpoint_dir of a training run, on the chief's machine."
        )

    def save(self, state: State, snapshot: Snapshot, keep: int) -> Location:
        path = self._folder / f"step-{state.progress.steps:08d}.npz"
        try:
            self._folder.mkdir(exist_ok=True)
            with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_STATE, state.model_dump_json(indent=1))
                for group, arrays in (("weights", snapshot.weights), ("optimiser", snapshot.optimiser)):
                    for name, array in arrays.items():
                        with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array, allow_pickle=False)
        except OSError as error:
            raise Failure(
                f"Cannot write {path}: {error.strerror}. Earlier checkpoints are whole: "
                "make room, and run the same command to resume."
            ) from None
        self._known = [*(known for known in self._known if known.path != path), Checkpoint(path, state)]
        self._prune(keep)
        return path

    def _prune(self, keep: int) -> None:
        wanted = {checkpoint.path for checkpoint in (*self._known[-keep:], *self._best())}
        unwanted = [checkpoint.path for checkpoint in self._known if checkpoint.path not in wanted]
        unfinished = fnmatch.filter(names_in(self._folder), f".step-*{PARTIAL_SUFFIX}")
        for path in (*unwanted, *(self._folder / name for name in unfinished)):
            path.unlink(missing_ok=True)
        self._known = [checkpoint for checkpoint in self._known if checkpoint.path in wanted]

    def _best(self) -> list[Checkpoint]:
        """As many as are to be averaged, the very best first."""
        validated = [(checkpoint, epoch) for checkpoint in self._known if (epoch := checkpoint.state.validation)]
        ranked = [
            ([_or_worst((epoch.dev or {}).get(name)) for name in (self._known[-1].state.best_by, "loss")], place)
            for place, (_, epoch) in enumerate(validated)
            if epoch.dev_digest == self._known[-1].state.history[-1].dev_digest
        ]
        return [validated[place][0] for _, place in sorted(ranked)[: self._known[-1].state.average_best]]

    def _pick(self, which: str) -> tuple[list[Checkpoint], str]:
        last, best = self._known[-1], self._best()
        if which == "last":
            return [last], "the last, as asked"
        if best and (epoch := best[0].state.validation):
            score = "loss" if last.state.best_by == "loss" else last.state.best_by.upper()
            others = ", ".join(str(checkpoint.state.progress.epochs) for checkpoint in best[1:])
            averaged = f"; averaged with the next best, of epoch{'s' * (len(best) > 2)} {others}" if others else ""
            return best, f"the lowest dev {score} of the run: {describe_scores(epoch.dev or {})}{averaged}"
        if which == "best":
            raise BadInput(f"No checkpoint in {self._run_folder} was scored on a dev set. Use --load_evaluate last.")
        return [last], "the last, since there are no dev scores to choose by"

    @contextmanager
    def _passing_over_damage(self, path: Location) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. Change its permissions.") from None
        except (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile):
            console.warn(f"{path} is damaged or cut short, and is passed over.")
            self._damaged.append(path)
            self._known = [known for known in self._known if known.path != path]


def _or_worst(score: float | None) -> float:
    return math.inf if score is None else score


def _read_state(path: Location) -> State:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        values = json.loads(archive.read(_STATE))
    check_format_version(values["format_version"], FORMAT_VERSION, path)
    return State.model_validate(values)


def _read_arrays(path: Location, group: str) -> Arrays:
    # NumPy reads in small pieces, each of which would be a request to a bucket.
    file = io.BytesIO(path.read_bytes()) if isinstance(path, ObjectPath) else path
    with np.load(file, allow_pickle=False) as archive:
        return {name.removeprefix(f"{group}/"): archive[name] for name in archive if name.startswith(f"{group}/")}
