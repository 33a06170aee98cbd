import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.plan import training_batches

LENGTHS = np.random.default_rng(0).integers(30, 400, 1000)


def plan(seed=1, epoch=0):
    return [batch.tolist() for batch in training_batches(LENGTHS, 16, seed, epoch)]


@given(st.lists(st.integers(1, 3000), min_size=1), st.integers(1, 40), st.integers(0, 2**63 - 1), st.integers(0, 999))
def test_an_epoch_holds_each_clip_once_in_full_batches(lengths, size, seed, epoch):
    batches = training_batches(np.array(lengths), size, seed, epoch)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert sorted(map(len, batches))[1:] == [size] * (len(batches) - 1)
    assert max(lengths) <= 1.09 * max(lengths[index] for index in batches[0])


def test_the_plan_is_a_function_of_seed_and_epoch():
    assert plan() == plan()
    for other in (plan(seed=2), plan(epoch=1)):
        assert len({frozenset(batch) for batch in plan()} & {frozenset(batch) for batch in other}) < 5


def test_the_plan_is_the_one_that_stored_checkpoints_count_in():
    assert [batch.tolist() for batch in training_batches(np.array([50, 51, 52, 90, 91, 20, 21]), 2, 4568, 3)] == [
        [4, 3],
        [0, 6],
        [5],
        [2, 1],
    ]


def test_batches_need_little_padding_and_come_in_no_order():
    longest = [LENGTHS[batch].max() for batch in plan()]
    assert sum(length * len(batch) for length, batch in zip(longest, plan(), strict=True)) < 1.07 * LENGTHS.sum()
    assert abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.4


@given(st.lists(st.integers(1, 3000), min_size=1), st.integers(1, 40), st.integers(1, 9000))
def test_a_limit_in_frames_holds_and_leaves_every_epoch_as_many_batches(lengths, size, limit):
    frames = np.array(lengths)
    plans = [training_batches(frames, size, 1, epoch, limit) for epoch in range(3)]
    assert len(set(map(len, plans))) == 1
    for batches in plans:
        assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
        assert all(
            len(batch) == 1 or (len(batch) <= size and len(batch) * frames[batch].max() <= limit) for batch in batches
        )
