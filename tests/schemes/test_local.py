import itertools
import threading

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.engine.backend import SingleProcessBackend
from ps_trainer.engine.buckets import Buckets
from ps_trainer.engine.parameters import Parameters
from ps_trainer.optim.schedule import Schedule
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.local import rounds
from ps_trainer.schemes.local.outer import OuterStore
from ps_trainer.schemes.local.rounds import longest_round, round_batches
from ps_trainer.schemes.local.scheme import Local
from ps_trainer.schemes.local.tuning import RoundTuning, round_growth
from ps_trainer.schemes.local.turns import ENDED, TRAINING, Posted, Turn, Turns
from ps_trainer.tasks.layers import filled
from ps_trainer.telemetry.steps import StepReport
from tests.corpora import BATCHES
from tests.schemes.running import Run, assert_close


def on_the_ps(run):
    buckets = run.scheme.rule.buckets
    return dict(buckets.unpack(zip(buckets, (part.numpy() for part in run.scheme._store.weights), strict=True)))


@pytest.mark.parametrize("is_large", [False, True])
def test_uncompressed_rounds_are_nesterovs_step_on_the_difference(speech, monkeypatch, is_large):
    monkeypatch.setattr("ps_trainer.engine.parameters.LARGE_MODEL", 0 if is_large else 10**9)
    run = Run(speech, scheme="local", local_bits=32, local_steps=3, outer_momentum=0.5, shards=2)
    run.train(first=BATCHES - 6, epoch=50)
    weights, velocity, state = run.start, dict.fromkeys(run.start, 0), {}
    for batches in (run.plan[-6:-3], run.plan[-3:]):
        trained = run.adam(weights, batches, state, beta1=0.4)
        velocity = {name: 0.5 * velocity[name] + trained[name] - weights[name] for name in weights}
        weights = {name: trained[name] + 0.5 * velocity[name] for name in weights}
    assert_close(on_the_ps(run), weights, 1e-4)
    model = {name: weights[name] - 0.5 * velocity[name] for name in weights}
    assert_close(run.weights(), model, 1e-3 if is_large else 1e-4)


def test_the_chiefs_copy_equals_the_ps_under_compression(speech):
    run = Run(speech, scheme="local", shards=3, devices=2)
    run.train()
    np.testing.assert_equal(run.weights(), on_the_ps(run))
    assert not np.array_equal(run.weights()["output/bias"], run.start["output/bias"])


def test_batches_of_a_closure_that_ran_twice_are_trained_in_a_later_round(speech):
    run = Run(speech, scheme="local", local_steps=4)
    calls, call = itertools.count(), run.backend.run
    run.backend.run = lambda *arguments: [call(*arguments) for _ in range(1 + (next(calls) == 1))][-1]
    assert sorted(step.batch for step in run.train(epoch=50)) == list(range(BATCHES))
    assert run.feed.batches_served == BATCHES + 4


def test_an_epoch_is_reported_whole_before_the_next_though_a_round_leaves_some_of_it(speech):
    run, steps = Run(speech, scheme="local", local_steps=4), []
    run.scheme._newcomers.add(0)  # whose first turn goes into the next round
    run.scheme.train(50, range(BATCHES - 2, BATCHES + 2), lambda: False, steps.append)
    assert [step.batch - BATCHES for step in steps] == [-2, -1, 0, 1]


def test_steps_beside_a_pull_start_from_the_workers_own_copy_and_those_beside_a_push_travel_later(speech, monkeypatch):
    monkeypatch.setattr(rounds, "_STEPS_FOR_ONE_OVERLAPPED", 3)
    run = Run(speech, scheme="local", local_bits=32, local_steps=3, outer_momentum=0.5, shards=1)
    run.train(first=BATCHES - 6, epoch=50)
    batches, state = run.plan[-6:], {}

    def train(weights, some):
        return run.adam(weights, some, state, beta1=0.4)

    # Only a worker that took part in the round before has a copy to train on while it pulls.
    pushed = train(run.start, batches[:2])
    first = {name: pushed[name] - run.start[name] for name in pushed}
    shared = {name: run.start[name] + 1.5 * first[name] for name in pushed}
    own = train(pushed, batches[2:4])
    last = train({name: shared[name] + own[name] - pushed[name] for name in own}, batches[4:])
    expected = {name: shared[name] + 1.5 * (last[name] - shared[name]) + 0.25 * first[name] for name in last}
    assert_close(on_the_ps(run), expected, 1e-4)


