"""Speaker verification as a task."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data import speakers
from ps_trainer.data.audio import Floats
from ps_trainer.data.augmentation import Draws
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import Indices
from ps_trainer.data.rows import Row
from ps_trainer.export.folder import weights_checksum
from ps_trainer.processes import stop_request
from ps_trainer.tasks import plugins
from ps_trainer.tasks.audio_task import AudioTask, padded
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Weights, as_tensors
from ps_trainer.tasks.speaker import loss, scoring
from ps_trainer.tasks.speaker.encoders import ENCODERS, Encoder
from ps_trainer.telemetry.scores import counts
from ps_trainer.terminal import console

_CROP_SPREAD = 1 / 8  # the paper cuts a batch to between 140 and 180 frames
_MOST_CLIPS_IN_THE_LOSS = 5000


class SpeakerVerification(AudioTask, speakers.SpeakerSets):
    score_names = ("loss", "eer")
    calibrates = True
    models = ENCODERS

    def __init__(self, settings: Settings, _state: dict[str, Any] | None = None) -> None:
        super().__init__(settings)
        self.encoder: Encoder = plugins.find("--model", settings.model, self.models)(settings)
        self.frontend, self.weight_specs = self.encoder.frontend, self.encoder.weight_specs | loss.SPECS
        self.layers_from_last = getattr(self.encoder, "layers_from_last", ())
        self._threshold: float | None = None

    def shelves(self, corpus: Corpus) -> None:
        """Any speakers may meet in a batch."""

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        settings = self.settings
        shape = settings.train_batch_size, settings.utterances_per_speaker
        return speakers.speaker_batches(speakers.speaker_ids(corpus.rows), *shape, settings.random_seed, epoch)

    def collate(self, corpus: Corpus, indices: Indices, epoch: int | None = None) -> Batch:
        """For training, every clip is cut to one random length."""
        if epoch is None:
            return super().collate(corpus, indices)
        rows = [corpus.rows[index] for index in indices]
        draws, numbers = self.draws(epoch, indices), speakers.speaker_ids(rows)
        usual_length = self.input_frames(self.settings.crop_frames)
        length = max(1, round(usual_length * (1 + draws.random.uniform(-_CROP_SPREAD, _CROP_SPREAD))))
        # Another speed makes another voice, so all of a speaker's clips in a batch share theirs.
        each = [self.augmenter.stretch(draws) for _ in range(numbers.max() + 1)]
        cut = partial(_cut, length, draws)
        clips = [self.augmenter.augmented(row, draws, each[at], cut) for row, at in zip(rows, numbers, strict=True)]
        return *padded(clips), numbers

    def targets(self, rows: Sequence[Row], lengths: NDArray[np.int32]) -> Batch:
        return (speakers.speaker_ids(rows),)

    def outputs(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        return tf.math.l2_normalize(tf.cast(self.encoder.embeddings(weights, features, lengths, mode), tf.float32), 1)

    def loss(self, weights: Weights, outputs: tf.Tensor, lengths: tf.Tensor, *targets: tf.Tensor) -> tf.Tensor:
        return loss.ge2e_losses(outputs, targets[0], *(tf.cast(weights[name], tf.float32) for name in loss.SPECS))

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        embeddings = self._embed(weights, corpus, batch_size)
        scores = {**counts(len(corpus), len(corpus.without_audio)), "loss": self._set_loss(weights, corpus, embeddings)}
        samples = [
            {"audio": row.audio, "speaker": row.speaker, "embedding": embedding.tolist()}
            for row, embedding in zip(corpus.rows if keep_all else (), embeddings, strict=False)
        ]
        samples += [
            {"audio": row.audio, "speaker": row.speaker, "embedding": None, "unusable": row.problem}
            for row in corpus.without_audio
        ]
        errors = self._equal_errors(corpus, embeddings)
        return Evaluation({**scores, "eer": errors.rate}, [], {}, samples, errors.counts)

    def calibrate(self, weights: Arrays, dev: Corpus | None, earlier: dict[str, Any]) -> dict[str, Any]:
        checksum = weights_checksum(weights)
        if dev:
            self._threshold = self._equal_errors(dev, self._embed(weights, dev, self.settings.dev_batch_size)).threshold
            console.say(f"On dev, false accepts and false rejects are level at a cosine of {self._threshold:.4f}")
        elif earlier.get("weights_checksum") == checksum:
            self._threshold = earlier["threshold"]
        return {} if self._threshold is None else {"weights_checksum": checksum, "threshold": self._threshold}

    def answer(self, weights: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
        features = self.frontend(audio, self.framing)
        count = tf.shape(features)[0]
        length, hop = tf.minimum(count, self.encoder.window), max(1, self.encoder.window // 2)
        starts = tf.minimum(tf.range(0, count - length + hop, hop), count - length)

        def embedding(start: tf.Tensor) -> tf.Tensor:
            window = tf.reshape(features[start : start + length], [-1, 1, self.frontend.width])
            return self.outputs(weights, window, length[None], Mode())[0]

        each = tf.map_fn(embedding, starts, parallel_iterations=1, fn_output_signature=tf.float32)
        return {"embedding": tf.math.l2_normalize(tf.reduce_sum(each, axis=0))}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        if self._threshold is None:
            console.say("With no --dev_files the export has no threshold, so `verify` will need --threshold")
        return super().export(weights, folder, formats) | {"threshold": self._threshold}

    def _embed(self, weights: Arrays, corpus: Corpus, batch_size: int) -> Floats:
        """Every clip's embedding, as `answer` computes it, but in batches."""
        window, hop = self.encoder.window, max(1, self.encoder.window // 2)
        tensors = as_tensors(weights)
        sums: dict[int, Floats] = {}
        for indices in np.array_split(np.argsort(corpus.frames), math.ceil(len(corpus) / batch_size)):
            windows = [
                (index, frames[min(start, max(0, len(frames) - window)) :][:window])
                for index, frames in ((index, self.clip_features(corpus, index)) for index in indices.tolist())
                for start in range(0, max(0, len(frames) - window) + hop, hop)
            ]
            for first in range(0, len(windows), batch_size):
                stop_request.check()
                owners, clips = zip(*windows[first : first + batch_size], strict=True)
                for index, embedding in zip(owners, self.inference(tensors, *padded(clips)).numpy(), strict=True):
                    sums[index] = embedding + sums.get(index, 0)
        total = np.stack([sums[index] for index in range(len(corpus))])
        return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True), np.float32)

    def _equal_errors(self, corpus: Corpus, embeddings: Floats) -> scoring.EqualErrors:
        embeddings = np.pad(embeddings, [(0, len(corpus.without_audio)), (0, 0)], constant_values=np.nan)
        if isinstance(corpus, speakers.SetWithTrials):
            return scoring.equal_errors(scoring.listed_pairs(embeddings, corpus.trials))
        return scoring.equal_errors(
            scoring.all_pairs(embeddings, speakers.speaker_ids([*corpus.rows, *corpus.without_audio]))
        )

    def _set_loss(self, weights: Arrays, corpus: Corpus, embeddings: Floats) -> float | None:
        """The GE2E loss with the whole set, or an even sample of it, as one batch."""
        every = math.ceil(len(corpus) / _MOST_CLIPS_IN_THE_LOSS)
        numbers = speakers.speaker_ids(corpus.rows[::every])
        kept = np.bincount(numbers)[numbers] > 1
        names, renumbered = np.unique(numbers[kept], return_inverse=True)
        if len(names) < 2:
            return None
        mean = float(np.mean(self.loss(weights, embeddings[::every][kept], None, renumbered)))
        return mean if math.isfinite(mean) else None


def _cut(length: int, draws: Draws, frames: Floats) -> Floats:
    """A random crop of this length. A clip that is shorter is repeated."""
    start = draws.random.integers(len(frames) - length + 1 if len(frames) >= length else len(frames))
    return frames[(start + np.arange(length)) % len(frames)]
