"""Speech recognition as a task."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import Settings
from ps_trainer.data import usability
from ps_trainer.data.alphabet import Alphabet, describe
from ps_trainer.data.audio import Framing
from ps_trainer.data.cache import FeatureCache
from ps_trainer.data.corpus import Corpus, Objection, UnusableSet, index_corpus
from ps_trainer.data.manifest import Row, read_manifests
from ps_trainer.data.plan import Indices, batches_by_length, training_batches
from ps_trainer.errors import Failure
from ps_trainer.processes import stop_request
from ps_trainer.report import console
from ps_trainer.storage.paths import Location
from ps_trainer.tasks.asr import ctc
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.asr.saved_model import save_recogniser
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Split, Weights

_SET_NAMES = {"train": "training set", "dev": "dev set", "test": "test set"}


class SpeechRecognition:
    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        self._settings = settings
        self._framing = Framing.of(settings)
        self.alphabet = Alphabet(state["alphabet"]) if state else self._find_alphabet()
        self.model = MODELS[settings.model](settings, len(self.alphabet) + 1)
        self.weight_specs = self.model.weight_specs
        self.batch_spec: tuple[tf.TensorSpec, ...] = (
            tf.TensorSpec([None, None, self.model.frontend.width], tf.float32),  # features
            tf.TensorSpec([None], tf.int32),  # their lengths
            tf.TensorSpec([None, None], tf.int32),  # labels
        )
        self._cache = FeatureCache(settings.cache_dir, self.model.frontend.for_cache(self._framing))

    def _find_alphabet(self) -> Alphabet:
        if self._settings.alphabet_config_path:
            return Alphabet.from_file(self._settings.alphabet_config_path)
        return Alphabet.from_texts(row.text for row in self._training_rows)

    @cached_property
    def _training_rows(self) -> list[Row]:
        return read_manifests(self._settings.train_files)

    def state(self) -> dict[str, Any]:
        return {"alphabet": self.alphabet.labels}

    def files(self) -> dict[str, str]:
        return {"labels.txt": self.alphabet.as_file()}

    def mismatch(self, stored: dict[str, Any], folder: Location) -> str | None:
        then, now = stored["alphabet"], self.alphabet.labels
        if then == now:
            return None
        changed = ", ".join(map(describe, sorted(set(then) ^ set(now))[:5]))
        return (
            f"its alphabet has {len(then)} labels and this one has {len(now)}, differing in {changed or 'their order'}"
            f". Give --alphabet_config_path {folder / 'labels.txt'}"
        )

    def corpus(self, split: Split, *, quiet: bool = False) -> Corpus:
        name = _SET_NAMES[split]
        rows = self._training_rows if split == "train" else read_manifests(getattr(self._settings, f"{split}_files"))
        if not quiet:
            usability.report_unknown_characters(self.alphabet, rows)
        # Dropping a test row that the model cannot write would flatter the result.
        objection: Objection = (lambda *_: None) if split == "test" else partial(usability.ctc_objection, self.alphabet)
        corpus = index_corpus(f"Features of the {name}", rows, self._framing, self._cache.measure, objection)
        if reason := usability.refusal(name, corpus, strict=self._settings.strict):
            raise UnusableSet(f"{reason}{usability.first_skipped(corpus)}", corpus.skipped)
        if not quiet:
            console.say(f"{name.capitalize()}: {usability.contents(corpus)}{usability.first_skipped(corpus)}")
        return corpus

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        return training_batches(corpus.frames, self._settings.train_batch_size, self._settings.random_seed, epoch)

    def collate(self, corpus: Corpus, indices: Indices) -> Batch:
        """A transcript that the model cannot write gets no labels."""
        lengths = corpus.frames[indices].astype(np.int32)
        rows = [corpus.rows[index] for index in indices]
        features = np.zeros((lengths.max(), len(rows), self.model.frontend.width), np.float32)
        labels = np.full((len(rows), max(len(row.text) for row in rows)), ctc.NO_LABEL, np.int32)
        for place, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            frames = self._cache.read(row.audio)
            if len(frames) != length:
                raise Failure(f"{row.audio} changed during the run. Run the same command again to resume.")
            features[:length, place] = frames
            if not usability.ctc_objection(self.alphabet, row, length):
                labels[place, : len(row.text)] = self.alphabet.encode(row.text)
        return features, lengths, labels

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        features, lengths, labels = batch
        logits = self.model.logits(weights, tf.cast(features, mode.dtype), lengths, mode)
        return ctc.ctc_losses(logits, lengths, labels)

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int) -> Evaluation:
        scorer = Scorer(self._settings.report_count)
        tensors = {name: tf.constant(value) for name, value in weights.items()}
        for indices in batches_by_length(corpus.frames, batch_size):
            stop_request.check()
            features, lengths, labels = self.collate(corpus, indices)
            losses, texts = self._recognise(tensors, features, lengths, labels)
            for index, first_label, loss, text in zip(
                indices, labels[:, 0], losses.numpy(), texts.numpy(), strict=True
            ):
                has_loss = first_label != ctc.NO_LABEL and np.isfinite(loss)
                scorer.add(corpus.rows[index], text.decode(), float(loss) if has_loss else None)
        return scorer.result()

    @cached_property
    def _recognise(self) -> Any:
        mode = Mode(cudnn=bool(tf.config.get_visible_devices("GPU")))

        def recognise(weights: Weights, features: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> Any:
            logits = self.model.logits(weights, features, lengths, mode)
            # The op refuses an utterance with no labels, so such a one gets a label, and its loss goes unused.
            losses = ctc.ctc_losses(logits, lengths, tf.concat([tf.maximum(labels[:, :1], 0), labels[:, 1:]], axis=1))
            return losses, ctc.greedy_texts(logits, lengths, self.alphabet.labels)

        weights = {name: tf.TensorSpec(spec.shape, tf.float32) for name, spec in self.weight_specs.items()}
        return tf.function(recognise, input_signature=[weights, *self.batch_spec], autograph=False)

    def save_model(self, weights: Arrays, folder: Path) -> None:
        save_recogniser(self.model, weights, self.alphabet, self._framing, folder)