def test_a_pause_waits_for_the_steps_that_were_taken_beside_a_push(speech, monkeypatch):
    monkeypatch.setattr(rounds, "_STEPS_FOR_ONE_OVERLAPPED", 3)
    run, steps = Run(speech, scheme="local", local_bits=32, local_steps=6, shards=1), []
    assert run.scheme.train(50, range(BATCHES), lambda: bool(steps), steps.append) == 7
    assert_close(run.weights(), run.adam(run.start, run.plan[:7]), 1e-3)


def test_a_worker_trains_while_its_pull_and_its_push_are_held_up(speech, monkeypatch):
    """Each transfer waits for a batch that would be fetched only after it, if the two ran in turn."""
    monkeypatch.setattr(rounds, "_STEPS_FOR_ONE_OVERLAPPED", 2)
    fetched, awaited, seen = [threading.Event() for _ in range(BATCHES)], [3, 5, 7, 9], []

    def wait(value):
        if awaited:
            seen.append(fetched[awaited.pop(0)].wait(30))
        return value

    def held_up(value):
        return tf.ensure_shape(tf.numpy_function(wait, [value], value.dtype, stateful=False), value.shape)

    push, last_change = OuterStore.push, OuterStore.last_change
    monkeypatch.setattr(OuterStore, "push", lambda store, *values: push(store, *values[:-1], held_up(values[-1])))
    monkeypatch.setattr(OuterStore, "last_change", lambda *arguments: held_up(last_change(*arguments)))
    monkeypatch.setattr(Local, "_apply_differences", lambda _: None)
    run = Run(speech, scheme="local", local_steps=4, shards=1)
    fetch = run.feed.fetch
    run.feed.fetch = lambda epoch, upcoming: fetched[upcoming[0]].set() or fetch(epoch, upcoming)
    run.train(epoch=50)
    assert seen == [True] * 4


def test_a_worker_that_missed_a_round_drops_what_it_had_not_pushed(speech, monkeypatch):
    monkeypatch.setattr(rounds, "_STEPS_FOR_ONE_OVERLAPPED", 3)
    run = Run(speech, scheme="local", local_bits=32, local_steps=3, shards=1)

    def miss_a_round(_step):
        run.scheme._round += 1
        for stored in run.scheme._store._stored:
            stored.rounds.assign_add(1)

    run.scheme.train(50, range(BATCHES - 6, BATCHES), lambda: False, miss_a_round)
    batches, state = run.plan[-6:], {}
    pushed = run.adam(run.start, batches[:2], state)
    run.adam(pushed, batches[2:3], state)
    assert_close(run.weights(), run.adam(pushed, batches[3:], state), 1e-4)


def test_the_ps_drops_a_push_for_an_earlier_round_and_counts_a_missing_one_as_nothing():
    backend = SingleProcessBackend(Hardware(kind="CPU", devices=1, precision="float32"))
    backend.workers = 2
    buckets = Buckets(Parameters({"bias": filled(3, 0)}, Settings()))
    store = OuterStore(backend, buckets, bits=32)

    def push(round_number, slot, value):
        store.push(buckets[0], tf.constant(round_number, tf.int64), tf.constant(slot), tf.fill([3], value))

    push(0, 0, 1.0), push(0, 1, 2.0)
    store.apply(momentum=0.0)
    push(1, 0, 4.0), push(0, 0, 100.0)
    store.apply(momentum=0.0)
    assert store.weights[0].numpy().tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("workers", "momentum", "beta1", "rate"), [(1, 0, 0.9, 1), (4, 0.7, 0.4, 1), (9, 0.7, 0.4, 1.5), (100, 0.7, 0.4, 2)]
)
def test_the_optimisers_are_tuned_to_the_number_of_workers(workers, momentum, beta1, rate):
    tuning = RoundTuning(Settings(learning_rate=1), workers)
    assert (tuning.momentum, tuning.inner_momentum(0.9)) == (momentum, beta1)
    assert tuning.rate_share * tuning.rate_growth == rate


