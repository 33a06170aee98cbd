"""Error rates from totals over a set, and its worst samples."""

import heapq
from collections import Counter, defaultdict
from typing import Any

from rapidfuzz.distance import Levenshtein

from ps_trainer.analysis.differences import marked
from ps_trainer.analysis.errors import Scored
from ps_trainer.data.rows import place_of
from ps_trainer.tasks.base import Evaluation
from ps_trainer.telemetry.scores import Scores, counts


class Scorer:
    def __init__(self, worst_count: int, *, keep_all: bool = False) -> None:
        self._worst_count, self._keep_all = worst_count, keep_all
        self._worst: list[tuple[float, float, int, dict[str, Any]]] = []
        self._all: list[dict[str, Any]] = []
        self._clips: list[Scored] = []
        self._totals: Counter[str] = Counter()
        self._parts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, clip: Scored, greedy: str | None = None) -> None:
        """The loss is None for a transcript that the model cannot write. Its errors count all the same."""
        self._clips.append(clip)
        row, _, hypothesis, loss = clip
        errors = _errors(row.text, hypothesis)
        if greedy is not None:
            errors |= {f"greedy_{name}": count for name, count in _errors(row.text, greedy).items()}
        words, characters = len(row.text.split()), len(row.text)
        amounts: dict[str, Any] = {"unusable" if row.problem else "usable": 1, "words": words, "characters": characters}
        amounts |= errors | ({} if loss is None else {"loss": loss, "losses": 1})
        self._totals.update(amounts)
        if row.origin:
            self._parts[row.origin].update(amounts)
        wer, cer = _rate(errors["wer"], words), _rate(errors["cer"], characters)
        if cer and not row.problem:
            sample = {"reference": row.text, "hypothesis": hypothesis, "wer": wer, "cer": cer}
            sample = place_of(row.audio, row.part) | sample
            keep = heapq.heappush if len(self._worst) < self._worst_count else heapq.heappushpop
            keep(self._worst, (wer, cer, -self._totals["usable"], sample))
        if self._keep_all:  # under DeepSpeech's names, which its users' scripts read
            self._all.append(
                {"wav_filename": row.audio, "src": row.text, "res": hypothesis, "loss": loss}
                | {"char_distance": errors["cer"], "char_length": characters, "cer": cer}
                | {"word_distance": errors["wer"], "word_length": words, "wer": wer}
                | {name: value for name, value in place_of(row.audio, row.part).items() if name == "part"}
                | ({"unusable": row.problem} if row.problem else {})
            )

    def result(self) -> Evaluation:
        worst = [sample for *_, sample in sorted(self._worst, reverse=True)]
        worst = [sample | {"differences": marked(sample["reference"], sample["hypothesis"])} for sample in worst]
        parts = {name: _scores(totals) for name, totals in sorted(self._parts.items())}
        return Evaluation(_scores(self._totals), worst, parts, self._all, clips=self._clips)


def _scores(totals: Counter[str]) -> Scores:
    sizes = {"wer": totals["words"], "cer": totals["characters"]}
    rates = {name: _rate(count, sizes[name[-3:]]) for name, count in totals.items() if name[-3:] in sizes}
    loss = totals["loss"] / totals["losses"] if totals["losses"] else None
    return counts(totals["usable"], totals["unusable"]) | {"loss": loss, **rates}


def _rate(errors: int, size: int) -> float:
    """Only a row that cannot be read has no text."""
    return errors / size if size else 1.0


def _errors(reference: str, hypothesis: str) -> dict[str, int]:
    return {
        "wer": Levenshtein.distance(reference.split(), hypothesis.split()),
        "cer": Levenshtein.distance(reference, hypothesis),
    }
