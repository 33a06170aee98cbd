"""Greedy decoding for Whisper, in a graph, with a cache of keys and values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.tasks.base import Weights
from ps_trainer.tasks.pretrained.whisper import Whisper
from ps_trainer.tasks.pretrained.whisper_tokens import Tokens

# OpenAI's rule for a window without speech: the model says so, and is unsure of its text.
_NO_SPEECH, _UNSURE = 0.6, -1.0
# Decoding is in a loop once a run of tokens has come back three times, and for at least this many tokens.
_LONGEST_PERIOD, _RETURNS, _LEAST_REPEATED = 48, 3, 32


def greedy(
    model: Whisper, tokens: Tokens, suppressed: Mapping[str, Sequence[int]], weights: Weights, encoded: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Each window's `text` and `tokens`, and whether it `is_whole`, as it is unless the decoder's positions ran out."""
    batch, heard = tf.shape(encoded)[0], model.heard(weights, encoded)
    states, said = model.decode_on(weights, tf.tile([tokens.prompt], [batch, 1]), heard)
    no_speech = tf.nn.softmax(model.logits(weights, states[:, 0]))[:, tokens.no_speech]
    anywhere, at_first = (_excluding(suppressed[name], tokens) for name in ("suppress_tokens", "begin_suppress_tokens"))
    room = model.config.max_target_positions - len(tokens.prompt)

    def step(written: Any, lengths: Any, score: Any, is_done: Any, state: Any, said: Any) -> tuple[Any, ...]:
        count = tf.shape(written)[1]
        logits = model.logits(weights, state)[:, : tokens.end + 1] + anywhere + tf.where(count == 0, at_first, 0.0)
        best = tf.argmax(logits, 1, tf.int32)
        written = tf.concat([written, best[:, None]], 1)
        repeated = repeated_tokens(written)
        score += tf.where(is_done, 0.0, tf.reduce_max(tf.nn.log_softmax(logits), 1))
        lengths = tf.where(is_done, lengths, count + 1 - repeated)
        states, said = model.decode_on(weights, best[:, None], heard, said)
        return written, lengths, score, is_done | (best == tokens.end) | (repeated > 0), states[:, 0], said

    def goes_on(written: Any, _lengths: Any, _score: Any, is_done: Any, *_: Any) -> tf.Tensor:
        return (tf.shape(written)[1] < room) & ~tf.reduce_all(is_done)

    counts = tf.zeros([batch], tf.int32)
    start = (tf.zeros([batch, 0], tf.int32), counts, tf.zeros([batch]), counts > 0, states[:, -1], said)
    cache = tf.nest.map_structure(lambda each: tf.TensorShape([None, each.shape[1], None, each.shape[3]]), said)
    shapes = (*map(tf.TensorShape, ([None, None], [None], [None], [None], [None, model.config.width])), cache)
    written, lengths, score, is_done, *_ = tf.while_loop(goes_on, step, start, shapes, parallel_iterations=1)
    is_silent = (no_speech > _NO_SPEECH) & (score < _UNSURE * tf.cast(lengths, tf.float32))
    is_kept = tf.sequence_mask(tf.where(is_silent, 0, lengths), tf.shape(written)[1])
    written = tf.where(is_kept, written, tokens.end)
    texts = tf.strings.reduce_join(tf.gather(tokens.spellings, written), axis=1)
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")  # a token can hold part of a character
    return {"text": texts, "tokens": written, "is_whole": is_done | is_silent}


def repeated_tokens(written: tf.Tensor) -> tf.Tensor:
    """For each row, how many tokens at its end only go round a loop, or 0."""
    periods = np.arange(1, _LONGEST_PERIOD + 1)
    spans = np.maximum(_RETURNS, -(-_LEAST_REPEATED // periods)) * periods
    back, reach = np.arange(spans.max()), int((spans + periods).max())
    latest_first = tf.pad(tf.reverse(written, [1]), [[0, 0], [0, reach]], constant_values=-1)[:, :reach]
    earlier = tf.gather(latest_first, np.minimum(back + periods[:, None], reach - 1), axis=1)
    returns = (tf.equal(latest_first[:, None, : len(back)], earlier) & (earlier >= 0)) | (back >= spans[:, None])
    return tf.reduce_max(tf.where(tf.reduce_all(returns, 2), spans.astype(np.int32), 0), 1)


def _excluding(numbers: Sequence[int], tokens: Tokens) -> tf.Tensor:
    return tf.constant(np.where(np.isin(np.arange(tokens.end + 1), numbers), -np.inf, 0), tf.float32)
