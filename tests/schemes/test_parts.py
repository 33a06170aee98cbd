import itertools
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.engine.backend import SingleProcessBackend, then
from ps_trainer.engine.feed import Feed
from ps_trainer.engine.shares import Shares
from ps_trainer.optim.schedule import Schedule
from ps_trainer.schemes.assignments import Assignments
from ps_trainer.schemes.batch_queue import BatchQueue
from ps_trainer.schemes.pace import Paces, Slow
from ps_trainer.telemetry.steps import StepReport


def steps_of(batches, worker=0, seconds=1.0):
    return [StepReport(batch, worker, 1, 0.0, True, seconds, 0) for batch in batches]


def hand_out(workers, devices, queue, run, report):
    backend = SingleProcessBackend(None)
    backend.workers, backend.run = workers, lambda _, batches, _later: run(batches)

    def start(take):
        return then(backend.submit(None, take), lambda outcome: outcome[1:])

    Assignments(backend.present, devices).hand_out(queue, partial(Shares().holder, 0), start, report)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 60), st.integers(0, 60), st.integers(0, 40))
def test_what_is_handed_out_before_a_pause_is_an_unbroken_run_of_batches(workers, devices, first, count, pause_after):
    done, asked = [], itertools.count()
    queue = BatchQueue(range(first, first + count), lambda: next(asked) >= pause_after)
    hand_out(workers, devices, queue, steps_of, done.append)
    assert sorted(step.batch for step in done) == list(range(first, queue.position))
    assert not queue or (next(asked) > pause_after and len(done) % devices == 0)


def test_a_stalled_worker_does_not_hold_back_the_others():
    done, rest_done = [], threading.Event()

    def run(batches):
        if 0 in batches:
            assert rest_done.wait(60)
        elif 49 in batches:
            rest_done.set()
        return steps_of(batches)

    hand_out(2, 1, BatchQueue(range(50), lambda: False), run, done.append)
    assert sorted(step.batch for step in done) == list(range(50))


def test_a_slow_worker_trains_a_part_of_each_assignment_and_none_of_the_last_batches():
    def taken(left):
        assignments = Assignments(lambda: (0, 1), 1)
        assignments._steps[1], assignments._slow = 10, {1: Slow(5, 4)}
        return assignments._take(BatchQueue(range(left), lambda: False), partial(Shares().holder, 0), 1)[0]

    assert [taken(left) for left in (90, 5, 4)] == [[1, 3, 5, 7, 9, 11], [1], []]


def test_a_worker_is_slow_only_after_several_steps_and_is_tried_again_after_a_while(monkeypatch):
    paces = Paces()
    paces.note([*steps_of(range(5), 0), *steps_of(range(5), 1, 2.0), *steps_of(range(4), 3, 5.0)])
    assert not paces.slow(range(4))
    paces.note(steps_of([4], 3, 5.0))
    assert paces.slow(range(4)) == {3: (5, 6)}
    assert not paces.slow([3])
    later = time.monotonic() + 251
    monkeypatch.setattr(time, "monotonic", lambda: later)
    paces.note(steps_of([5], 0))
    assert not paces.slow(range(4))


def test_the_feed_reads_ahead_and_reads_nothing_twice():
    class Task:
        read, all_read = [], threading.Event()

        def plan(self, corpus, epoch):
            return [[3 * epoch + number] for number in range(3)]

        def collate(self, corpus, clips, epoch):
            self.read += clips
            if clips == [2]:
                self.all_read.set()
            return clips[0]

    feed = Feed(Task(), SimpleNamespace(usable=list), worker=0, ahead=2)
    assert feed.fetch(0, [0, 1, 2]) == (True, 0)
    assert Task.all_read.wait(60)
    assert [feed.fetch(*request)[1] for request in [(0, [1, 2]), (0, [2]), (1, [0]), (0, [4])]] == [1, 2, 3, 4]
    assert Task.read[:5] == [0, 1, 2, 3, 4]


def test_the_rate_warms_up_and_falls_along_a_cosine():
    warm = Settings(learning_rate=1, warmup_epochs=2)
    assert [Schedule(warm, 10).rate(*place) for place in [(0, 0), (0, 9), (5, 0)]] == [0.05, 0.5, 1]
    cosine = Settings(learning_rate=1, lr_schedule="cosine", epochs=4)
    rates = [Schedule(cosine, 10).rate(*place) for place in [(0, 0), (2, 0), (3, 9)]]
    assert rates == pytest.approx([1, 0.5, 0], abs=0.002)


def test_a_trapezoid_holds_the_rate_and_then_lowers_it_in_a_line():
    schedule = Schedule(Settings(learning_rate=1, lr_schedule="trapezoid", epochs=10), 10)
    assert [schedule.rate(0, batch) for batch in (0, 30, 65, 93)] == pytest.approx([1, 1, 0.5, 0.1])


@pytest.mark.parametrize(
    ("spent", "epochs", "rate"), [(5, {}, 0.5), (20, {}, 1), (65, {}, 0.5), (101, {}, 0), (20, {"epochs": 1}, 1 / 7)]
)
def test_under_a_time_limit_the_clock_drives_the_schedule_unless_the_epochs_are_ahead(spent, epochs, rate):
    settings = Settings(learning_rate=1, lr_schedule="trapezoid", warmup_epochs=50, time_limit="1h", **epochs)
    schedule = Schedule(settings, 10)
    schedule.clock = lambda: (spent, 100 - spent)
    assert schedule.rate(0, 9) == pytest.approx(rate)
