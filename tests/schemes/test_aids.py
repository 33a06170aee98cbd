import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.backend import SingleProcessBackend
from ps_trainer.engine.feed import Feed, Terms
from ps_trainer.engine.step import Stepper
from ps_trainer.schemes.asynchronous import Async
from tests.corpora import BATCHES, TRAIN_CLIPS
from tests.schemes.running import Reference, Run, assert_close, one_at_a_time


@pytest.mark.parametrize("scheme", ["async", "sync", "allreduce"])
def test_accumulated_batches_make_one_step_on_the_joined_batch(speech, scheme):
    run = Run(speech, scheme=scheme, devices=2, accumulation_steps=2, model="conv")
    assert len(run.train(first=BATCHES - 3)) == 3 and run.optimiser()["updates"] == 1
    assert_close(run.applied_gradient(), run.gradient(run.start, np.concatenate(run.plan[-3:])), 1e-4)


@pytest.mark.parametrize("scheme", ["async", "sync", "local", "allreduce"])
def test_weight_decay_shrinks_the_weights_apart_from_adam(speech, scheme):
    run = Run(speech, scheme=scheme, model="conv", weight_decay=5, local_bits=32)
    run.train(first=BATCHES - 1)
    stepped = run.adam(run.start, run.plan[-1:])
    assert_close(run.weights(), {name: stepped[name] - 0.05 * run.start[name] for name in stepped}, 1e-4)


def test_a_worker_plans_and_reads_without_the_clips_that_the_chief_leaves_out(speech):
    plain, left_out = Reference(speech), [0, 3, 4, 17]
    Feed(plain.task, plain.corpus, worker=0, ahead=2)
    plain.corpus = plain.corpus.without(left_out)
    plan, steps = plain.task.plan(plain.corpus, 0), []
    backend = SingleProcessBackend(Hardware(kind="CPU", devices=1, precision="float32"))
    stepper = Stepper(plain.settings, plain.task, backend, len(plan), {}, Terms(left_out))
    scheme = Async(stepper, Snapshot(plain.start, {}, Progress()))
    scheme.train(0, range(len(plan)), lambda: False, steps.append)
    assert sum(step.samples for step in steps) == TRAIN_CLIPS - len(left_out)
    assert_close(scheme.weights(), plain.adam(plain.start, plan), 1e-3)


def test_a_gradient_that_overflows_on_its_way_back_takes_its_finite_buckets_with_it(speech, monkeypatch):
    gradient = Stepper.gradient

    def overflowing(stepper, buckets, weights, epoch, numbers, *arguments, **options):
        found = gradient(stepper, buckets, weights, epoch, numbers, *arguments, **options)
        is_good = numbers[0] != BATCHES - 1
        parts = [found.parts[0] * tf.where(is_good, 1.0, np.inf), *found.parts[1:]]
        return found._replace(parts=parts, columns=found.columns | {"applied": is_good})

    monkeypatch.setattr(Stepper, "gradient", overflowing)
    run = Run(speech, scheme="sync", model="conv", workers=2, shards=2)
    one_at_a_time(run)
    assert [step.applied for step in run.train(first=BATCHES - 2)] == [False, False]
    np.testing.assert_equal(run.weights(), run.start)
    run.scheme.train(1, range(BATCHES), iter([False, True]).__next__, lambda _: None)
    assert_close(run.applied_gradient(), run.gradient(run.start, np.concatenate(run.plan[:2])), 1e-4)


@pytest.mark.parametrize("scheme", ["async", "sync", "local"])
def test_a_newcomers_rehearsal_changes_nothing(speech, scheme):
    rehearsed, plain = (Run(speech, scheme=scheme, shards=1, local_steps=1) for _ in range(2))
    rehearsed.scheme.rehearse(0)
    assert sorted(step.batch for step in rehearsed.train(first=BATCHES - 3)) == list(range(BATCHES - 3, BATCHES))
    plain.train(first=BATCHES - 3)
    assert_close(rehearsed.weights(), plain.weights(), 1e-5)


@pytest.mark.parametrize("scheme", ["async", "sync", "local", "allreduce"])
def test_a_batch_with_no_usable_clip_is_counted_and_trains_nothing(speech, scheme, monkeypatch):
    run = Run(speech, scheme=scheme, local_bits=32)
    monkeypatch.setattr(Corpus, "usable", lambda _, indices: np.setdiff1d(indices, run.plan[-1]))
    assert [(step.samples, step.applied) for step in run.train(first=BATCHES - 1)] == [(0, False)]
    np.testing.assert_equal(run.weights(), run.start)
