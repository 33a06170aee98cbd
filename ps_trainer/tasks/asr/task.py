"""Speech recognition as a task."""

import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.analysis.errors import Scored
from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data.alphabet import describe
from ps_trainer.data.audio import Floats, load_audio
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.ctc_rules import TranscribedSets
from ps_trainer.data.rows import Row
from ps_trainer.export import onnx_file, saved_model
from ps_trainer.processes import stop_request
from ps_trainer.tasks import plugins
from ps_trainer.tasks.asr import ctc
from ps_trainer.tasks.asr.decoding import Decoding
from ps_trainer.tasks.asr.lm_tuning import MOST_PASSES
from ps_trainer.tasks.asr.models import MODELS, AcousticModel
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.audio_task import AudioTask
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Weights

_MOST_CLIPS_TO_TUNE_ON = 500
_SEARCH_TRIAL_SECONDS = 0.5
_Recognised = tuple[int, float | None, Floats]  # a row's number, its loss and its logits


class SpeechRecognition(AudioTask, TranscribedSets):
    target_spec = (tf.TensorSpec([None, None], tf.int32),)
    score_names = ("loss", "wer", "cer")
    formats: Collection[ExportFormat] = ("savedmodel", "tflite", "deepspeech", "onnx")
    models = MODELS

    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        super().__init__(settings)
        self.stored_labels = (state or {}).get("alphabet", ())
        self.model = self.create_model(len(self.alphabet) + 1)
        self.frontend, self.weight_specs = self.model.frontend, self.model.weight_specs
        self.layers_from_last = getattr(self.model, "layers_from_last", ())
        self.calibrates = bool(settings.lm_binary_path) and None in (settings.lm_alpha, settings.lm_beta)
        self._decoding: Decoding | None = None
        self._is_calibrated = False  # until then decoding is greedy, which keeps each epoch's validation quick

    def create_model(self, classes: int) -> AcousticModel:
        model: AcousticModel = plugins.find("--model", self.settings.model, self.models)(self.settings, classes)
        return model

    @property
    def stride(self) -> int:
        return getattr(self.model, "stride", self.settings.frame_stride)

    @property
    def frame_seconds(self) -> float:
        return self.stride * self.framing.step / self.framing.sample_rate

    def output_lengths(self, lengths: Any) -> Any:
        return getattr(self.model, "output_lengths", super().output_lengths)(lengths)

    def state(self) -> dict[str, Any]:
        return {"alphabet": self.alphabet.labels}

    def files(self) -> dict[str, str]:
        return {"labels.txt": self.alphabet.as_file()}

    def mismatch(self, stored: dict[str, Any]) -> str | None:
        then, now = stored["alphabet"], self.alphabet.labels
        if then == now:
            return None
        changed = ", ".join(map(describe, sorted(set(then) ^ set(now))[:5])) or "their order"
        return f"its alphabet has {len(then)} labels and this one has {len(now)}, differing in {changed}"

    def outputs(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        return self.model.logits(weights, features, lengths, mode)

    def targets(self, rows: Sequence[Row], lengths: NDArray[np.int32]) -> Batch:
        """A transcript that the model cannot write gets no labels."""
        labels = np.full((len(rows), max(len(row.text) for row in rows)), ctc.NO_LABEL, np.int32)
        for place, (row, length) in enumerate(zip(rows, lengths.tolist(), strict=True)):
            if not self.objection("train", row, length):
                encoded = self.alphabet.encode(row.text)
                labels[place, : len(encoded)] = encoded
        return (labels,)

    def loss(self, weights: Weights, outputs: tf.Tensor, lengths: tf.Tensor, *targets: tf.Tensor) -> tf.Tensor:
        return ctc.ctc_losses(outputs, self.output_lengths(lengths), *targets)

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        scorer = Scorer(self.settings.report_count, keep_all=keep_all)
        search = self._decoding.search if self._decoding and self._is_calibrated else None
        for index, loss, logits in self._recognised(weights, corpus, batch_size):
            greedy = ctc.greedy_text(logits, self.alphabet.labels)
            clip = Scored(corpus.rows[index], corpus.seconds[index], search.text(logits) if search else greedy, loss)
            scorer.add(clip, greedy if search else None)
        for row in corpus.without_audio:
            scorer.add(Scored(row, None, "", None), "" if search else None)  # every word of it is missed
        return scorer.result()

    def search_seconds(self, weights: Arrays, sample: Corpus, dev: Corpus | None, test: Corpus | None) -> float:
        if not self._decoding:
            return 0.0
        clips = [logits for _, _, logits in self._recognised(weights, sample, self.settings.dev_batch_size)]
        began, timed = time.monotonic(), 0.0
        for logits in clips:
            self._decoding.search.text(logits)
            timed += len(logits) * self.frame_seconds
            if time.monotonic() - began > _SEARCH_TRIAL_SECONDS:
                break
        searched = sum(corpus.seconds.sum() for corpus in (dev, test) if corpus)
        if dev and self.calibrates:
            searched += MOST_PASSES * dev.seconds[:: _tuning_step(dev)].sum()
        return float((time.monotonic() - began) * searched / timed)

    def prepare_ending(self, export_format: ExportFormat | None) -> set[ExportFormat]:
        settings = self.settings
        if settings.lm_binary_path:
            self._decoding = Decoding(settings.lm_binary_path, self.alphabet.labels, settings, settings.cache_dir)
        return {"savedmodel", export_format or "savedmodel"}

    def calibrate(self, weights: Arrays, dev: Corpus | None, earlier: dict[str, Any]) -> dict[str, Any]:
        self._is_calibrated = True
        if not self._decoding:
            return {}
        if not dev:
            return self._decoding.calibrate(None, earlier)
        each = self._recognised(weights, dev, self.settings.dev_batch_size, _tuning_step(dev))
        return self._decoding.calibrate(((logits, dev.rows[index].text) for index, _, logits in each), earlier)

    def answer(self, weights: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
        features = self.frontend(audio, self.framing)[:, None]
        return {"logits": self.outputs(weights, features, tf.shape(features)[:1], Mode())[:, 0]}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        def with_text(values: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
            logits = self.answer(values, audio)["logits"]
            return {"text": ctc.greedy_texts(logits[:, None], tf.shape(logits)[:1], labels)[0], "logits": logits}

        def batch(values: Weights, features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"logits": self.outputs(values, features, lengths, Mode()), "lengths": self.output_lengths(lengths)}

        def in_plain_arithmetic(values: Weights, audio: tf.Tensor) -> tf.Tensor:
            features = self.frontend(audio, framing, plainly=True)[:, None]
            return self.outputs(values, features, tf.shape(features)[:1], Mode())[:, 0]

        labels, framing = self.alphabet.labels, self.framing
        metadata = {"sample_rate": framing.sample_rate, "frame_seconds": self.frame_seconds}
        specs = [
            tf.TensorSpec([None, None, self.frontend.width], name="features"),
            tf.TensorSpec([None], tf.int32, "lengths"),
        ]
        saved_model.save(
            folder,
            weights,
            with_text,
            {"alphabet": labels, **metadata},
            {
                "features": (lambda _, audio: {"features": self.frontend(audio, framing)}, [saved_model.AUDIO]),
                "batch": (batch, specs),
            },
            {"alphabet.txt": self.alphabet.as_file()},
        )
        if "tflite" in formats:
            saved_model.save_tflite(folder, weights, self.answer)
        if "onnx" in formats:
            onnx_file.write(folder, weights, in_plain_arithmetic, labels, metadata)
        return {"decoder": self._decoding.export(folder) if self._decoding else None}

    def infer(self, weights: Arrays, audio: str) -> str:
        logits = self.answer(weights, tf.constant(load_audio(audio, self.framing.sample_rate)))["logits"].numpy()
        return self._decoding.search.text(logits) if self._decoding else ctc.greedy_text(logits, self.alphabet.labels)

    def close(self) -> None:
        if self._decoding:
            self._decoding.close()

    def _recognised(self, weights: Arrays, corpus: Corpus, batch_size: int, every: int = 1) -> Iterator[_Recognised]:
        for indices, (_, lengths, labels), outputs in self.run_on(weights, corpus, batch_size, every):
            # The op refuses an utterance with no labels, so such a one gets a label, and its loss goes unused.
            has_labels, labels[:, 0] = labels[:, 0] != ctc.NO_LABEL, np.maximum(labels[:, 0], 0)
            losses, logits = self.loss(weights, outputs, lengths, labels).numpy(), outputs.numpy()
            for place, length in enumerate(self.output_lengths(lengths)):
                stop_request.check()
                loss = float(losses[place]) if has_labels[place] and np.isfinite(losses[place]) else None
                yield int(indices[place]), loss, logits[:length, place]


def _tuning_step(dev: Corpus) -> int:
    """The language model's weights are tuned on every so many clips."""
    return -(-len(dev) // _MOST_CLIPS_TO_TUNE_ON)
