import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.segmentation import LONGEST_SECONDS, Pacing, split_at_pauses

RATE = 4000


def cut(samples, block=7000):
    blocks = (samples[start : start + block] for start in range(0, len(samples), block))
    return list(split_at_pauses(blocks, RATE, Pacing(6)))


def speech(*seconds, noise=0.01):
    """Sounds and pauses in turn."""
    levels = np.repeat(np.resize([1, noise], len(seconds)), (np.array(seconds) * RATE).astype(int))
    return (np.random.default_rng(0).normal(size=len(levels)) * levels).astype(np.float32)


def spans(samples):
    return [(round(start, 1), round(start + len(piece) / RATE, 1)) for start, piece in cut(samples)]


@given(st.lists(st.tuples(st.floats(0.05, 70), st.floats(0, 40)), min_size=1, max_size=6))
def test_every_sound_is_in_exactly_one_piece_and_none_is_too_long(stretches):
    parts = [(np.resize([0.5, -0.5], int(on * RATE)), np.zeros(int(off * RATE))) for on, off in stretches]
    samples = np.concatenate(list(itertools.chain(*parts))).astype(np.float32)
    rebuilt = np.zeros_like(samples)
    for start, piece in cut(samples):
        assert 0 < len(piece) <= LONGEST_SECONDS * RATE
        rebuilt[round(start * RATE) :][: len(piece)] += piece
    assert np.array_equal(rebuilt, samples)


@pytest.mark.parametrize("noise", [0.01, 0.18])
@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_long_pause_is_cut_and_a_short_one_is_not_however_long_the_recording(count, noise):
    found = spans(speech(*[1, 0.5, 1.5, 2] * count, noise=noise))
    expected = [(max(0, start - 0.25), start + 3.25) for start in range(0, 5 * count, 5)]
    np.testing.assert_allclose(found, expected, atol=0.11)


def test_what_is_too_long_is_cut_at_its_longest_pause():
    np.testing.assert_allclose(spans(speech(2, 0.4, 2, 0.8, 2, 0.4, 1)), [(0, 4.65), (4.95, 8.6)], atol=0.11)


def test_a_pause_of_minutes_gives_nothing_to_recognise():
    assert spans(speech(2, 100, 2)) == [(0, 2.2), (101.8, 104)]


def test_a_clip_keeps_its_own_ends():
    assert spans(speech(0, 0.8, 2, 0.9)) == [(0, 3.7)]


def test_digital_silence_stays_out_of_the_pieces():
    samples = np.tile(np.concatenate([np.resize([0.5, -0.5], RATE), np.zeros(RATE // 2)]), 20)[: -RATE // 2].astype(
        np.float32
    )
    assert [(piece.start, len(piece.samples)) for piece in cut(samples)] == [(1.5 * at, RATE) for at in range(20)]


def test_pauses_are_found_where_the_noise_comes_and_goes():
    samples = np.concatenate([speech(2, 1.5, noise=noise) for noise in (0.001, 0.03, 0.003, 0.02)])[: -RATE // 2]
    np.testing.assert_allclose(spans(samples)[:3], [(0, 2.25), (3.25, 5.75), (6.75, 9.25)], atol=0.11)


def test_a_speaker_who_is_30_decibels_quieter_is_not_taken_for_noise():
    syllables = 0.03 * speech(*[0.15, 0.05] * 10, noise=0.1)
    samples = np.concatenate([speech(2, 2, noise=0.0005), syllables, speech(0, 2, 1, noise=0.0005)])
    np.testing.assert_allclose(spans(samples)[1], (3.75, 6.25), atol=0.11)
