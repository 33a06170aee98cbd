"""Speech recognition with a pretrained Whisper."""

from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from pydantic import BaseModel as OptionsModel

from ps_trainer.analysis.errors import Scored
from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data.audio import Floats, audio_blocks
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.folding import Folding
from ps_trainer.data.plan import Indices, batches_by_length
from ps_trainer.data.rows import Row, Split
from ps_trainer.data.timed_text import Transcript
from ps_trainer.errors import BadInput
from ps_trainer.export import saved_model
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.hub.configs import WhisperConfig
from ps_trainer.hub.fetching import TOKENIZER_FILES
from ps_trainer.processes import stop_request
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.base import Batch, Evaluation, Mode, Weights, as_tensors
from ps_trainer.tasks.clip_task import ClipTask
from ps_trainer.tasks.features import RawSamples
from ps_trainer.tasks.layers import HOST
from ps_trainer.tasks.pretrained import published, whisper_timing, whisper_windows
from ps_trainer.tasks.pretrained.fine_tuning import KEPT_FOR_A_WIDTH, Effort, FineTuning
from ps_trainer.tasks.pretrained.whisper import RATE, Whisper
from ps_trainer.tasks.pretrained.whisper_search import greedy
from ps_trainer.tasks.pretrained.whisper_tokens import Tokens
from ps_trainer.tasks.pretrained.whisper_windows import NO_OWNER

_TOKENS = tf.TensorSpec([None, None], tf.int32)
_FILLED = 0.8  # of a packed window, on average


