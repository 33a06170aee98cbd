"""Which transcripts CTC can learn from."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

from ps_trainer.data.alphabet import Alphabet, describe
from ps_trainer.data.rows import Row
from ps_trainer.data.transcripts import is_punctuation
from ps_trainer.report import console


def scoring_objection(row: Row, _frames: int) -> str | None:
    """Dropping a test row that the model cannot write would flatter the result."""
    return None if row.text else "the transcript is empty or missing"


def ctc_objection(alphabet: Alphabet | None, stride: int, row: Row, frames: int) -> str | None:
    if not row.text:
        return scoring_objection(row, frames)
    if alphabet and (unknown := alphabet.unknown_in(row.text)):
        return f"not in the alphabet: {', '.join(map(describe, unknown))}"
    # A frame a character, and a blank between the two of a double letter.
    labels = alphabet.split(row.text) if alphabet else row.text
    needed = len(labels) + sum(first == second for first, second in pairwise(labels))
    if frames < (needed := (needed - 1) * stride + 1):
        return f"{row.audio} is too short for its transcript: it has {frames} frames and needs {needed}"
    return None


def report_unknown_characters(alphabet: Alphabet, rows: Iterable[Row]) -> None:
    counts: Counter[str] = Counter()
    first_rows: dict[str, Row] = {}
    for row in rows:
        for character in alphabet.unknown_in(row.text):
            counts[character] += row.text.count(character)
            first_rows.setdefault(character, row)
    if counts:
        lines = [
            f"  {describe(character)}: {console.count(counts[character], 'time')}, "
            f"first in {row.manifest}, line {row.line}"
            for character, row in first_rows.items()
        ]
        console.say("\n".join(["Characters outside the alphabet:", *lines, *_folding_advice(alphabet, counts)]))


def _folding_advice(alphabet: Alphabet, unknown: Collection[str]) -> list[str]:
    cases = [case for case in ("lower", "upper") if any(not alphabet.unknown_in(getattr(c, case)()) for c in unknown)]
    flags = [f"--letter_case {case}" for case in cases[:1]]
    flags += ["--punctuation remove"] if any(map(is_punctuation, unknown)) else []
    return [f"To fold the text, train with {' '.join(flags)}."] if flags else []
