import itertools

import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.tasks.asr.ctc import NO_LABEL, ctc_losses, greedy_texts

BLANK = 2


def test_the_loss_sums_every_alignment_with_the_blank_last():
    logits = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    chances = tf.nn.softmax(logits).numpy()
    losses = ctc_losses(logits, tf.constant([5, 3]), tf.constant([[0, 0, 1], [1, NO_LABEL, NO_LABEL]]))
    for place, (frames, labels) in enumerate([(5, [0, 0, 1]), (3, [1])]):
        total = sum(
            chances[range(frames), place, path].prod()
            for path in itertools.product(range(3), repeat=frames)
            if [label for label, _ in itertools.groupby(path) if label != BLANK] == labels
        )
        assert losses[place].numpy() == pytest.approx(-np.log(total), rel=1e-5)


def test_a_confidently_wrong_model_still_gets_a_finite_loss_and_a_way_out():
    logits = tf.constant([[[0.0, 0.0, 500.0]]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = ctc_losses(logits, tf.constant([1]), tf.constant([[0]]))
    assert np.isfinite(loss)
    np.testing.assert_allclose(tape.gradient(loss, logits)[0, 0], [-1, 0, 1], atol=1e-4)


def test_greedy_decoding_merges_repeats_and_stops_at_the_length():
    paths = [[0, 1, 1, 3, 1, 0, 3, 0, 2, 0], [2, 3, 2, 1, 1, 1, 1, 1, 1, 1], [3] * 10]
    texts = greedy_texts(tf.one_hot(np.transpose(paths), 4), tf.constant([10, 3, 10]), [" ", "a", "中"])
    assert [text.decode() for text in texts.numpy()] == ["aa 中", "中中", ""]