@pytest.mark.parametrize(
    ("workers", "expected"),
    [(1, (0, 0.85, 1)), (2, (0.5, 0.79, 1.54)), (12, (0.63, 0.6, 3.04)), (99, (0.65, 0.6, 3.04))],
)
def test_muon_takes_a_higher_rate_and_less_outer_momentum(workers, expected):
    tuning = RoundTuning(Settings(optimizer="muon"), workers)
    found = tuning.momentum, tuning.inner_momentum(0.85), tuning.rate_share * tuning.rate_growth
    assert found == pytest.approx(expected, abs=0.01)
    assert tuning.decay_share * tuning.rate_growth == pytest.approx(1)  # a step shrinks the weights as in one process


@pytest.mark.parametrize(("workers", "epochs", "expected"), [(2, 74, 1), (12, 74, 2.05), (12, 5, 1.5)])
def test_many_workers_warm_up_over_enough_steps_of_their_own(workers, epochs, expected):
    """Twelve workers that reached their rate within one epoch of 536 batches had learnt nothing by the tenth."""
    settings = Settings(optimizer="muon", learning_rate=1, warmup_epochs=1, epochs=epochs)
    tuning, schedule = RoundTuning(settings, workers), Schedule(settings, 536)
    rates = [schedule.rate(0, at, tuning.rate_growth, tuning.least_warmup_steps * workers) for at in range(5 * 536)]
    assert rates == sorted(rates) and rates.index(tuning.rate_growth) / 536 == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("most", "overlapped"), [(None, 3), (1, 1)])
def test_the_overlap_can_be_limited(speech, most, overlapped):
    run = Run(speech, scheme="local", local_steps=24, local_overlap_steps=most, shards=1)
    shape = run.scheme._next_round(50, BatchQueue(range(48), lambda: False), is_pausing=False)
    assert (shape.pulling, shape.pushing) == (overlapped, overlapped)


def test_a_round_is_no_longer_than_the_time_that_is_left(speech):
    run = Run(speech, scheme="local", local_steps=8)
    run.scheme._batch_seconds, run.stepper.schedule.clock = 10.0, lambda: (100.0, 35.0)
    assert run.scheme._next_round(50, BatchQueue(range(BATCHES), lambda: False), is_pausing=False).batches == [0, 1, 2]


def test_rounds_start_short_and_grow_to_the_limit_more_slowly_with_more_workers():
    assert [longest_round(done, round_growth(Settings(), 2), 50) for done in (0, 8, 208, 10**6)] == [1, 1, 26, 50]
    kinds = Settings(), Settings(optimizer="muon"), Settings(pretrained="model")
    assert [longest_round(48, round_growth(settings, 12), 50) for settings in kinds] == [1, 6, 48]


def test_copies_of_a_pretrained_model_are_plainly_averaged():
    tuning = RoundTuning(Settings(pretrained="model"), 4)
    assert (tuning.momentum, tuning.inner_momentum(0.9), tuning.rate_share * tuning.rate_growth) == (0, 0.9, 2)


def test_the_rate_follows_the_clock_within_a_round():
    """A round of a large model can take a tenth of the run, whose last steps would otherwise keep its first rate."""
    schedule = Schedule(Settings(learning_rate=1, lr_schedule="trapezoid", time_limit=100), 1000)
    schedule.clock = lambda: (86.0, 14.0)
    assert [schedule.rate(0, 0, ahead=seconds) for seconds in (0, 7, 14, 20)] == pytest.approx([0.2, 0.1, 0, 0])


