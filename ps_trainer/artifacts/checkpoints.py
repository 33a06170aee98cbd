"""A run's checkpoints: saving, pruning and restoring them. Each appears whole, and holds no code."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple, NoReturn

import numpy as np

from ps_trainer.artifacts import archive
from ps_trainer.artifacts.arrays import SpooledArrays
from ps_trainer.artifacts.ranking import worth_keeping
from ps_trainer.artifacts.reading import ABSENT, LARGE_READ, Damaged, Result, Unreadable, parsed, retried
from ps_trainer.artifacts.state import Arrays, Snapshot, State
from ps_trainer.data.audio import Floats
from ps_trainer.errors import BadInput, Failure
from ps_trainer.files import PARTIAL_SUFFIX, atomic_write, names_in
from ps_trainer.storage.paths import Location
from ps_trainer.telemetry.scores import Scores
from ps_trainer.terminal import console

_NAME = re.compile(r"step-(\d+)\.npz")
_LARGEST_SOUND_WEIGHT = 1e4  # an update moves a weight by about the learning rate


class Lost(Exception):
    """A checkpoint turned out to be damaged, diverged or deleted, and has been dropped from the list."""


class Checkpoint(NamedTuple):
    path: Location
    state: State


class ChosenWeights(NamedTuple):
    checkpoint: Checkpoint
    weights: Arrays
    why: str
    averaged: tuple[int, ...] = ()  # the epochs, if the weights are a mean
    lost: int | None = None  # a better epoch, whose checkpoint is gone
    dev: Scores | None = None  # where they were chosen by those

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
        self.folder = run_folder / "checkpoints"
        self._known: list[Checkpoint] = []  # oldest first
        self._damaged: list[Location] = []
        self._diverged: list[Location] = []  # deleted once there is a checkpoint to take their place
        self._frozen: tuple[str | None, Arrays] = None, {}  # the file that was last read or written, and its content
        numbered = [(int(match[1]), name) for name in _names(self.folder) if (match := _NAME.fullmatch(name))]
        for path in (self.folder / name for _, name in sorted(numbered)):
            with suppress(Lost):
                self._known.append(Checkpoint(path, self._read(path, partial(archive.read_state, path), buffer=2**16)))

    @staticmethod
    def may_be_in(folder: Location) -> bool:
        """Ours, or TensorFlow 1's."""
        return bool(_names(folder / "checkpoints")) or any(name.endswith(".index") for name in _names(folder))

    @property
    def latest(self) -> Checkpoint | None:
        return self._known[-1] if self._known else None

    @property
    def by_epoch(self) -> dict[int, Checkpoint]:
        """The sound ones that end an epoch."""
        return {each.state.progress.epochs: each for each in self._sound() if each.state.progress.ends_epoch}

    def last_sound(self) -> Checkpoint:
        if not (sound := self._sound()):
            self._drop_diverged(self._known[-1])
        return sound[-1]

    def restore(self, has_diverged: Callable[[State, Arrays], bool]) -> tuple[Checkpoint, Snapshot] | None:
        """The newest checkpoint that is whole and sound, or None for a new run."""
        for checkpoint in self._known[::-1]:
            with suppress(Lost):
                if has_diverged(checkpoint.state, weights := self.weights(checkpoint)):
                    self._drop_diverged(checkpoint)
                return checkpoint, Snapshot(weights, self._optimiser(checkpoint), checkpoint.state.progress)
        if self._damaged:
            raise BadInput(
                f"Every checkpoint in {self.folder} is damaged{' or has diverged' * bool(self._diverged)}. "
                "Put back a whole one, or use a new --checkpoint_dir."
            )
        return None

    def weights(self, checkpoint: Checkpoint) -> Arrays:
        weights = self._read(checkpoint.path, archive.read_weights)
        # The first release saved whatever was finite.
        largest = _LARGEST_SOUND_WEIGHT if checkpoint.state.has_diverged is None else np.inf
        is_bounded = all(-largest < array.min() and array.max() < largest for array in weights.values())
        if checkpoint.state.has_diverged or not is_bounded:
            self._drop_diverged(checkpoint)
        return weights | self.frozen(checkpoint)

    def frozen(self, checkpoint: Checkpoint) -> Arrays:
        """They are shared with every other caller, and must not be changed."""
        if not (name := checkpoint.state.frozen_file):
            return {}
        if name != self._frozen[0]:
            try:
                self._frozen = name, parsed(self.folder / name, archive.read_weights, LARGE_READ)
            except (*ABSENT, Damaged) as error:
                raise BadInput(
                    f"{checkpoint.path} keeps its frozen weights in {name}, which is "
                    f"{'damaged' if isinstance(error, Damaged) else 'missing'}. Put a whole copy in {self.folder}."
                ) from None
        return self._frozen[1]

    def refusal(self) -> BadInput:
        if self._diverged:
            return BadInput(
                f"Training had diverged in every whole checkpoint of {self._run_folder}. "
                "Train again, at a lower --learning_rate."
            )
        return BadInput(
            f"{self._run_folder} holds no whole checkpoint (checkpoints/step-N.npz, or DeepSpeech's NAME.index). "
            "Give the --checkpoint_dir of a training run, on the chief's machine."
        )

    def save(self, state: State, snapshot: Snapshot, keep: int, keep_epoch: int | None = None) -> Location:
        frozen = {name: snapshot.weights[name] for name in snapshot.frozen}
        trained = {name: array for name, array in snapshot.weights.items() if name not in frozen}
        state = state.model_copy(update={"frozen_file": self._store_frozen(frozen)})
        path = self._write_step(state, trained, snapshot.optimiser)
        epochs = {*worth_keeping(state, self.by_epoch), keep_epoch}
        best = [each for each in self._known if each.state.progress.ends_epoch and each.state.progress.epochs in epochs]
        self._prune({each.path for each in (*self._known[-keep:], *self._sound()[-1:], *best)})
        return path

    def amend(self, state: State) -> None:
        """Gives the latest checkpoint this state, and deletes nothing."""
        if (latest := self.latest) and latest.state.progress == state.progress and latest.state != state:
            with suppress(Lost):
                self._write_step(state, self._read(latest.path, archive.read_weights), self._optimiser(latest))

    def _store_frozen(self, frozen: Arrays) -> str | None:
        """Once for all the checkpoints that hold them. Returns the file's name."""
        if not frozen:
            return None
        name, known = self._frozen
        if not name or frozen.keys() != known.keys() or any(known[key] is not frozen[key] for key in frozen):
            name = archive.frozen_file_name(frozen)
        elif name in _names(self.folder):
            return name
        self._write(self.folder / name, None, {"weights": frozen})
        self._frozen = name, frozen
        return name

    def _write_step(self, state: State, weights: Arrays, optimiser: Mapping[str, Floats]) -> Location:
        path = self.folder / f"step-{state.progress.steps:08d}.npz"
        self._write(path, state, {"weights": weights, "optimiser": optimiser})
        self._known = [*(known for known in self._known if known.path != path), Checkpoint(path, state)]
        return path

    def _write(self, path: Location, state: State | None, groups: Mapping[str, Mapping[str, Floats]]) -> None:
        try:
            self.folder.mkdir(exist_ok=True)
            with atomic_write(path) as file:
                archive.write_archive(file, state, groups)
        except OSError as error:
            raise write_failure(self._run_folder, path, error) from None

    def _prune(self, wanted: set[Location]) -> None:
        unfinished = [self.folder / name for name in fnmatch.filter(_names(self.folder), f".*.npz.*{PARTIAL_SUFFIX}")]
        for path in {*(checkpoint.path for checkpoint in self._known), *self._diverged, *unfinished} - wanted:
            path.unlink(missing_ok=True)
        self._known, self._diverged = [checkpoint for checkpoint in self._known if checkpoint.path in wanted], []
        needed = {checkpoint.state.frozen_file for checkpoint in self._known}
        for name in fnmatch.filter(_names(self.folder), "frozen-*.npz"):
            if name not in needed and not self._damaged:  # a damaged one may yet be mended, and need it
                (self.folder / name).unlink(missing_ok=True)

    def _sound(self) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self._known if not checkpoint.state.has_diverged]

    def _optimiser(self, checkpoint: Checkpoint) -> SpooledArrays:
        return self._read(checkpoint.path, lambda file: SpooledArrays(archive.read_group(file, "optimiser")))

    def _read(self, path: Location, parse: Callable[[IO[bytes]], Result], buffer: int = LARGE_READ) -> Result:
        try:
            return parsed(path, parse, buffer)
        except ABSENT as error:
            if path.name in _names(self.folder):  # a link to a disk that is not mounted, say
                raise Unreadable(path, error) from None
            self._drop(path, "has been deleted")
        except Damaged:
            self._damaged.append(path)
            self._drop(path, "is damaged or cut short")

    def _drop_diverged(self, checkpoint: Checkpoint) -> NoReturn:
        self._diverged.append(checkpoint.path)
        self._drop(checkpoint.path, "holds weights that have diverged")

    def _drop(self, path: Location, problem: str) -> NoReturn:
        console.warn(f"{path} {problem}, and is passed over.")
        self._known = [known for known in self._known if known.path != path]
        raise Lost


def what_is_left(run_folder: Location) -> str:
    """A sentence for the end of a message on a run that has failed."""
    try:
        if any(map(_NAME.fullmatch, names_in(run_folder / "checkpoints"))):
            return "Earlier checkpoints are whole, and the same command resumes from the last."
    except (OSError, Failure):
        return f"The same command resumes from the last checkpoint in {run_folder}, once that can be read."
    return f"{run_folder} holds no checkpoint, so the same command starts a new run."


def write_failure(run_folder: Location, path: Location, error: OSError) -> Failure:
    if isinstance(error, FileNotFoundError):
        problem = f"{run_folder} was deleted or moved during the run, so {path.name} cannot be written."
    else:
        problem = f"Cannot write {path}: {error.strerror}. Make room there, or mend the disk."
    return Failure(f"{problem} {what_is_left(run_folder)}")


def _names(folder: Location) -> list[str]:
    return retried(folder, partial(names_in, folder))
