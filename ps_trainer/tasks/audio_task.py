"""A task whose network runs on each clip by itself. A task of your own starts from it: see docs/extending.md."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat
from ps_trainer.data.audio import Floats, load_audio
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices, batches_by_length
from ps_trainer.data.rows import Row
from ps_trainer.export import saved_model
from ps_trainer.processes import stop_request
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Weights, as_tensors
from ps_trainer.tasks.clip_task import ClipTask
from ps_trainer.telemetry.scores import counts


class AudioTask(ClipTask):
    target_spec: tuple[tf.TensorSpec, ...] = (tf.TensorSpec([None], tf.int32),)

    @abstractmethod
    def outputs(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        """The network, on frames x batch x width. What stands past a clip's length must not change its output."""

    @abstractmethod
    def targets(self, rows: Sequence[Row], lengths: NDArray[np.int32]) -> Batch:
        """Arrays that match `target_spec`."""

    @abstractmethod
    def loss(self, weights: Weights, outputs: tf.Tensor, lengths: tf.Tensor, *targets: tf.Tensor) -> tf.Tensor:
        """One loss for each clip."""

    def errors(self, outputs: tf.Tensor, *targets: Any) -> Any:
        """One error for each clip, from 0 to 1. By default, 1 if the largest output is not the target's."""
        return np.argmax(outputs, axis=1) != targets[0]

    @property
    def batch_spec(self) -> tuple[tf.TensorSpec, ...]:
        return tf.TensorSpec([None, None, self.frontend.width]), tf.TensorSpec([None], tf.int32), *self.target_spec

    def collate(self, corpus: Corpus, indices: Indices, epoch: int | None = None) -> Batch:
        features, lengths = padded(self.clips(corpus, indices, epoch))
        return features, lengths, *self.targets([corpus.rows[index] for index in indices], lengths)

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        features, lengths, *targets = batch
        outputs = self.outputs(weights, tf.cast(features, mode.dtype), lengths, mode)
        return self.loss(weights, tf.cast(outputs, tf.float32), lengths, *targets)

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        samples = []
        for indices, (_, lengths, *targets), outputs in self.run_on(weights, corpus, batch_size):
            losses, errors = np.asarray(self.loss(weights, outputs, lengths, *targets)), self.errors(outputs, *targets)
            for index, loss, error in zip(indices, losses, errors, strict=True):
                samples.append({"audio": corpus.rows[index].audio, "loss": float(loss), "error": float(error)})
        loss = float(np.mean([sample["loss"] for sample in samples]))
        error = float(np.mean([sample["error"] for sample in samples] + [1] * len(corpus.without_audio)))
        means = {name: mean if np.isfinite(mean) else None for name, mean in (("loss", loss), ("error", error))}
        worst = sorted((each for each in samples if each["error"]), key=lambda each: each["loss"], reverse=True)
        samples += [
            {"audio": row.audio, "loss": None, "error": 1.0, "unusable": row.problem} for row in corpus.without_audio
        ]
        scores = counts(len(corpus), len(corpus.without_audio)) | means
        return Evaluation(scores, worst[: self.settings.report_count], {}, samples)

    def run_on(
        self, weights: Arrays, corpus: Corpus, batch_size: int, every: int = 1
    ) -> Iterator[tuple[Indices, Batch, tf.Tensor]]:
        """The network's outputs for a set, or for every so many of its clips, batch by batch."""
        tensors = as_tensors(weights)
        for places in batches_by_length(corpus.frames[::every], batch_size, self._frame_limit(batch_size)):
            stop_request.check()
            batch = self.collate(corpus, places * every)
            yield places * every, batch, self.inference(tensors, *batch[:2])

    def answer(self, weights: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
        """What the export returns for one recording."""
        features = self.frontend(audio, self.framing)[:, None]
        return {"outputs": self.outputs(weights, features, tf.shape(features)[:1], Mode())[0]}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        saved_model.save(folder, weights, self.answer, {"sample_rate": self.framing.sample_rate})
        if "tflite" in formats:
            saved_model.save_tflite(folder, weights, self.answer)
        return {}

    def infer(self, weights: Arrays, audio: str) -> str:
        answer = self.answer(weights, tf.constant(load_audio(audio, self.framing.sample_rate)))
        return " ".join(f"{value:.6g}" for tensor in answer.values() for value in tensor.numpy().ravel())

    @cached_property
    def inference(self) -> Any:
        """`outputs`, traced once for any batch."""
        mode = Mode(cudnn=bool(tf.config.get_visible_devices("GPU")))
        weights = {name: tf.TensorSpec(spec.shape) for name, spec in self.weight_specs.items()}
        signature = [weights, *self.batch_spec[:2]]
        return tf.function(lambda *inputs: self.outputs(*inputs, mode), input_signature=signature, autograph=False)  # type: ignore[call-arg]


def padded(clips: Sequence[Floats]) -> tuple[Floats, NDArray[np.int32]]:
    """The clips padded with zeros to frames x batch x width, and their lengths."""
    lengths = np.array(list(map(len, clips)), np.int32)
    features = np.zeros((lengths.max(), len(clips), clips[0].shape[1]), np.float32)
    for place, clip in enumerate(clips):
        features[: len(clip), place] = clip
    return features, lengths
