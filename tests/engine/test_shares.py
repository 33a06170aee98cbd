from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.plan import shelve, training_batches
from ps_trainer.engine.shares import Shares, deal, deal_a_step

FRAMES = np.random.default_rng(0).integers(30, 400, 40_000)


def shares(listed):
    shelves = shelve(FRAMES, np.zeros(len(FRAMES), np.int32), 4, np.inf)
    plan = lambda _, epoch: training_batches(FRAMES, 4, 1, epoch, shelves=shelves)  # noqa: E731
    return Shares(SimpleNamespace(shelves=lambda _: shelves, plan=plan), [None], listed), plan


def holders_of_clips(workers, epoch=0, listed=4):
    dealer, plan = shares(listed)
    holder, found = dealer.holder(0, workers), np.full(len(FRAMES), -1)
    for number, clips in enumerate(batches := plan(None, epoch)):
        found[clips] = holder(epoch * len(batches) + number)
    return found


def test_a_clip_stays_with_its_worker_from_epoch_to_epoch():
    first = holders_of_clips(range(4))
    np.testing.assert_equal(first, holders_of_clips(range(4), epoch=3))
    assert np.bincount(first) == pytest.approx([10_000] * 4, rel=0.01)


def test_only_the_share_of_a_worker_that_goes_or_comes_changes_hands():
    usual, fewer, more = (holders_of_clips(workers) for workers in ((0, 1, 2, 3), (0, 1, 3), (0, 1, 2, 3, 4)))
    assert set(usual[usual != fewer]) == {2} and set(fewer[usual == 2]) == {0, 1, 3}
    assert set(more[usual != more]) == {4} and np.mean(more == 4) == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("workers", [2, 3, 4, 5, 12])
def test_the_batches_of_one_update_are_mostly_each_for_another_worker(workers):
    holder, own = shares(workers)[0].holder(0, everyone := range(workers)), []
    for first in range(0, 3000, workers):
        hands = deal_a_step(range(first, first + workers), holder, everyone, 1)
        own += [holder(number) == worker for worker, (number,) in hands.items()]
    assert np.mean(own) > 0.98


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_a_deal_fills_each_quota_with_as_many_of_the_workers_own_as_there_are(quotas, chance):
    holders = [chance.randrange(7) for _ in range(sum(quotas))]
    hands = deal(range(len(holders)), holders.__getitem__, dict(enumerate(quotas)))
    assert sorted(number for hand in hands.values() for number in hand) == list(range(len(holders)))
    for worker, hand in hands.items():
        own = sum(holders[number] == worker for number in hand)
        assert (len(hand), own) == (quotas[worker], min(quotas[worker], Counter(holders)[worker]))
