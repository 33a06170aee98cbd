"""Speech recognition as a task."""

import unicodedata
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, ExportFormat, Settings
from ps_trainer.data import usability
from ps_trainer.data.alphabet import MOST_LABELS, Alphabet, describe
from ps_trainer.data.audio import Floats, Framing, load_audio
from ps_trainer.data.cache import FeatureCache
from ps_trainer.data.corpus import Corpus, Objection, UnusableSet, index_corpus
from ps_trainer.data.manifest import read_set
from ps_trainer.data.plan import Indices, batches_by_length, frame_limit, training_batches
from ps_trainer.data.rows import Row, Split
from ps_trainer.errors import BadInput, Failure
from ps_trainer.processes import stop_request
from ps_trainer.report import console
from ps_trainer.tasks.asr import ctc, exporting
from ps_trainer.tasks.asr.decoding import Decoding
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Weights

_SET_NAMES = {"train": "training set", "dev": "dev set", "test": "test set", "metrics": "metrics set"}
_MOST_CLIPS_TO_TUNE_ON = 500


class _Recognised(NamedTuple):
    row: Row
    greedy: str
    loss: float | None
    logits: Floats


class SpeechRecognition:
    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        self._settings = settings
        self.framing = Framing.of(settings)
        self.alphabet = Alphabet(state["alphabet"]) if state else self._find_alphabet()
        self.model = MODELS[settings.model](settings, len(self.alphabet) + 1)
        self.weight_specs = self.model.weight_specs
        self.layers_from_last = self.model.layers_from_last
        self.calibrates = bool(settings.lm_binary_path) and None in (settings.lm_alpha, settings.lm_beta)
        self._decoding: Decoding | None = None
        self._is_calibrated = False  # until then decoding is greedy, which keeps each epoch's validation quick
        self.batch_spec: tuple[tf.TensorSpec, ...] = (
            tf.TensorSpec([None, None, self.model.frontend.width], tf.float32),  # features
            tf.TensorSpec([None], tf.int32),  # their lengths
            tf.TensorSpec([None, None], tf.int32),  # labels
        )
        self._cache = FeatureCache(settings.cache_dir, self.model.frontend.for_cache(self.framing))

    def _find_alphabet(self) -> Alphabet:
        if self._settings.alphabet_config_path:
            return Alphabet.from_file(self._settings.alphabet_config_path)
        if len(alphabet := Alphabet.from_texts(row.text for row in self._training_rows)) > MOST_LABELS:
            raise BadInput(f"The training text has more than {MOST_LABELS:,} different characters. Check its encoding.")
        return alphabet

    @cached_property
    def _training_rows(self) -> list[Row]:
        return read_set(self._settings, "train")

    def state(self) -> dict[str, Any]:
        return {"alphabet": self.alphabet.labels}

    def files(self) -> dict[str, str]:
        return {"labels.txt": self.alphabet.as_file()}

    def mismatch(self, stored: dict[str, Any]) -> str | None:
        then, now = stored["alphabet"], self.alphabet.labels
        if then == now:
            return None
        changed = ", ".join(map(describe, sorted(set(then) ^ set(now))[:5]))
        return (
            f"its alphabet has {len(then)} labels and this one has {len(now)}, differing in {changed or 'their order'}"
        )

    def corpus(self, split: Split, *, quiet: bool = False) -> Corpus:
        name = _SET_NAMES[split]
        rows = self._training_rows if split == "train" else read_set(self._settings, split)
        if not quiet:
            usability.report_unknown_characters(self.alphabet, rows)
        objection: Objection = partial(usability.ctc_objection, self.alphabet)
        longest = self._settings.max_duration
        if split in ("test", "metrics"):
            objection, longest = usability.scoring_objection, LONGEST_RECORDING_SECONDS
        measure = partial(self._cache.measure, longest=longest)
        corpus = index_corpus(f"Features of the {name}", rows, self.framing, measure, objection)
        if reason := usability.refusal(name, corpus, strict=self._settings.strict):
            raise UnusableSet(f"{reason}{usability.first_skipped(corpus)}", corpus.skipped)
        if not quiet:
            console.say(f"{name.capitalize()}: {usability.contents(corpus)}{usability.first_skipped(corpus)}")
        return corpus

    def plan(self, corpus: Corpus, epoch: int) -> list[Indices]:
        settings, size = self._settings, self._settings.train_batch_size
        return training_batches(corpus.frames, size, settings.random_seed, epoch, frame_limit(settings, size))

    def collate(self, corpus: Corpus, indices: Indices) -> Batch:
        """A transcript that the model cannot write gets no labels."""
        lengths = corpus.frames[indices].astype(np.int32)
        rows = [corpus.rows[index] for index in indices]
        features = np.zeros((lengths.max(), len(rows), self.model.frontend.width), np.float32)
        labels = np.full((len(rows), max(len(row.text) for row in rows)), ctc.NO_LABEL, np.int32)
        for place, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            frames = self._cache.read(row.audio, row.part)
            if len(frames) != length:
                raise Failure(f"{row.audio} changed during the run. Run the same command again to resume.")
            features[:length, place] = frames
            if not usability.ctc_objection(self.alphabet, row, length):
                encoded = self.alphabet.encode(row.text)
                labels[place, : len(encoded)] = encoded
        return features, lengths, labels

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        features, lengths, labels = batch
        logits = self.model.logits(weights, tf.cast(features, mode.dtype), lengths, mode)
        return ctc.ctc_losses(logits, lengths, labels)

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        scorer = Scorer(self._settings.report_count, keep_all=keep_all)
        for row, greedy, loss, logits in self._recognise_all(weights, corpus, np.arange(len(corpus)), batch_size):
            if self._decoding and self._is_calibrated:
                scorer.add(row, self._decoding.search.text(logits), loss, greedy)
            else:
                scorer.add(row, greedy, loss)
        return scorer.result()

    def prepare_ending(self, export_format: ExportFormat | None) -> set[ExportFormat]:
        settings = self._settings
        if settings.lm_binary_path:
            self._decoding = Decoding(settings.lm_binary_path, self.alphabet.labels, settings, settings.cache_dir)
        return exporting.formats(settings, self.model, export_format) if settings.export_dir else set()

    def calibrate(self, weights: Arrays, dev: Corpus | None, earlier: dict[str, Any]) -> dict[str, Any]:
        def clips() -> Iterator[tuple[Floats, str]]:
            assert dev
            some = np.arange(0, len(dev), -(-len(dev) // _MOST_CLIPS_TO_TUNE_ON))
            each = self._recognise_all(weights, dev, some, self._settings.dev_batch_size)
            return ((clip.logits, clip.row.text) for clip in each)

        self._is_calibrated = True
        return self._decoding.calibrate(clips if dev else None, earlier) if self._decoding else {}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        exporting.write(self._settings, self.model, weights, self.alphabet, folder, formats)
        return {"decoder": self._decoding.export(folder) if self._decoding else None}

    def infer(self, weights: Arrays, audio: str) -> str:
        features = self.model.frontend(load_audio(audio, self.framing.sample_rate), self.framing)[:, None]
        _, texts, logits = self._recognise(weights, features, [len(features)], [[ctc.NO_LABEL]])
        return self._decoding.search.text(logits.numpy()[:, 0]) if self._decoding else _text(texts.numpy()[0])

    def close(self) -> None:
        if self._decoding:
            self._decoding.close()

    def _recognise_all(self, weights: Arrays, corpus: Corpus, some: Indices, batch_size: int) -> Iterator[_Recognised]:
        tensors = {name: tf.constant(value) for name, value in weights.items()}
        for places in batches_by_length(corpus.frames[some], batch_size, frame_limit(self._settings, batch_size)):
            features, lengths, labels = self.collate(corpus, some[places])
            losses, texts, logits = (each.numpy() for each in self._recognise(tensors, features, lengths, labels))
            for place, index in enumerate(some[places]):
                stop_request.check()
                has_loss = labels[place, 0] != ctc.NO_LABEL and np.isfinite(losses[place])
                loss = float(losses[place]) if has_loss else None
                yield _Recognised(corpus.rows[index], _text(texts[place]), loss, logits[: lengths[place], place])

    @cached_property
    def _recognise(self) -> Any:
        mode = Mode(cudnn=bool(tf.config.get_visible_devices("GPU")))

        def recognise(weights: Weights, features: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> Any:
            logits = self.model.logits(weights, features, lengths, mode)
            # The op refuses an utterance with no labels, so such a one gets a label, and its loss goes unused.
            losses = ctc.ctc_losses(logits, lengths, tf.concat([tf.maximum(labels[:, :1], 0), labels[:, 1:]], axis=1))
            return losses, ctc.greedy_texts(logits, lengths, self.alphabet.labels), logits

        weights = {name: tf.TensorSpec(spec.shape, tf.float32) for name, spec in self.weight_specs.items()}
        return tf.function(recognise, input_signature=[weights, *self.batch_spec], autograph=False)


def _text(content: bytes) -> str:
    return unicodedata.normalize("NFC", content.decode())
