"""Whether training has diverged. Finite weights prove nothing, so the model is run on a batch of its training set."""

import math
from functools import cached_property

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.arrays import new_array
from ps_trainer.artifacts.state import Arrays, CorpusIdentity, Progress, Snapshot, State
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.parameters import Parameters
from ps_trainer.errors import Failure
from ps_trainer.tasks.base import Mode, Task, as_tensors, initial_weights
from ps_trainer.training.changes import corpus_of

# Losses, as multiples of an untrained model's. CTC's is clipped, and reaches only about ten however wild the model.
_BAD, _BAD_ONCE_LEARNT, _LEARNT = 3.0, 1.0, 0.5
# Growth of the weights from one checkpoint to the next.
_GROWN, _BLOWN_UP = 2.0, 100.0
_LEAST_MEAN_WEIGHT = 0.01  # growth is counted from here, since biases and adapters start at zero
_FIRST_STEPS = 20  # in which a wide model overshoots at any usual rate, though its weights hardly grow
_LEAST_UNTRAINED_LOSS = 1.0  # an untrained model can tell a few speakers apart
_MOST_SECONDS = 120  # of audio, since the chief runs it on its CPU at every checkpoint
_SPEAKERS = 4  # that a batch is cut to; for other tasks, it is as many clips as they would have


def diverged(settings: Settings, progress: Progress, sign: str = "the loss or its gradient is not finite") -> Failure:
    return Failure(
        f"Training diverged by step {progress.steps:,}: {sign}. Nothing was exported, and the next command goes back "
        f"to the last sound checkpoint. Try a --learning_rate below {settings.learning_rate:g}, "
        "--warmup_epochs 1, or --precision float32."
    )


class Probe:
    def __init__(self, settings: Settings, task: Task, corpus: Corpus) -> None:
        self._settings, self._task, self._corpus = settings, task, corpus
        self._trained = Parameters(task.weight_specs, settings).trained
        self._first = self._lowest = math.inf
        self._untrained_loss: float | None = None
        self._is_new_run, self._size = True, 0.0
        mode = Mode(cudnn=bool(tf.config.get_visible_devices("GPU")))
        self._losses = tf.function(lambda weights, batch: task.losses(weights, batch, mode), autograph=False)

    def untrained_loss(self, like: Arrays) -> float:
        """The first call takes the memory of another copy of the trained weights."""
        if self._untrained_loss is None:
            # Frozen weights may be pretrained. Zeros are as ignorant as random ones, and take no memory.
            blank = {name: new_array(array.shape) for name, array in like.items() if name not in self._trained}
            self._untrained_loss = max(_LEAST_UNTRAINED_LOSS, self._loss(blank | self._untrained()))
        return self._untrained_loss

    def start_from(self, start: Snapshot) -> None:
        self._first = self._lowest = self._relative_loss(start.weights)
        self._is_new_run, self._size = not start.progress.steps, self._size_of(start.weights)

    def check(self, snapshot: Snapshot) -> bool:
        """Whether it has diverged. That may be a spike that passes, but one with no way back ends the run."""
        loss, size = self._relative_loss(snapshot.weights), self._size_of(snapshot.weights)
        if math.isinf(loss):
            raise diverged(self._settings, snapshot.progress, "the model's loss is not finite")
        if self._size and size > _BLOWN_UP * self._size:
            raise diverged(self._settings, snapshot.progress, f"the weights have grown {size / self._size:.2g}-fold")
        if self._is_new_run and snapshot.progress.steps < _FIRST_STEPS:
            return loss > _BAD * max(1.0, self._first) and size > _GROWN * self._size
        self._lowest, self._size = min(self._lowest, loss), size
        # Weights from other data can start above an untrained model's loss.
        return loss > (_BAD_ONCE_LEARNT if self._lowest < _LEARNT else _BAD * max(1.0, self._first))

    def finds_diverged(self, corpus: CorpusIdentity, state: State, weights: Arrays) -> bool:
        """For a checkpoint of the first release, which does not say."""
        if state.has_diverged is not None:
            return False
        loss = self._relative_loss(weights)
        is_early = state.progress.steps < _FIRST_STEPS
        may_overshoot = is_early and self._size_of(weights) < _GROWN * self._size_of(self._untrained())
        return math.isinf(loss) or (loss > _BAD and not may_overshoot and not corpus_of(state).differs_from(corpus))

    def _untrained(self) -> Arrays:
        return initial_weights(self._trained, self._settings.random_seed)

    def _relative_loss(self, weights: Arrays) -> float:
        untrained, loss = self.untrained_loss(weights), self._loss(weights)
        return loss / untrained if math.isfinite(loss) else math.inf

    def _loss(self, weights: Arrays) -> float:
        return float(np.mean(self._losses(as_tensors(weights), self._batch), dtype=np.float64))

    def _size_of(self, weights: Arrays) -> float:
        """In pieces, since a tensor may be a large part of the memory."""
        vectors = [weights[name].ravel() for name in self._trained]
        pieces = (piece for vector in vectors for piece in np.array_split(vector, 1 + vector.size // 2**22))
        size = sum(float(np.abs(piece).sum(dtype=np.float64)) for piece in pieces)
        return max(size, _LEAST_MEAN_WEIGHT * sum(vector.size for vector in vectors))

    @cached_property
    def _batch(self) -> tuple[tf.Tensor, ...]:
        """Of middling size: the shortest clips are the likeliest to be mislabelled, and the longest are slow."""
        plan = sorted(self._task.plan(self._corpus, 0), key=lambda indices: int(self._corpus.frames[indices].sum()))
        indices = self._corpus.first_usable(plan, len(plan) // 2)[: _SPEAKERS * self._settings.utterances_per_speaker]
        if self._settings.task != "speaker":  # whose clips are cropped, and must come in whole groups
            indices = indices[: max(1, int(_MOST_SECONDS / self._corpus.seconds[indices].max()))]
        return tuple(map(tf.constant, self._task.collate(self._corpus, indices, 0)))
