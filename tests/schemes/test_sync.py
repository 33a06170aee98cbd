import itertools
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.cluster.hardware import Hardware
from ps_trainer.config.settings import Settings
from ps_trainer.engine.backend import SingleProcessBackend
from ps_trainer.engine.buckets import Buckets
from ps_trainer.engine.parameters import Parameters
from ps_trainer.optim.schedule import Schedule
from ps_trainer.schemes.gradient_sums import GradientSums
from ps_trainer.tasks.layers import filled
from tests.corpora import BATCHES
from tests.schemes.running import Run, assert_close, one_at_a_time


@pytest.mark.parametrize("times", [1, 2], ids=["once", "every closure twice"])
def test_an_update_is_one_step_on_the_joined_batch(speech, times):
    run = Run(speech, scheme="sync", workers=3, devices=2, shards=2, clip_norm=0.5)
    one_at_a_time(run, times=times)
    assert len(run.train(first=BATCHES - 5)) == 5
    whole = run.gradient(run.start, np.concatenate(run.plan[-5:]))
    norm = np.sqrt(sum(np.square(part).sum() for part in whole.values()))
    assert run.optimiser()["updates"] == 1
    assert_close(run.applied_gradient(), {name: part * 0.5 / norm for name, part in whole.items()}, 1e-4)


def test_with_a_backup_the_epoch_is_whole_without_a_stalled_worker_whose_late_gradient_is_dropped(speech):
    run = Run(speech, scheme="sync", workers=3, backup_workers=1, lr_scaling="none")
    calls, release = itertools.count(), threading.Event()
    one_at_a_time(run, before=lambda: next(calls) == 0 and release.wait(120))
    steps = run.train()
    assert sorted(step.batch for step in steps) == list(range(BATCHES))
    release.set()
    steps += run.train(first=BATCHES - 2, epoch=1)
    pairs = [
        np.concatenate([run.plan[step.batch] for step in pair]) for pair in zip(steps[::2], steps[1::2], strict=True)
    ]
    assert_close(run.weights(), run.adam(run.start, pairs, beta2=0.999**2), 1e-3)


def test_a_worker_that_has_done_its_part_does_not_take_a_stalled_workers_too(speech):
    run = Run(speech, scheme="sync", workers=3, backup_workers=1)
    calls, release, both_have_begun = itertools.count(), threading.Event(), threading.Barrier(2, timeout=120)
    one_at_a_time(run, before=lambda: release.wait(120) if next(calls) == 0 else both_have_begun.wait())
    with mock.patch.object(run.backend, "submit", wraps=run.backend.submit) as submit:
        for first in (0, 3):
            gathered = run.scheme._gather(0, [first, first + 1, first + 2], first + 3, (0, 1, 2), quorum=2)
            run.scheme._end_update(0, gathered)
    release.set()
    assert submit.call_count == 3 + 2


@pytest.mark.parametrize(("rule", "full"), [("sqrt", 3), ("linear", 9), ("none", 1)])
def test_the_rate_rises_to_its_multiple_over_the_warm_up(rule, full):
    schedule = Schedule(Settings(lr_scaling=rule, warmup_epochs=2), 10)
    multiples = [schedule.joined_rate(epoch, 0, 9) / schedule.rate(epoch, 0) for epoch in (0, 1, 2, 7)]
    assert multiples == pytest.approx([1, (1 + full) / 2, full, full])


def test_the_ps_counts_a_gradient_once_and_drops_one_that_is_late_or_not_finite():
    backend = SingleProcessBackend(Hardware(kind="CPU", devices=1, precision="float32"))
    backend.workers = 3
    buckets = Buckets(Parameters({"bias": filled(4, 0)}, Settings()))
    sums = GradientSums(backend, buckets)

    @tf.function(autograph=False)
    def push(update, place, value, samples):
        sums.push(SimpleNamespace(parts=[tf.fill([4], value)], weight=samples), tf.cast(update, tf.int64), place)

    def mean(*gradients):
        for gradient in gradients:
            push(*map(tf.constant, gradient))
        return tf.function(lambda: (sums.close(), sums.take(buckets[0])[0]), autograph=False)()

    assert mean((0, 0, 1.0, 3.0), (0, 0, 50.0, 3.0), (0, 1, np.inf, 1.0), (0, 2, 5.0, 1.0)) == (4, 2)
    assert mean((0, 1, 100.0, 1.0), (1, 1, 7.0, 2.0)) == (14, 7)
