"""Choosing a language model's two weights on dev.

A search is slow, and ranking its hypotheses again under other weights is not. So each pass adds its hypotheses to a
pool, and the next pass takes the weights that would have made the fewest errors in that pool.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from ps_trainer.config.settings import DecoderSettings
from ps_trainer.processes import stop_request
from ps_trainer.tasks.asr.beam_search import BeamSearch, Shortlist
from ps_trainer.terminal.progress import progress_bar

MOST_PASSES = 4
_STEPS = 40

_Pool = dict[str, tuple[float, float, int, int]]  # by text: the two scores, the entries and the errors


def tune(search: BeamSearch, clips: Sequence[tuple[Shortlist, str]], settings: DecoderSettings) -> None:
    """Leaves the search with the weights that made the fewest errors in a real pass, or none if greedy made fewer."""
    pools: list[_Pool] = [{} for _ in clips]
    errors: dict[tuple[float, float], int] = {}
    first = search.weights
    while len(errors) < MOST_PASSES and search.weights not in errors:
        errors[search.weights] = _search_all(search, clips, pools)
        if len(errors) < MOST_PASSES:
            search.weigh(*_best_in(pools, settings, first))
    if settings.lm_alpha is None and settings.lm_beta is None:
        errors[0.0, 0.0] = sum(_errors(search, reference, search.greedy_text(frames)) for frames, reference in clips)
    search.weigh(*min(errors, key=errors.__getitem__))


def _errors(search: BeamSearch, reference: str, text: str) -> int:
    units = str.split if search.unit == "word" else list
    return Levenshtein.distance(units(reference), units(text))


def _search_all(search: BeamSearch, clips: Sequence[tuple[Shortlist, str]], pools: list[_Pool]) -> int:
    total = 0
    with progress_bar("Tuning the language model's weights", len(clips)) as advance:
        for (frames, reference), pool in zip(clips, pools, strict=True):
            stop_request.check()
            hypotheses = search.hypotheses(frames)
            for text, *scores in reversed(hypotheses):
                pool[text] = (*scores, _errors(search, reference, text))  # type: ignore[assignment]
            total += pool[hypotheses[0].text][-1] if hypotheses else _errors(search, reference, "")
            advance(1)
    return total


def _best_in(pools: list[_Pool], settings: DecoderSettings, near: tuple[float, float]) -> tuple[float, float]:
    alphas = settings.lm_alpha_max * np.linspace(0, 1, _STEPS + 1)[1:] ** 2  # closer together where they are small
    betas = settings.lm_beta_max * np.linspace(-1, 1, _STEPS + 1)
    axes = [
        each if given is None else [given] for each, given in ((alphas, settings.lm_alpha), (betas, settings.lm_beta))
    ]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2).round(3)
    errors = np.zeros(len(grid))
    for table in (np.array(list(pool.values())) for pool in pools if pool):
        errors += table[np.argmax(table[:, 0] + grid @ table[:, 1:3].T, axis=1), 3]
    alpha, beta = grid[np.lexsort((np.linalg.norm(grid - near, axis=1), errors))[0]].tolist()
    return alpha, beta
