"""Sets of transcribed speech: their alphabet, and which transcripts CTC can learn from."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from ps_trainer.data.alphabet import MOST_LABELS, Alphabet, describe
from ps_trainer.data.folding import in_case, is_punctuation
from ps_trainer.data.row_table import characters_in
from ps_trainer.data.rows import SCORED, Row, Split
from ps_trainer.data.sets import Sets
from ps_trainer.errors import BadInput
from ps_trainer.terminal import console


class TranscribedSets(Sets):
    needs_text = True
    stored_labels: Sequence[str] = ()  # of a trained model

    @cached_property
    def _given_alphabet(self) -> Alphabet | None:
        if self.stored_labels:
            return Alphabet(self.stored_labels)
        return Alphabet.from_file(path) if (path := self.settings.alphabet_config_path) else None

    @cached_property
    def alphabet(self) -> Alphabet:
        """Empty only where `data check` has no training set to take it from."""
        if self._given_alphabet:
            return self._given_alphabet
        if len(alphabet := Alphabet(sorted(characters_in(self.training_rows)))) > MOST_LABELS:
            raise BadInput(f"The training text has more than {MOST_LABELS:,} different characters. Check its encoding.")
        return alphabet

    @property
    def stride(self) -> int:
        """The input frames for each of the model's output frames."""
        return self.settings.frame_stride

    def output_lengths(self, lengths: Any) -> Any:
        """The model's output frames for so many input frames: a number, an array or a tensor."""
        return (lengths + self.stride - 1) // self.stride

    def known_labels(self, split: Split) -> Collection[str]:
        return self.alphabet.labels if self._given_alphabet or split != "train" else ()

    def warn_about(self, rows: Sequence[Row]) -> None:
        if not self.alphabet or characters_in(rows) <= set(self.alphabet.labels):
            return
        counts: Counter[str] = Counter()
        first_rows: dict[str, Row] = {}
        for row in (row for row in rows if not row.problem):
            for character in self.alphabet.unknown_in(row.text):
                counts[character] += row.text.count(character)
                first_rows.setdefault(character, row)
        if counts:
            lines = [
                f"  {describe(character)}: {console.count(counts[character], 'time')}, "
                f"first in {row.manifest}, line {row.line}"
                for character, row in first_rows.items()
            ]
            advice = _folding_advice(self.alphabet, counts)
            console.say(console.lines(["Characters outside the alphabet:", *lines, *advice]))

    def objection(self, split: Split, row: Row, frames: int) -> str | None:
        if not row.text:
            return "the transcript is empty or missing"
        if split in SCORED:
            return None
        if self.alphabet and (unknown := self.alphabet.unknown_in(row.text)):
            return f"not in the alphabet: {', '.join(map(describe, unknown))}"
        # A frame a character, and a blank between the two of a double letter.
        labels = self.alphabet.split(row.text)
        needed = len(labels) + sum(first == second for first, second in pairwise(labels))
        if (frames := self.output_lengths(frames)) < needed:
            return f"{row.audio} is too short for its transcript: it has {frames} frames and needs {needed}"
        return None


def _folding_advice(alphabet: Alphabet, unknown: Collection[str]) -> list[str]:
    cases = [case for case in ("lower", "upper") if any(not alphabet.unknown_in(in_case(case, c)) for c in unknown)]
    flags = [f"--letter_case {case}" for case in cases[:1]]
    flags += ["--punctuation remove"] if any(map(is_punctuation, unknown)) else []
    return [f"To fold the text, train with {' '.join(flags)}."] if flags else []