@given(st.integers(1, 12), st.integers(0, 5), st.integers(1, 600))
def test_turns_cover_a_round_within_its_phases_and_shrink_to_one_step(workers, overlapped, middle):
    ends = [workers * overlapped, workers * overlapped + middle, 2 * workers * overlapped + middle]
    starts = rounds.turn_starts(ends, workers)
    lengths = np.diff(starts)
    assert {0, *ends} <= set(starts) and starts[-1] == ends[-1] and lengths.min() >= 1
    assert len(starts) > min(workers, ends[-1]) and set(lengths[-workers:]) == {1}
    assert len(lengths) <= workers * (12 + 2 * overlapped)


@given(st.integers(1, 500), st.integers(1, 24), st.integers(1, 60))
def test_rounds_divide_an_epoch_evenly_and_leave_no_worker_without_a_batch(batches, abreast, longest):
    sizes = []
    while left := batches - sum(sizes):
        sizes.append(round_batches(left, abreast, longest))
    steps = [size // abreast for size in sizes]
    assert min(sizes) >= min(batches, abreast)
    assert max(steps) <= longest and max(steps) - min(steps) <= 1


@given(st.integers(0, 50), st.integers(1, 9), st.integers(0, 20), st.randoms(use_true_random=False))
def test_whatever_is_left_untrained_all_before_the_position_ends_up_trained(count, size, pause_after, chance):
    asked, trained = itertools.count(), []
    queue = BatchQueue(range(5, 5 + count), lambda: next(asked) >= pause_after)
    while taken := queue.take(size):
        failed = chance.sample(taken, chance.randrange(len(taken)))
        queue.settle(
            taken, [StepReport(batch, 0, 1, 0.0, True, 0.0, 0) for batch in set(taken) - set(failed)], trained.append
        )
    assert sorted(step.batch for step in trained) == list(range(5, queue.position))


def test_a_run_that_is_stopped_five_times_ends_where_one_left_alone_does(speech):
    run = Run(speech, scheme="local", model="conv", local_bits=32, local_steps=2, outer_momentum=0.7, beta1=0, shards=2)
    run.train(epoch=50)
    stepper, alone = run.stepper, run.weights()
    state, position = (run.start, {}), 0
    for _ in range(6):
        scheme, steps = Local(stepper, Snapshot(*state, Progress(steps=position))), []
        position = scheme.train(50, range(position, BATCHES), steps.__len__, steps.append)
        state = scheme.weights(), dict(scheme.optimiser_state())
    assert position == state[1]["updates"] == BATCHES
    assert_close(*({name: end[name] - run.start[name] for name in end} for end in (state[0], alone)), 0.05)


def test_the_moments_take_a_small_share_of_the_traffic_and_are_fresh_at_a_stop(speech):
    run = Run(speech, scheme="local", model="conv", shards=1, epochs=54)
    updates = []
    for epoch in range(50, 54):
        run.train(epoch=epoch)
        before = run.scheme.moved_bytes
        updates.append((run.optimiser()["updates"] / BATCHES, run.scheme.moved_bytes > before))
    assert updates == [(1, True), (1, False), (1, False), (4, True)]


def test_a_worker_claims_its_own_turns_until_it_is_a_wave_ahead_and_none_is_given_twice():
    turns = Turns(SingleProcessBackend(Hardware(kind="CPU", devices=1, precision="float32")))
    batches = np.stack([np.arange(10, 20), np.arange(10) / 8], 1)
    turns.post(7, posted := Posted.of([0, 2, 4, 6, 8, 9, 10], [0, 10, 10], batches, 2))

    def claim(slot, round_number=7, most_claims=99):
        turn = Turn.unpacked(turns.claim(tf.constant([round_number, slot, most_claims], tf.int64), 1))
        return None if turn.phase == ENDED else [each.numpy().tolist() for each in turn[1:]]

    assert posted.first_turn(1, 1).tolist() == [TRAINING, 2, 12, 13, 2 / 8, 3 / 8, 16]
    assert claim(0, round_number=6) is claim(0, most_claims=1) is None
    assert claim(1) == [[16, 17], [6 / 8, 7 / 8], [19]]
    assert [claim(slot)[0] for slot in (1, 0, 0)] == [[14, 15], [18], [19]]
    assert claim(1) is None
