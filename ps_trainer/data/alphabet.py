"""The characters that a model can write, in the order of its outputs."""

import unicodedata
from collections.abc import Iterable
from typing import Self

from ps_trainer.errors import BadInput
from ps_trainer.files import text_lines
from ps_trainer.storage.paths import Location


class Alphabet:
    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = list(labels)
        self._indices = {label: index for index, label in enumerate(self.labels)}

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        return cls(sorted({character for text in texts for character in text}))

    @classmethod
    def from_file(cls, path: Location) -> Self:
        """DeepSpeech's format: a label a line, `#` starts a comment, and `\\#` is the label `#`."""
        lines_of: dict[str, int] = {}
        for number, line in enumerate(text_lines(path), 1):
            line = line.rstrip("\n")
            is_empty = not line or (" " in lines_of and not line.strip(" \t"))  # only the first can be the space
            if is_empty or line.startswith("#"):
                continue
            label = line.strip(" \t").replace("\\#", "#") or " "
            if len(composed := unicodedata.normalize("NFC", label)) == 1:
                label = composed  # as in the transcripts
            if len(label) > 1:
                raise BadInput(
                    f"{path}, line {number}: the label {label[:40]!r} is {len(label)} characters long. "
                    "Put one character on each line, and # before a comment."
                )
            if lines_of.setdefault(label, number) != number:
                raise BadInput(f"{path}: {describe(label)} is on lines {lines_of[label]} and {number}. Remove one.")
        if not lines_of:
            raise BadInput(f"{path} holds no labels. Put one character on each line.")
        return cls(lines_of)

    def as_file(self) -> str:
        lines = ["# One label a line, in the order of the model's outputs. The CTC blank follows the last."]
        return "\n".join(lines + ["\\#" if label == "#" else label for label in self.labels]) + "\n"

    def unknown_in(self, text: str) -> list[str]:
        return [character for character in dict.fromkeys(text) if character not in self._indices]

    def encode(self, text: str) -> list[int]:
        return [self._indices[character] for character in text]

    def __len__(self) -> int:
        return len(self.labels)


def describe(character: str) -> str:
    """With the code point, because the culprit is often invisible or a look-alike."""
    return f"{character!r} (U+{ord(character):04X})"
