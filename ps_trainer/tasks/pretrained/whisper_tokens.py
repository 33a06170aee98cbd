"""Whisper's text: its tokenizer, its prompt and its languages."""

import itertools
import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from ps_trainer.data.transcripts import is_wide
from ps_trainer.errors import BadInput
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.hub.configs import Generation, WhisperConfig

# A vocabulary spells each byte as one character: itself if that is printable, and else the next free one from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(0x100)} - {*_PRINTABLE}))
}


class Tokens:
    def __init__(self, base: BaseModel, language: str | None) -> None:
        """A `language` that the model does not know gives way to the one that was found for it."""
        self._base, self._generation = base, base.parsed("generation_config.json", Generation)
        generation = self._generation
        self.end, self.no_speech = generation.eos_token_id, generation.no_timestamps_token_id - 1
        self.languages = {token.strip("<|>"): number for token, number in generation.lang_to_id.items()}
        self.language = self.known(language) or self.known(base.language) or self.known("en")
        asking = [self.languages[self.language], generation.task_to_id["transcribe"]] if self.language else []
        self.prompt = [generation.decoder_start_token_id, *asking, generation.no_timestamps_token_id]

    def known(self, language: str | None) -> str | None:
        """Whisper's code for a tag such as pt-BR, if it has one."""
        code = re.split("[-_]", (language or "").strip().lower())[0]
        return code if code in self.languages else None

    def encode(self, text: str) -> list[int]:
        """Whisper starts an utterance with a space, unless its script has none. Text never becomes a special token."""
        ids: list[int] = self._tokenizer.encode(text if is_wide(text[:1]) else f" {text}").ids
        return ids

    def suppressed(self, needed: Collection[int]) -> dict[str, list[int]]:
        """The tokens that decoding leaves out, anywhere and at the start, but for those that the user's text needs."""
        lists = self._generation.model_dump(include={"suppress_tokens", "begin_suppress_tokens"})
        return {name: [token for token in tokens or () if token not in needed] for name, tokens in lists.items()}

    @property
    def timing_heads(self) -> list[tuple[int, int]]:
        """Those that the model names, or else all in the upper half of its decoder."""
        config = self._base.parsed("config.json", WhisperConfig)
        heads = list(itertools.product(range(config.decoder_layers), range(config.decoder_attention_heads)))
        return [each for each in heads if each in (self._generation.alignment_heads or ())] or heads[len(heads) // 2 :]

    @cached_property
    def spellings(self) -> list[bytes]:
        """Of the tokens up to the end token, which spells nothing."""
        by_number = {number: token for token, number in self._model["vocab"].items()}
        return [bytes(_BYTES.get(mark, 0) for mark in by_number.get(number, "")) for number in range(self.end)] + [b""]

    @cached_property
    def _model(self) -> dict[str, Any]:
        base = self._base
        if model := base.json_file("tokenizer.json").get("model"):
            return dict(model)
        if not base.files.keys() >= {"vocab.json", "merges.txt"}:
            raise BadInput(f"--pretrained {base.name} has no tokenizer.json. Copy it from the model that it came from.")
        merges = [line for line in base.files["merges.txt"].split("\n") if line and not line.startswith("#version")]
        return {"type": "BPE", "vocab": base.json_file("vocab.json"), "merges": merges}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        words = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        try:
            return Tokenizer.from_str(
                json.dumps({"version": "1.0", "model": self._model, "pre_tokenizer": words})
            ).compile()
        except ValueError as error:
            raise BadInput(f"The tokenizer of {self._base.name} is damaged ({error}). Download it again.") from None
