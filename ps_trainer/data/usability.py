"""Which transcripts CTC can learn from, and when unusable rows stop a run."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

from ps_trainer.data.alphabet import Alphabet, describe
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.rows import Row
from ps_trainer.data.transcripts import is_punctuation
from ps_trainer.report import console

_SHOWN = 10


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


def refusal(name: str, corpus: Corpus, *, strict: bool) -> str | None:
    skipped, total = len(corpus.skipped), len(corpus) + len(corpus.skipped)
    if not total:
        return f"The {name} has no rows. Add some under the manifest's header."
    if skipped * 10 > total:
        return f"The {name} has {skipped:,} unusable of {total:,} rows, more than a tenth. Correct or remove them."
    if skipped and strict:
        return f"The {name} has {skipped:,} unusable of {total:,} rows. Correct or remove them, or leave out --strict."
    return None


def contents(corpus: Corpus) -> str:
    skipped = f", {console.count(len(corpus.skipped), 'row')} skipped" if corpus.skipped else ""
    return f"{console.count(len(corpus), 'clip')}, {console.duration(corpus.seconds.sum())} of audio{skipped}"


def first_skipped(corpus: Corpus) -> str:
    """Lines to end a message with."""
    lines = list(map(str, corpus.skipped[:_SHOWN]))
    if len(corpus.skipped) > _SHOWN:
        lines.append(f"and {len(corpus.skipped) - _SHOWN:,} more; `ps-trainer data check` lists them all")
    return "".join(f"\n  {line}" for line in lines)
