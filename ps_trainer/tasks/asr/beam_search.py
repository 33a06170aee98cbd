"""Beam search with a KenLM model, by words or by characters, through ctc-beam-decoder."""

import itertools
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from ps_trainer.config.settings import DecoderSettings
from ps_trainer.data.audio import Floats
from ps_trainer.errors import BadInput
from ps_trainer.report import console
from ps_trainer.tasks.asr.kenlm_files import LanguageModel, for_another_alphabet

_DEEPSPEECH_WEIGHTS = (0.93, 1.18)
_STARTS_AN_ENTRY = "\u2581"  # to the decoder, a label with this before it
_SPACES = ("<space>", "|", "\u2581", "_", "<sp>")  # what models of characters call the space
_CASES: dict[str, Callable[[str], str]] = {"its own": str, "upper": str.upper, "lower": str.lower}
# Left to end by itself, the decoder charges some hypotheses for an unknown empty word. So every clip is given a last
# entry that is certain, and the model scores that as the end of the sentence.
_END = "</s>"
_UNLIKELY = -10.0  # the natural logarithm below which a label is not tried
_HOPELESS = -25.0  # and how far below the best hypothesis another is dropped


class Frames(NamedTuple):
    """Each frame's likeliest classes, so that a set of them is small whatever the alphabet."""

    classes: NDArray[np.intp]
    logits: Floats


class Hypothesis(NamedTuple):
    text: str
    acoustic: float
    language: float  # before it is weighted
    entries: int


