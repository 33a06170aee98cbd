"""Filling Whisper's windows: with several clips in training, and with the parts of a long recording."""

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data.audio import Floats
from ps_trainer.data.segmentation import Pacing, Segment, split_at_pauses
from ps_trainer.data.timed_text import Utterance, Word
from ps_trainer.data.transcripts import is_wide, tidy
from ps_trainer.tasks.pretrained.whisper import RATE

NO_OWNER = -1
GAP = RATE // 10  # samples of silence between two clips
_SHORTEST_TO_HALVE = 2 * RATE
Decode = Callable[[Floats], tuple[list[Word], bool]]  # the pieces of a window's text, and whether that is whole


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


def transcribe(blocks: Iterable[Floats], window: int, decode: Decode, offset: float = 0.0) -> list[Utterance]:
    """A recording of any length, in bounded memory. Times count from the `offset`."""
    utterances = []
    for segments in _filled(blocks, window):
        clips = [samples for _, samples in segments]
        firsts = (np.cumsum([0, *(len(clip) + GAP for clip in clips[:-1])]) / RATE).tolist()
        words, between = _joined(whole_text(np.concatenate([np.pad(clip, (0, GAP)) for clip in clips])[:-GAP], decode))
        places = (bisect.bisect(firsts, (word.start + word.end) / 2) - 1 for word in words)
        for place, own in itertools.groupby(zip(places, words, strict=True), operator.itemgetter(0)):
            start, seconds = offset + segments[place].start, len(clips[place]) / RATE
            moved = [_within(word, start, seconds, firsts[place]) for _, word in own]
            utterances.append(Utterance(round(start, 3), round(start + seconds, 3), moved, between))
    return utterances


def whole_text(samples: Floats, decode: Decode) -> list[Word]:
    """A window that holds more text than the decoder has positions is decoded in halves, cut where it is quiet."""
    pieces, is_whole = decode(samples)
    if is_whole or len(samples) < _SHORTEST_TO_HALVE:
        return pieces
    third = len(samples) // 3
    energies = np.square(samples[third : third + third // GAP * GAP]).reshape(-1, GAP).sum(axis=1)
    cut = third + GAP * int(energies.argmin()) + GAP // 2
    first, second = whole_text(samples[:cut], decode), whole_text(samples[cut:], decode)
    return first + [each._replace(start=each.start + cut / RATE, end=each.end + cut / RATE) for each in second]


def _filled(blocks: Iterable[Floats], window: int) -> Iterator[list[Segment]]:
    """The speech between pauses, in as few windows as hold it."""
    held: list[Segment] = []
    for segment in split_at_pauses(blocks, RATE, Pacing(window / RATE, longest=window / RATE)):
        if held and sum(len(samples) + GAP for _, samples in held) + len(segment.samples) > window:
            yield held
            held = []
        held.append(segment)
    if held:
        yield held


def _joined(pieces: list[Word]) -> tuple[list[Word], str]:
    """The words, and what stands between them. In a script without spaces, each piece is a word."""
    text = "".join(piece.word for piece in pieces).strip()
    between = "" if any(map(is_wide, text)) and " " not in text else " "
    words: list[Word] = []
    for piece in pieces:
        if words and between and not (piece.word[0].isspace() or words[-1].word[-1].isspace()):
            word, start, _, confidence = words.pop()
            piece = Word(word + piece.word, start, piece.end, min(confidence, piece.confidence))
        words.append(piece)
    return [word._replace(word=tidy(word.word)) for word in words if tidy(word.word)], between


def _within(word: Word, start: float, seconds: float, first: float) -> Word:
    """A word of a window, in the segment that begins there at `first`, and in the recording at `start`."""
    times = (round(start + min(max(0.0, time - first), seconds), 3) for time in (word.start, word.end))
    return Word(word.word, next(times), next(times), round(word.confidence, 3))
