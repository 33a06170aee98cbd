"""When Whisper heard each token, from where its decoder attends to the audio."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.data.audio import Floats
from ps_trainer.data.timed_text import Word
from ps_trainer.tasks.base import Weights
from ps_trainer.tasks.pretrained.whisper import FRAME, RATE, Whisper
from ps_trainer.tasks.pretrained.whisper_tokens import Tokens
from ps_trainer.tasks.pretrained.whisper_windows import Decode

_SMOOTHED_FRAMES = 7


def attended(
    model: Whisper, tokens: Tokens, weights: Weights, encoded: tf.Tensor, written: tf.Tensor, samples: tf.Tensor
) -> dict[str, tf.Tensor]:
    """For the `written` tokens of one window that holds so many `samples`. The last row of attention is the end's."""
    written = tf.boolean_mask(written, written != tokens.end)
    prompted, asking = tf.concat([tokens.prompt, written], 0)[None], slice(len(tokens.prompt) - 1, None)
    states, scores = model.decode_attending(weights, prompted, encoded, tokens.timing_heads)
    shares = tf.nn.softmax(model.logits(weights, states[0, asking][:-1])[:, : tokens.end + 1])
    return {
        "pieces": tf.gather(tokens.spellings, written),
        "probabilities": tf.gather(shares, written, batch_dims=1),
        "attention": tf.nn.softmax(scores[0, :, :, : tf.maximum(1, samples // FRAME)])[:, asking],
    }


def decoder(timed: Callable[[Floats], dict[str, Any]]) -> Decode:
    """`timed` gives `attended` for a window's samples, and whether its text `is_whole`."""

    def decode(samples: Floats) -> tuple[list[Word], bool]:
        found = {name: tensor.numpy() for name, tensor in timed(samples).items()}
        times = boundaries(found["attention"]) * FRAME / RATE
        return list(_whole_characters(found["pieces"], times.tolist(), found["probabilities"])), bool(found["is_whole"])

    return decode


def boundaries(attention: Floats) -> np.ndarray:
    """The frame at which each token starts, so that each gets the frames that it attends to more than the others do."""
    standard = (attention - attention.mean(axis=1, keepdims=True)) / (attention.std(axis=1, keepdims=True) + 1e-9)
    padded = np.pad(standard, [(0, 0), (0, 0), (_SMOOTHED_FRAMES // 2,) * 2], "edge")
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHED_FRAMES, 2), 3).mean(axis=0)
    sums = np.cumsum(np.pad(smooth, [(0, 0), (1, 0)]), axis=1)
    best, gains = sums[0], []
    for row in sums[1:]:
        gains.append(best - row)  # of handing over to this token at each frame
        best = row + np.maximum.accumulate(gains[-1])
    starts = [sums.shape[1] - 1]
    for gain in reversed(gains):
        starts.append(int(gain[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])


def _whole_characters(pieces: Sequence[bytes], times: list[float], probabilities: Floats) -> Iterator[Word]:
    """A token can hold part of a character, and is then joined to the next."""
    reader, first = codecs.getincrementaldecoder("utf-8")("replace"), 0
    for place, piece in enumerate(pieces):
        if text := reader.decode(piece, final=place == len(pieces) - 1):
            yield Word(text, times[first], times[place + 1], float(probabilities[first : place + 1].min()))
            first = place + 1