class WhisperRecognition(ClipTask, FineTuning):
    frontend = RawSamples(standardise=False)
    score_names = ("loss", "wer", "cer")
    formats = ("savedmodel", "transformers")
    needs_text = True

    class Options(OptionsModel):
        pack: bool = True  # several clips of a training batch share a window

    def __init__(self, settings: Settings, state: dict[str, Any]) -> None:
        super().__init__(settings)
        self.base, self._stored_suppressed = BaseModel.from_state(state), state.get("suppressed")
        self.model = Whisper(settings, self.base.parsed("config.json", WhisperConfig))
        self.weight_specs, self.tokens = self.model.weight_specs, Tokens(self.base, settings.language)
        self._packs = settings.options(self.Options).pack
        self._room = self.model.config.max_target_positions - len(self.tokens.prompt) - 1  # for a window's text

    def state(self) -> dict[str, Any]:
        return {"suppressed": self._suppressed, **self.base.as_state()}

    def mismatch(self, stored: dict[str, Any]) -> str | None:
        return None  # its tokens spell any text

    @property
    def effort(self) -> Effort:
        config, seconds = self.model.config, self.model.window / RATE
        forward = self.model.multiplications() / seconds
        blocks = 1 if self.settings.recompute else max(1, config.encoder_layers - self.settings.frozen_layers)
        frames = config.max_source_positions
        kept = frames * blocks * (KEPT_FOR_A_WIDTH * config.width + 4 * config.encoder_attention_heads * frames)
        return Effort(forward * (1 + self.model.backward_share) / _FILLED, forward, seconds, kept / seconds)

    def pretrained_weights(self) -> Arrays:
        return published.read(self.base, self.weight_specs, self.settings.random_seed)

    def language_of(self, weights: Arrays, samples: Floats) -> str:
        """Of the languages that the model knows, the one that this audio sounds most like."""
        tensors, audio = as_tensors(weights), whisper_windows.audio_of([[0]], [samples], self.model.window)
        encoded = self.model.encode(tensors, tf.constant(audio), Mode())
        state = self.model.decode(tensors, tf.constant([self.tokens.prompt[:1]]), encoded, Mode())[0]
        scores = self.model.logits(tensors, state)[0].numpy()
        return max(self.tokens.languages, key=lambda code: scores[self.tokens.languages[code]])

    def objection(self, split: Split, row: Row, frames: int) -> str | None:
        if not row.text:
            return "the transcript is empty or missing"
        if split == "train" and frames > self.model.window:
            return f"{row.audio} is longer than the {self.model.window / RATE:g} s that Whisper trains on at once"
        if split == "train" and (count := len(self.tokens.encode(row.text))) > self._room:
            return f"the transcript has {count:,} tokens, and Whisper trains on at most {self._room} at once"
        return None

    @property
    def batch_spec(self) -> tuple[tf.TensorSpec, ...]:
        return tf.TensorSpec([None, self.model.window]), _TOKENS, _TOKENS

    def collate(self, corpus: Corpus, indices: Indices, epoch: int | None = None) -> Batch:
        clips = [clip[:, 0] for clip in self.clips(corpus, indices, epoch)]
        texts = [self.tokens.encode(corpus.rows[index].text) for index in indices]
        windows = [[index] for index in range(len(clips))]
        if self._packs and epoch is not None:
            windows = whisper_windows.packed(
                list(map(len, clips)), list(map(len, texts)), self.model.window, self._room
            )
        texts = [text if len(text) <= self._room else [] for text in texts]  # such a dev or test clip gets no loss
        tokens = whisper_windows.text_of(windows, texts, self.tokens.prompt, self.tokens.end)
        return whisper_windows.audio_of(windows, clips, self.model.window), *tokens

    def losses(self, weights: Weights, batch: tuple[tf.Tensor, ...], mode: Mode) -> tf.Tensor:
        windows, tokens, owners = batch
        return self._text_losses(weights, self.model.encode(weights, windows, mode), tokens, owners, mode)

    def evaluate(self, weights: Arrays, corpus: Corpus, batch_size: int, *, keep_all: bool = False) -> Evaluation:
        """The model's text is folded as the references are, so that its capitals and commas are no errors."""
        scorer, tensors = Scorer(self.settings.report_count, keep_all=keep_all), as_tensors(weights)
        fold = Folding(self.settings, texts=(row.text for row in corpus.rows))
        for indices in batches_by_length(corpus.frames, batch_size):
            stop_request.check()
            found = self._score(tensors, *self.collate(corpus, indices))
            each = (found[name].numpy() for name in ("text", "is_whole", "loss"))
            for index, text, is_whole, loss in zip(indices.tolist(), *each, strict=True):
                row, text = corpus.rows[index], text.decode()
                if not is_whole or corpus.frames[index] > self.model.window:
                    text = self._transcribe(tensors, [self.clip_features(corpus, index)[:, 0]])
                has_loss = np.isfinite(loss) and not self.objection("train", row, corpus.frames[index])
                scorer.add(Scored(row, corpus.seconds[index], fold(text), float(loss) if has_loss else None))
        for row in corpus.without_audio:
            scorer.add(Scored(row, None, "", None))
        return scorer.result()

    def prepare_ending(self, export_format: ExportFormat | None) -> set[ExportFormat]:
        if self.settings.lm_binary_path:
            raise BadInput("--lm_binary_path is for CTC models, and Whisper has its own language model. Leave it out.")
        return super().prepare_ending(export_format)

    def answer(self, weights: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
        """A recording longer than a window is cut into whole windows, wherever their ends fall."""
        window = self.model.window
        padded = tf.pad(audio, [[0, tf.maximum(window - tf.size(audio), -tf.size(audio) % window)]])
        found = self._search(weights, self._encode_each(weights, tf.reshape(padded, [-1, window])))
        return {"text": tf.strings.reduce_join(found["text"]), "is_whole": tf.reduce_all(found["is_whole"])}

    def export(self, weights: Arrays, folder: Path, formats: Collection[ExportFormat]) -> dict[str, Any]:
        metadata = {"sample_rate": RATE, "window_samples": self.model.window}
        saved_model.save(folder, weights, self.answer, metadata, {"timed": (self._timed, [saved_model.AUDIO])})
        return {"whisper_language": self.tokens.language}

    def for_transformers(self, weights: Arrays) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        config, generation = self.model.config, self.base.json_file("generation_config.json")
        generation |= self._suppressed | {"forced_decoder_ids": None, "return_timestamps": False, "num_beams": 1}
        generation |= {"_from_model_config": False, "max_length": config.max_target_positions}
        generation |= {"language": f"<|{self.tokens.language}|>", "task": "transcribe"} if self.tokens.language else {}
        moved = {"forced_decoder_ids", "max_length", *self._suppressed}  # older models have these in config.json too
        architecture = {key: value for key, value in self.base.json_file("config.json").items() if key not in moved}
        files = {name: self.base.files[name] for name in TOKENIZER_FILES if name in self.base.files} | {
            "config.json": architecture | {"architectures": ["WhisperForConditionalGeneration"]},
            "generation_config.json": generation,
            "preprocessor_config.json": {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": RATE}
            | {"feature_size": config.num_mel_bins, "chunk_length": self.model.window // RATE},
        }
        return published.for_transformers(self.base, weights), files

    def infer(self, weights: Arrays, audio: str) -> str:
        return self._transcribe(as_tensors(weights), audio_blocks(audio, RATE, longest=np.inf))

    @cached_property
    def _suppressed(self) -> dict[str, list[int]]:
        if not self.settings.train_files:
            return self._stored_suppressed or self.tokens.suppressed(())
        return self.tokens.suppressed({token for row in self.training_rows for token in self.tokens.encode(row.text)})

    @cached_property
    def _score(self) -> Any:
        def score(weights: Weights, windows: tf.Tensor, tokens: tf.Tensor, owners: tf.Tensor) -> dict[str, tf.Tensor]:
            encoded = self._encode_each(weights, windows)
            losses = self._text_losses(weights, encoded, tokens, owners, Mode())
            return self._search(weights, encoded) | {"loss": losses}

        return tf.function(score, input_signature=[self._weights_spec, *self.batch_spec], autograph=False)

    @cached_property
    def _traced_timed(self) -> Any:
        return tf.function(self._timed, input_signature=[self._weights_spec, saved_model.AUDIO], autograph=False)

    @property
    def _weights_spec(self) -> dict[str, tf.TensorSpec]:
        return {name: tf.TensorSpec(spec.shape) for name, spec in self.weight_specs.items()}

    def _timed(self, weights: Weights, audio: tf.Tensor) -> dict[str, tf.Tensor]:
        """For at most a window of audio."""
        window = tf.ensure_shape(tf.pad(audio, [[0, self.model.window - tf.size(audio)]]), [self.model.window])
        found = self._search(weights, encoded := self.model.encode(weights, window[None], Mode()))
        timing = whisper_timing.attended(self.model, self.tokens, weights, encoded, found["tokens"][0], tf.size(audio))
        return timing | {"is_whole": found["is_whole"][0]}

    def _transcribe(self, weights: Weights, blocks: Iterable[Floats]) -> str:
        def timed(samples: Floats) -> Any:
            stop_request.check()
            return self._traced_timed(weights, samples)

        utterances = whisper_windows.transcribe(blocks, self.model.window, whisper_timing.decoder(timed))
        return Transcript("", utterances=utterances).text

    def _encode_each(self, weights: Weights, windows: tf.Tensor) -> tf.Tensor:
        """One at a time, since one window's attention takes up to 180 MB."""
        return tf.map_fn(
            lambda window: self.model.encode(weights, window[None], Mode())[0], windows, parallel_iterations=1
        )

    def _search(self, weights: Weights, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        return greedy(self.model, self.tokens, self._suppressed, weights, encoded)

    def _text_losses(
        self, weights: Weights, encoded: tf.Tensor, tokens: tf.Tensor, owners: tf.Tensor, mode: Mode
    ) -> tf.Tensor:
        """For each clip. The logits are the largest product, so they are computed only for tokens that count."""
        states = self.model.decode(weights, tokens[:, :-1], encoded, mode)
        with tf.device(HOST):
            places = tf.where(tf.reshape(owners[:, 1:], [-1]) > NO_OWNER)[:, 0]
            wanted, clips = (tf.gather(tf.reshape(each[:, 1:], [-1]), places) for each in (tokens, owners))
            count = tf.reduce_max(clips) + 1
        logits = self.model.logits(weights, tf.gather(tf.reshape(states, [-1, states.shape[2]]), places))
        return tf.math.unsorted_segment_sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(wanted, logits), clips, count
        )
