"""Forced alignment for CTC, whose blank is the last class."""

from collections.abc import Sequence

import numpy as np

from ps_trainer.data.audio import Floats

_BAND = 2000  # states around the likeliest, so that an hour of speech takes time and memory in proportion
_BLANK = -1


class DoesNotFit(ValueError):
    """No path through the frames spells the labels."""


def align(logits: Floats, labels: Sequence[int], also_blank: Sequence[int] = ()) -> list[tuple[int, int]]:
    """Each label's first frame and the frame after its last, on the Viterbi path."""
    best = logits.argmax(axis=1)
    edges = np.flatnonzero(np.diff(best, prepend=-1, append=-1))
    is_label = ~np.isin(best[edges[:-1]], [logits.shape[1] - 1, *also_blank])
    if np.array_equal(best[edges[:-1]][is_label], labels):  # the best path of all spells them
        return list(zip(edges[:-1][is_label].tolist(), edges[1:][is_label].tolist(), strict=True))
    states = np.full(2 * len(labels) + 1, _BLANK)
    states[1::2] = labels
    scores = logits.copy()
    scores[:, _BLANK] = logits[:, [_BLANK, *also_blank]].max(axis=1)
    path, own = _viterbi(scores, states), np.arange(1, len(states), 2)
    return list(zip(np.searchsorted(path, own).tolist(), np.searchsorted(path, own, "right").tolist(), strict=True))


def _viterbi(scores: Floats, states: np.ndarray) -> np.ndarray:
    """The state at each frame."""
    count, width = len(scores), min(len(states), _BAND)
    if len(states) > 2 * count + 1:
        raise DoesNotFit
    skip = np.where((states != _BLANK) & (states != np.roll(states, 2)), 0, -np.inf)
    best = np.full(2 + 2 * width, -np.inf)  # with room before the band, and after it for when it moves
    best[2], lowest = 0, 0
    moves, lowests = np.zeros((count, width), np.int8), np.zeros(count, int)
    for frame in range(count):
        shift = min(max(0, int(best.argmax()) - width // 2), len(states) - width - lowest)
        before, band = best[shift : shift + width + 2], slice(lowest := lowest + shift, lowest + width)
        choices = np.stack([before[2:], before[1:-1], before[:-2] + skip[band]])
        moves[frame], lowests[frame] = choices.argmax(axis=0), lowest
        best[2 : 2 + width] = choices.max(axis=0) + scores[frame, states[band]]
    ends = best[2 : 2 + width][::-1][:2]
    if lowest + width < len(states) or ends.max() == -np.inf:
        raise DoesNotFit
    state, path = len(states) - 1 - int(ends.argmax()), np.zeros(count, int)
    for frame in reversed(range(count)):
        path[frame], state = state, state - int(moves[frame, state - lowests[frame]])
    return path
