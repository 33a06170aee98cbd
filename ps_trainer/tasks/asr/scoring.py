"""Error rates from totals over a set, in memory that does not grow with it."""

import heapq
from typing import Any

from rapidfuzz.distance import Levenshtein

from ps_trainer.data.manifest import Row
from ps_trainer.tasks.base import Evaluation


class Scorer:
    def __init__(self, worst_count: int) -> None:
        self._worst_count = worst_count
        self._worst: list[tuple[float, float, int, dict[str, Any]]] = []
        self._samples = self._words = self._word_errors = self._characters = self._character_errors = 0
        self._loss_total, self._loss_count = 0.0, 0

    def add(self, row: Row, hypothesis: str, loss: float | None) -> None:
        """The loss is None for a transcript that the model cannot write. Its errors count all the same."""
        words = row.text.split()
        word_errors = Levenshtein.distance(words, hypothesis.split())
        character_errors = Levenshtein.distance(row.text, hypothesis)
        self._samples += 1
        self._words += len(words)
        self._word_errors += word_errors
        self._characters += len(row.text)
        self._character_errors += character_errors
        if loss is not None:
            self._loss_total += loss
            self._loss_count += 1
        if character_errors:
            wer, cer = word_errors / len(words), character_errors / len(row.text)
            sample = {"audio": row.audio, "reference": row.text, "hypothesis": hypothesis, "wer": wer, "cer": cer}
            keep = heapq.heappush if len(self._worst) < self._worst_count else heapq.heappushpop
            keep(self._worst, (wer, cer, -self._samples, sample))

    def result(self) -> Evaluation:
        scores = {
            "samples": self._samples,
            "loss": self._loss_total / self._loss_count if self._loss_count else None,
            "wer": self._word_errors / self._words,
            "cer": self._character_errors / self._characters,
        }
        return Evaluation(scores, [sample for *_, sample in sorted(self._worst, reverse=True)])
