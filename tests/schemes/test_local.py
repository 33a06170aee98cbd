import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ps_trainer.schemes.backlog import Backlog
from ps_trainer.schemes.codec import Codec
from ps_trainer.schemes.local import round_steps
from tests.corpora import BATCHES
from tests.schemes.running import Run, assert_close

BITS = [1, 2, 4, 8, 32]


@given(arrays(np.float32, st.integers(1, 600), elements=st.floats(-1e4, 1e4, width=32)), st.sampled_from(BITS))
def test_a_message_and_its_remainder_make_the_vector_and_the_remainder_is_no_larger(vector, bits):
    codec = Codec(len(vector), bits)
    message, remainder = codec.encode(tf.constant(vector))
    assert (message.dtype, message.shape) == (tf.uint8, codec.shape)
    np.testing.assert_allclose(codec.decode(message) + remainder, vector, atol=1e-5 * np.abs(vector).max() + 1e-15)
    assert np.linalg.norm(remainder) <= np.linalg.norm(vector) + 1e-15


@pytest.mark.parametrize(("bits", "lost"), [(1, 0.37), (2, 0.125), (4, 0.013), (8, 0.0002), (32, 0)])
def test_each_width_loses_no_more_than_theory_allows(bits, lost):
    vector = np.random.default_rng(0).normal(size=25600).astype(np.float32)
    codec = Codec(len(vector), bits)
    assert np.square(codec.encode(tf.constant(vector))[1]).mean() <= lost
    assert codec.nbytes <= len(vector) * (bits + 0.125) / 8


@pytest.mark.parametrize("bits", [1, 2])
def test_error_feedback_loses_nothing_over_time(bits):
    generator, codec = np.random.default_rng(0), Codec(1000, bits)
    drift = generator.standard_t(3, 1000)
    vectors = (drift + generator.normal(size=(400, 1000))).astype(np.float32)
    received, forgetful, remainder = np.zeros(1000), np.zeros(1000), tf.zeros([1000])
    for vector in vectors:
        message, remainder = codec.encode(vector + remainder)
        received += codec.decode(message).numpy()
        forgetful += codec.decode(codec.encode(tf.constant(vector))[0]).numpy()
    total = vectors.sum(axis=0)
    np.testing.assert_allclose(received + remainder, total, atol=0.05)
    assert np.linalg.norm(received - total) < np.linalg.norm(forgetful - total) / 3


def test_uncompressed_rounds_are_nesterovs_step_on_the_difference(speech):
    run = Run(speech, scheme="local", local_bits=32, local_steps=3, outer_momentum=0.5, shards=2)
    run.train(first=BATCHES - 6, epoch=50)
    weights, velocity, state = run.start, dict.fromkeys(run.start, 0), {}
    for batches in (run.plan[-6:-3], run.plan[-3:]):
        trained = run.adam(weights, batches, state, beta1=0.8)
        velocity = {name: 0.5 * velocity[name] + trained[name] - weights[name] for name in weights}
        weights = {name: trained[name] + 0.5 * velocity[name] for name in weights}
    assert_close(run.scheme.state()[0], weights, 1e-4)


def test_the_chiefs_copy_equals_the_ps_under_compression(speech):
    run = Run(speech, scheme="local", shards=3, devices=2)
    run.train()
    weights = np.concatenate([array.ravel() for array in run.scheme.state()[0].values()])
    np.testing.assert_array_equal(weights, np.concatenate([part.numpy() for part in run.scheme.weights]))
    assert not np.array_equal(run.scheme.state()[0]["output/bias"], run.start["output/bias"])


def test_batches_of_a_closure_that_ran_twice_are_trained_in_a_later_round(speech):
    run = Run(speech, scheme="local", local_steps=4)
    calls, call = itertools.count(), run.workforce.run
    run.workforce.run = lambda *arguments: [call(*arguments) for _ in range(1 + (next(calls) == 1))][-1]
    assert sorted(step.batch for step in run.train(epoch=50)) == list(range(BATCHES))
    assert run.feed.batches_served == BATCHES + 4


def test_rounds_start_short_grow_to_the_limit_and_divide_an_epoch_evenly():
    assert [round_steps(done, 1000, most=50) for done in (0, 16, 160, 10**6)] == [1, 1, 10, 50]
    assert round_steps(10**6, 52, most=50) == 26


@given(st.integers(0, 50), st.integers(1, 9), st.integers(0, 20), st.randoms(use_true_random=False))
def test_whatever_is_given_back_all_before_the_position_ends_up_trained(count, size, pause_after, chance):
    asked, trained = itertools.count(), []
    backlog = Backlog(range(5, 5 + count), lambda: next(asked) >= pause_after)
    while taken := backlog.take(size):
        failed = chance.sample(taken, chance.randrange(len(taken)))
        backlog.give_back(failed)
        trained += set(taken) - set(failed)
    assert sorted(trained) == list(range(5, backlog.position))
