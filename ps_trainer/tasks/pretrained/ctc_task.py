"""Speech recognition with a pretrained wav2vec 2.0."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import Settings
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.hub.configs import Wav2Vec2Config
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.pretrained import ctc_head, published
from ps_trainer.tasks.pretrained.fine_tuning import KEPT_FOR_A_WIDTH, Effort, FineTuning
from ps_trainer.tasks.pretrained.published import HEAD
from ps_trainer.tasks.pretrained.wav2vec2 import Wav2Vec2

_NEVER = -1e4  # the bias of the unknown token, which transformers' tokenizer needs and we do not


class Wav2Vec2Recognition(SpeechRecognition, FineTuning):
    model: Wav2Vec2
    formats = ("savedmodel", "onnx", "transformers")
    models = {}  # noqa: RUF012

    def __init__(self, settings: Settings, state: dict[str, Any]) -> None:
        self.base = BaseModel.from_state(state)
        self._config = self.base.parsed("config.json", Wav2Vec2Config)
        super().__init__(settings, state)

    def create_model(self, classes: int) -> Wav2Vec2:
        return Wav2Vec2(self.settings, self._config, self.base.preprocessing, classes)

    def state(self) -> dict[str, Any]:
        return super().state() | self.base.as_state()

    @property
    def effort(self) -> Effort:
        rate, config = self.framing.sample_rate, self._config
        front, rest = (rate * each for each in self.model.multiplications())
        blocks = 1 if self.settings.recompute else config.layers - self.settings.frozen_layers
        kept = (
            KEPT_FOR_A_WIDTH * config.width * blocks / self.stride + 3 * 4 * config.conv_dim[0] / config.conv_stride[0]
        )
        return Effort(front + rest * (1 + self.model.backward_share), front + rest, 0.0, rate * kept)

    def pretrained_weights(self) -> Arrays:
        refit = partial(ctc_head.refitted, self.base, self.alphabet.labels)
        return published.read(self.base, self.weight_specs, self.settings.random_seed, refit)

    def for_transformers(self, weights: Arrays) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        labels = self.alphabet.labels
        space, bar = (" ", "|") if "|" in labels else ("|", " ")  # transformers 5 loads no other delimiter than |
        tokens = ["<pad>", *(space if label == " " else label for label in labels), "<unk>"]
        head = {  # the blank goes first
            f"{HEAD}/weight": np.pad(np.roll(weights[f"{HEAD}/weight"], 1, axis=1), [(0, 0), (0, 1)]),
            f"{HEAD}/bias": np.append(np.roll(weights[f"{HEAD}/bias"], 1), np.float32(_NEVER)),
        }
        special = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": None, "eos_token": None}
        config = self.base.json_file("config.json") | {"architectures": ["Wav2Vec2ForCTC"], "vocab_size": len(tokens)}
        config |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
        config["mask_time_prob"] = config.get("mask_time_prob") or 0.05  # without it, there is no masked_spec_embed
        files = {
            "config.json": config,
            "vocab.json": {token: row for row, token in enumerate(tokens)},
            "tokenizer_config.json": {"tokenizer_class": "Wav2Vec2CTCTokenizer", "replace_word_delimiter_char": bar}
            | {"clean_up_tokenization_spaces": False, **special},
            "preprocessor_config.json": {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "feature_size": 1}
            | {"padding_value": 0.0, "return_attention_mask": self._config.feat_extract_norm == "layer"}
            | self.base.preprocessing.model_dump(),
        }
        return published.for_transformers(self.base, weights | head), files
