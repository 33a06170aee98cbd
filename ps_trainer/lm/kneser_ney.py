"""Interpolated, modified Kneser-Ney smoothing, as Chen and Goodman define it and KenLM's lmplz estimates it."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ps_trainer.errors import BadInput
from ps_trainer.processes import stop_request

MARKERS = ("<unk>", "<s>", "</s>")
MOST_TOKENS = 100_000_000
_START, _END = 1, 2
_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)  # for counts of 1, 2 and more, where the text is too small to show its own
_LINES_AT_ONCE = 100_000
Numbers = NDArray[np.int64]


class _Order(NamedTuple):
    """The n-grams of one length. An n-gram without its last or its first token is a number in the order below."""

    contexts: Numbers
    lasts: Numbers
    suffixes: Numbers
    counts: Numbers
    starts_a_sentence: NDArray[np.bool_]


class Model:
    def __init__(self, sentences: Iterable[Sequence[str]], order: int) -> None:
        self.vocabulary, text = _numbered(sentences)
        self.sentences = int((text == _START).sum())
        self.tokens = len(text) - 2 * self.sentences
        self._orders = list(_counted(text, len(self.vocabulary), order))
        self._probabilities: list[NDArray[np.float64]] = []
        self._backoffs: list[NDArray[np.float64]] = []  # of each order's contexts
        lower = np.array([1 / (len(self.vocabulary) - 1)])  # every token but the start can follow
        for own, higher in zip(self._orders, [*self._orders[1:], None], strict=True):
            counts = own.counts
            if higher:  # below the highest order, what counts is how many different tokens come before
                counts = np.where(own.starts_a_sentence, counts, np.bincount(higher.suffixes, minlength=len(counts)))
            discounts = _discounts(counts)[np.minimum(counts, 3)]
            totals = np.bincount(own.contexts, counts, len(lower))
            freed = np.bincount(own.contexts, discounts, len(lower))
            self._backoffs.append(np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0))
            lower = (counts - discounts) / totals[own.contexts] + self._backoffs[-1][own.contexts] * lower[own.suffixes]
            self._probabilities.append(lower)
        self._probabilities[0][_START] = 1

    @property
    def sizes(self) -> list[int]:
        return [len(each.counts) for each in self._orders]

    def arpa(self) -> Iterator[str]:
        """The file's text, in pieces."""
        yield "\\data\\\n" + "".join(f"ngram {length}={size}\n" for length, size in enumerate(self.sizes, 1))
        words = np.array(self.vocabulary, object)
        for index, size in enumerate(self.sizes):
            yield f"\n\\{index + 1}-grams:\n"
            for first in range(0, size, _LINES_AT_ONCE):
                stop_request.check()
                own = places = np.arange(first, min(size, first + _LINES_AT_ONCE))
                tokens: list[NDArray[np.object_]] = []
                for order in self._orders[index::-1]:
                    tokens.insert(0, words[order.lasts[places]])
                    places = order.contexts[places]
                weights = [self._probabilities[index], *self._backoffs[index + 1 : index + 2]]
                columns = [list(map("{:.7g}".format, np.log10(each[own]).tolist())) for each in weights]
                columns.insert(1, list(map(" ".join, zip(*tokens, strict=True))))
                yield "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n"
        yield "\n\\end\\\n"


def _numbered(sentences: Iterable[Sequence[str]]) -> tuple[list[str], Numbers]:
    numbers, text = {marker: number for number, marker in enumerate(MARKERS)}, array("q")
    for sentence in sentences:
        if own := [numbers.setdefault(token, len(numbers)) for token in sentence if token not in MARKERS]:
            text.extend((_START, *own, _END))
        if len(text) > MOST_TOKENS:
            raise BadInput(f"The text has more than {MOST_TOKENS:,} tokens. Use less, or build it with KenLM's lmplz.")
        stop_request.check()
    if not text:
        raise BadInput("No text is left to build from. Give manifests with transcripts, or files of sentences.")
    return list(numbers), np.frombuffer(text, np.int64)


def _counted(text: Numbers, size: int, order: int) -> Iterator[_Order]:
    tokens, zeros = np.arange(size), np.zeros(size, np.int64)
    yield _Order(zeros, tokens, zeros, np.bincount(text[text != _START], minlength=size), tokens == _START)
    ending_at, starts = text, tokens == _START  # the n-gram that ends at each place, or -1
    for _ in range(1, order):
        stop_request.check()
        places = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (text[1:] != _START))
        if not len(places):
            return
        keys, numbers, counts = np.unique(ending_at[places - 1] * size + text[places], False, True, True)
        suffixes = np.zeros(len(keys), np.int64)
        suffixes[numbers] = ending_at[places]
        ending_at, starts = np.full(len(text), -1), starts[keys // size]
        ending_at[places] = numbers
        yield _Order(keys // size, keys % size, suffixes, counts, starts)


def _discounts(counts: Numbers) -> NDArray[np.float64]:
    """For counts of 0, 1, 2 and more, from how many n-grams occur once to four times."""
    occurring, times = np.bincount(np.minimum(counts, 5), minlength=6)[1:5], np.arange(1, 4)
    if occurring[:3].all():
        share = occurring[0] / (occurring[0] + 2 * occurring[1])
        if ((found := times - (times + 1) * share * occurring[1:] / occurring[:-1]) > 0).all():
            return np.array([0.0, *found])
    return np.array([0.0, *_USUAL_DISCOUNTS])
