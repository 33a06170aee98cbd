import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.plan import shelve, training_batches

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


@given(st.integers(1500, 4000), st.integers(1, 24), st.sampled_from([np.inf, 2000]), st.booleans())
def test_shelves_are_never_mixed_and_keep_all_else_that_a_plan_promises(clips, size, limit, is_grouped):
    frames = np.random.default_rng(clips).integers(30, 400, clips)
    groups = (1 + np.arange(clips) // 50) * is_grouped
    shelves = shelve(frames, groups, size, limit)
    first, second = (training_batches(frames, size, 1, epoch, limit, shelves) for epoch in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(clips)) and len(first) == len(second)
    assert all(len(set(shelves[batch])) == 1 and len(batch) * frames[batch].max() <= limit for batch in first)
    assert frames[first[0]].max() > 0.92 * frames.max()
    if is_grouped:
        assert len(set(zip(groups, shelves, strict=True))) == groups.max()
    else:
        assert len(first) == len(training_batches(frames, size, 1, 0, limit))


def test_shelves_add_next_to_no_padding_and_a_small_set_has_none():
    frames, groups = np.random.default_rng(0).lognormal(5, 0.4, 4000).astype(int), np.zeros(4000, np.int32)
    plans = (training_batches(frames, 16, 1, 0, shelves=each) for each in (None, shelve(frames, groups, 16, np.inf)))
    plain, shelved = (sum(len(batch) * frames[batch].max() for batch in each) for each in plans)
    assert shelved < 1.01 * plain
    assert shelve(frames[:1499], groups[:1499], 4, np.inf) is shelve(frames, groups, 100, np.inf) is None
