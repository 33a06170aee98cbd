"""The interface between a task and the code that trains it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.analysis.errors import Scored
from ps_trainer.artifacts.arrays import as_new_array
from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.data.rows import Split
from ps_trainer.optim.base import Optimiser
from ps_trainer.telemetry.run import ScoreCounts
from ps_trainer.telemetry.scores import Scores

Weights = Mapping[str, tf.Tensor]
Batch = tuple[NDArray[Any], ...]


class ParameterGroup(NamedTuple):
    """How some of a model's tensors are trained."""

    name: str = "default"
    frozen: bool = False
    rate_factor: float = 1.0  # multiplies --learning_rate
    weight_decay: float | None = None  # in place of --weight_decay
    optimiser: Callable[[Settings], Optimiser] | None = None  # in place of --optimizer


class WeightSpec(NamedTuple):
    shape: tuple[int, ...]
    initialise: Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
    group: ParameterGroup = ParameterGroup()
    mixes_features: bool = True  # false keeps Muon from a table, an output layer, or a filter for each channel


@dataclass(frozen=True)
class Mode:
    """How to run a model."""

    dtype: tf.DType = field(default_factory=lambda: tf.float32)  # of the weights that it is given
    cudnn: bool = False
    seed: tf.Tensor | None = None  # two integers that seed dropout; None when not training


class Evaluation(NamedTuple):
    scores: Scores
    worst: list[dict[str, Any]]
    parts: dict[str, Scores]  # of each file, where the set was given as several
    samples: list[dict[str, Any]]  # every one, if that was asked for
    score_counts: ScoreCounts | None = None  # of a task that scores pairs
    clips: Sequence[Scored] = ()  # of a task that writes text


class Task(Protocol):
    """A model is a function of its weights: a task holds no variables, and is handed whichever copy it should use."""

    weight_specs: dict[str, WeightSpec]
    layers_from_last: Sequence[str]  # as the weights' names begin
    formats: Collection[ExportFormat] = ("savedmodel", "tflite")  # that it can export
    calibrates: bool  # whether `calibrate` has a use for the dev set

    @property
    def batch_spec(self) -> tuple[tf.TensorSpec, ...]:
        """The shapes and types of the arrays that `collate` returns."""

    def state(self) -> dict[str, Any]:
        """What it took from the data and needs in order to be rebuilt, as JSON types."""
        return {}

    def files(self) -> dict[str, str]:
        """Text files, by name, to keep beside the checkpoints."""
        return {}

    def mismatch(self, stored: dict[str, Any]) -> str | None:
        """Why weights trained with this stored state do not fit."""

    def corpus(self, split: Split, *, quiet: bool = False) -> Corpus:
        """Index a set, cache its features, and say what it holds."""

    def shelves(self, corpus: Corpus) -> Indices | None:
        """A number for each clip, if `plan` never mixes those in a batch. A worker mostly keeps to some of them."""

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        """The epoch's batches. Every epoch has the same number."""

    def collate(self, corpus: Corpus, indices: Indices, epoch: int | None = None) -> Batch:
        """A batch's arrays. With an epoch they are for training, and may be augmented, always in the same way."""

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        """One float32 loss for each sample."""

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        """Score a set, giving up between batches if a stop is requested."""

    def search_seconds(self, weights: Arrays, sample: Corpus, dev: Corpus | None, test: Corpus | None) -> float:
        """What calibrating and testing will take beyond running the model, judged from a small sample of clips."""
        return 0.0

    def prepare_ending(self, export_format: ExportFormat | None) -> set[ExportFormat]:
        """Checks before training what the export and test will need. Returns the formats to export."""

    def calibrate(self, weights: Arrays, dev: Corpus | None, earlier: dict[str, Any]) -> dict[str, Any]:
        """Tunes on dev what is not trained, such as a threshold. The result is passed as `earlier` next time."""
        return {}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        """Write a SavedModel that takes raw audio, and the other formats. Returns more for export.json."""

    def infer(self, weights: Arrays, audio: str) -> str:
        """The model's answer for one file."""

    def close(self) -> None:
        """Remove its temporary files."""


def shelves_of(task: Task, corpus: Corpus) -> Indices | None:
    """A task that follows the protocol without inheriting from it need not have the method."""
    return task.shelves(corpus) if hasattr(task, "shelves") else None


def initial_weights(specs: Mapping[str, WeightSpec], seed: int) -> Arrays:
    generator = np.random.default_rng(seed)
    return {name: as_new_array(spec.initialise(generator, spec.shape)) for name, spec in specs.items()}


def as_tensors(weights: Arrays) -> dict[str, tf.Tensor]:
    """They share the arrays' memory where that is aligned as TensorFlow needs, so a large model is not held twice."""
    return {
        name: tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        if array.flags.carray and array.ctypes.data % 64 == 0
        else tf.constant(array)
        for name, array in weights.items()
    }


def weight_count(specs: Mapping[str, WeightSpec]) -> int:
    return sum(math.prod(spec.shape) for spec in specs.values())
