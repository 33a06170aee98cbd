"""Filling Whisper's windows: with several clips in training, and with the parts of a long recording."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data.audio import Floats
from ps_trainer.data.segmentation import split_at_pauses
from ps_trainer.data.transcripts import tidy
from ps_trainer.tasks.pretrained.whisper import RATE

NO_OWNER = -1
GAP = RATE // 10  # samples of silence between two clips
_SHORTEST_TO_HALVE = 2 * RATE
Decode = Callable[[Floats], tuple[str, bool]]  # a window's text, and whether that is whole


def packed(clips: Sequence[int], texts: Sequence[int], window: int, room: int) -> list[list[int]]:
    """The clips of each window, from their numbers of samples and of tokens. Each goes into the first with room."""
    windows: list[list[int]] = []
    for index in range(len(clips)):
        for held in windows:
            joined = [*held, index]
            if (
                sum(clips[each] + GAP for each in joined) - GAP <= window
                and sum(texts[each] for each in joined) <= room
            ):
                held.append(index)
                break
        else:
            windows.append([index])
    return windows


def audio_of(windows: Sequence[Sequence[int]], clips: Sequence[Floats], window: int) -> Floats:
    audio = np.zeros((len(windows), window), np.float32)
    for row, held in zip(audio, windows, strict=True):
        samples = np.concatenate([np.pad(clips[index], (0, GAP)) for index in held])[:window]
        row[: len(samples)] = samples
    return audio


def text_of(
    windows: Sequence[Sequence[int]], texts: Sequence[Sequence[int]], prompt: Sequence[int], end: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each window's tokens, and the clip whose loss each counts in. The prompt and the padding count in none."""
    longest = len(prompt) + 1 + max(sum(len(texts[index]) for index in held) for held in windows)
    tokens, owners = (np.full((len(windows), longest), filler, np.int32) for filler in (end, NO_OWNER))
    for row, held in enumerate(windows):
        own = [*prompt, *(token for index in held for token in texts[index])]
        tokens[row, : len(own)] = own
        owners[row, len(prompt) : len(own) + 1] = [*(index for index in held for _ in texts[index]), held[-1]]
    return tokens, owners


def transcribe(blocks: Iterable[Floats], window: int, decode: Decode) -> str:
    """A recording of any length, in bounded memory."""
    return tidy("".join(whole_text(samples, decode) for samples in _filled(blocks, window)))


def whole_text(samples: Floats, decode: Decode) -> str:
    """A window that holds more text than the decoder has positions is decoded in halves, cut where it is quiet."""
    text, is_whole = decode(samples)
    if is_whole or len(samples) < _SHORTEST_TO_HALVE:
        return text
    third = len(samples) // 3
    energies = np.square(samples[third : third + third // GAP * GAP]).reshape(-1, GAP).sum(axis=1)
    cut = third + GAP * int(energies.argmin()) + GAP // 2
    return whole_text(samples[:cut], decode) + whole_text(samples[cut:], decode)


def _filled(blocks: Iterable[Floats], window: int) -> Iterator[Floats]:
    """The speech between pauses, joined into as few windows as hold it."""
    held = np.zeros(0, np.float32)
    for _, samples in split_at_pauses(blocks, RATE, window / RATE, longest_seconds=window / RATE):
        if len(held) and len(held) + GAP + len(samples) > window:
            yield held
            held = held[:0]
        held = np.concatenate([held, np.zeros(GAP if len(held) else 0, np.float32), samples])
    if len(held):
        yield held
