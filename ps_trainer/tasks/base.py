"""What schemes and roles know of a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.artifacts.state import Arrays, Scores
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.storage.paths import Location

Weights = Mapping[str, tf.Tensor]
Batch = tuple[NDArray[Any], ...]
Split = Literal["train", "dev", "test"]


class WeightSpec(NamedTuple):
    shape: tuple[int, ...]
    initialise: Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]


@dataclass(frozen=True)
class Mode:
    """How to run a model."""

    dtype: tf.DType = field(default_factory=lambda: tf.float32)  # of the weights that it is given
    cudnn: bool = False
    seed: tf.Tensor | None = None  # two integers that seed dropout; None when not training


class Evaluation(NamedTuple):
    scores: Scores
    worst: list[dict[str, Any]]


class Task(Protocol):
    """A model is a function of its weights: a task holds no variables, and is handed whichever copy it should use."""

    weight_specs: dict[str, WeightSpec]
    batch_spec: tuple[tf.TensorSpec, ...]

    def state(self) -> dict[str, Any]:
        """What it took from the data and needs in order to be rebuilt, as JSON types."""

    def files(self) -> dict[str, str]:
        """Text files, by name, to keep beside the checkpoints."""

    def mismatch(self, stored: dict[str, Any], folder: Location) -> str | None:
        """Why weights trained with this stored state do not fit, and what to do."""

    def corpus(self, split: Split, *, quiet: bool = False) -> Corpus:
        """Index a set, cache its features, and say what it holds."""

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        """The epoch's batches. Every epoch has the same number."""

    def collate(self, corpus: Corpus, indices: Indices) -> Batch:
        """Arrays that match `batch_spec`."""

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        """One float32 loss for each sample."""

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int) -> Evaluation:
        """Score a set, giving up between batches if a stop is requested."""

    def save_model(self, weights: Arrays, folder: Path) -> None:
        """Write a SavedModel that takes raw audio."""


def initial_weights(specs: Mapping[str, WeightSpec], seed: int) -> Arrays:
    generator = np.random.default_rng(seed)
    return {name: spec.initialise(generator, spec.shape).astype(np.float32) for name, spec in specs.items()}