class BeamSearch:
    def __init__(self, model: LanguageModel, labels: Sequence[str], settings: DecoderSettings) -> None:
        self.model, self._labels, self._settings = model, list(labels), settings
        if model.is_scorer and model.words:
            self.model = model._replace(words=self._in_the_models_case(model.words))
        known = self._single_characters() if self.model.words is None else self.model.words
        self._case = self._letter_case(known)
        self._spelt = _respelt(self._labels, self._case)
        self._back = str.maketrans({new: old for new, old in zip(self._spelt, labels, strict=True) if new != old})
        self.unit = self._unit() if settings.lm_unit == "auto" else settings.lm_unit
        if self.unit == "word" and " " not in labels:
            raise BadInput("--lm_unit word needs a space in the alphabet. Use --lm_unit character.")
        self._space = next((name for name in _SPACES if name in known and name not in self._spelt), "")
        alpha, beta = model.weights or _DEEPSPEECH_WEIGHTS
        self._weights: tuple[float, float] | None = None
        self.weigh(alpha, beta)

    @property
    def weights(self) -> tuple[float, float]:
        assert self._weights
        return self._weights

    def weigh(self, alpha: float, beta: float) -> None:
        """A weight that the user gave stays as it is."""
        given = self._settings
        weights = (
            alpha if given.lm_alpha is None else given.lm_alpha,
            beta if given.lm_beta is None else given.lm_beta,
        )
        if weights != self._weights:
            spelt = [*self._spelt, _END]
            if self.unit == "character":
                spelt = [_STARTS_AN_ENTRY + (self._space if label == " " else label) for label in spelt]
            self._decoder = None  # so that two copies of the model are never in memory
            self._decoder, self._weights = self._open(spelt, self.model.words, *weights), weights

    def shortlist(self, logits: Floats) -> Frames:
        count = min(self._settings.cutoff_top_n, logits.shape[1])
        classes = np.argpartition(-logits, count - 1, axis=1)[:, :count]
        kept = np.take_along_axis(logits, classes, axis=1)
        order = np.argsort(-kept, axis=1)
        classes, kept = np.take_along_axis(classes, order, axis=1), np.take_along_axis(kept, order, axis=1)
        shares = np.exp(kept - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        is_wanted = (shares.cumsum(axis=1) - shares < self._settings.cutoff_prob) | (self._settings.cutoff_prob == 1)
        return Frames(classes, np.where(is_wanted, kept, -np.inf).astype(np.float32))

    def text(self, logits: Floats) -> str:
        return next(iter(self.hypotheses(self.shortlist(logits))), Hypothesis("", 0, 0, 0)).text

    def hypotheses(self, frames: Frames) -> list[Hypothesis]:
        """The best first."""
        assert self._decoder
        space, end = self._labels.index(" ") if " " in self._labels else None, len(self._labels)
        logits = np.full((len(frames.classes) + 2, end + 2), -np.inf, np.float32)
        np.put_along_axis(logits[:-2], frames.classes + (frames.classes == end), frames.logits, axis=1)
        logits[[-2, -1], [space if self.unit == "word" else -1, end]] = 0  # type: ignore[index]
        greedy = None
        if self.unit == "character" and space is not None and not self._space:  # the model has no say in spaces
            logits[:, -1], logits[:, space] = np.logaddexp(logits[:, -1], logits[:, space]), -np.inf
            greedy = [self._spelt[best] for best, _ in itertools.groupby(frames.classes[:, 0].tolist()) if best != end]
        alpha, beta = self.weights
        found = []
        for text, _, _, acoustic, total in self._decoder.decode_beams(
            logits, self._settings.beam_width, _HOPELESS, _UNLIKELY
        ):
            entries = text.split(" ")[:-1]
            language = (total - acoustic - beta * len(entries)) / alpha if alpha else 0.0
            found.append(Hypothesis(self._joined(entries, greedy), acoustic, language, len(entries)))
        return found

    def _joined(self, entries: list[str], greedy: list[str] | None) -> str:
        parts = entries
        if greedy:
            parts = _spaced_like(entries, greedy)
        elif self.unit == "character":
            parts = [" " if entry == self._space else entry for entry in entries]
        text = (" " if self.unit == "word" else "").join(parts).translate(self._back)
        return unicodedata.normalize("NFC", " ".join(text.split()))

    def _open(self, labels: list[str], words: list[str] | None, alpha: float, beta: float) -> Any:
        from ctc_beam_decoder import BeamSearchDecoder

        try:
            with console.muting_libraries():
                return BeamSearchDecoder([*labels, ""], None, self.model.path, words, alpha, beta)
        except ValueError as error:
            reason = re.sub(r"^.*? threw \w+( because `.*?')?\.\s*", "", " ".join(str(error).split()))
            reason = reason.replace(str(self.model.path), "it")[:300].rstrip(".")
            raise BadInput(f"KenLM cannot read {self.model.origin}: {reason}. Copy or make it again.") from None

    def _single_characters(self) -> list[str]:
        """What can be found out of a model that does not list its words."""
        letters = {case(label) for label in self._labels[:200] for case in _CASES.values()}
        return self._known_among(letters.union(string.ascii_letters, _SPACES))

    def _in_the_models_case(self, words: list[str]) -> list[str]:
        """A scorer spells its words with the labels' numbers, so they come in the alphabet's case."""
        sample = words[:: max(1, len(words) // 50)]
        known = set(self._known_among({case(word) for word in sample for case in _CASES.values()}))
        case = max(_CASES.values(), key=lambda case: len(known.intersection(map(case, sample))))
        if 2 * len(known.intersection(map(case, sample))) < len(sample):
            raise for_another_alphabet(self.model.origin)
        return list(map(case, words))

    def _known_among(self, entries: set[str]) -> list[str]:
        """Those that score better than nonsense does."""
        tried = ["\ue000", *sorted(entry for entry in entries if entry.strip(_STARTS_AN_ENTRY) and " " not in entry)]
        decoder = self._open([*tried, " "], None, 1.0, 0.0)
        certain = np.where(np.eye(len(tried), len(tried) + 2), 0, -np.inf).astype(np.float32)
        unknown, *scores = (decoder.decode_beams(frame[None])[0][4] for frame in certain)
        return [entry for entry, score in zip(tried[1:], scores, strict=True) if score > unknown + 1]

    def _letter_case(self, known: list[str]) -> str:
        """The case in which the alphabet spells most of the model's entries."""

        def spelt_by(case: str) -> int:
            characters = set("".join(_respelt(self._labels, case)))
            return sum(characters.issuperset(word) for word in known)

        counts = {case: spelt_by(case) for case in _CASES}
        case, origin = max(counts, key=counts.__getitem__), self.model.origin
        if self.model.words is not None and not counts[case]:
            raise BadInput(f"The alphabet spells no entry of {origin}, such as {known[:3]}. Give a model of its text.")
        if case != "its own":
            console.say(f"{origin} is in {case} case and the alphabet is not, so it is consulted in {case} case")
        if self.model.words is None:
            console.warn(f"{origin} does not list its words, which costs accuracy. Build it without build_binary's -v.")
        elif 2 * counts[case] < len(known) and " " in self._labels:
            console.warn(f"The alphabet spells only {counts[case]:,} of the {len(known):,} entries of {origin}.")
        text, letters = "".join(known), "".join(self._labels)
        if (text.islower() or text.isupper()) and any(c != c.lower() and c.lower() in letters for c in letters):
            console.warn(
                f"The alphabet has both cases and {origin} only one, so it takes words in the other for unknown. "
                f"Train with --letter_case {'lower' if text.islower() else 'upper'}, or give a model with both."
            )
        return case

    def _unit(self) -> str:
        words = [word for word in self.model.words or [] if word not in _SPACES]
        is_of_characters = bool(words) and sum(len(word) == 1 for word in words) >= 0.9 * len(words)
        return "character" if is_of_characters or " " not in self._labels else "word"


def _spaced_like(entries: list[str], greedy: list[str]) -> list[str]:
    """With a space before each entry that stands for a label after a space in the greedy text."""
    heard = [(label, before == " ") for before, label in itertools.pairwise(["", *greedy]) if label != " "]
    spaced = list(entries)
    for block in Levenshtein.opcodes([label for label, _ in heard], entries):
        places = range(block.dest_start, block.dest_end)
        for (_, is_after_a_space), place in zip(heard[block.src_start : block.src_end], places, strict=False):
            spaced[place] = " " * is_after_a_space + entries[place]
    return spaced


def _respelt(labels: list[str], case: str) -> list[str]:
    """In that case, except where two labels would become one, or one would become two characters."""
    taken, spelt = set(labels), []
    for label in labels:
        new = _CASES[case](label)
        spelt.append(new if len(new) == len(label) == 1 and new not in taken else label)
        taken.add(new)
    return spelt
