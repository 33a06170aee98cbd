import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.errors import Failure
from ps_trainer.schemes.asynchronous import Async
from ps_trainer.schemes.base import Hardware
from ps_trainer.schemes.feed import Feed, feed_failure
from ps_trainer.schemes.workforce import OneProcess
from ps_trainer.tasks.base import Mode, initial_weights
from ps_trainer.tasks.registry import create_task
from tests.corpora import BATCHES, tiny_settings


class Run:
    """The scheme in this process."""

    def __init__(self, speech, devices=1, precision="float32", kind="CPU", shards=0, optimiser=None, **changes):
        settings = tiny_settings(speech, **{"dropout_rate": 0, **changes})
        self.task = create_task(settings)
        self.corpus = self.task.corpus("train")
        self.plan = self.task.plan(self.corpus, 0)
        self.start = initial_weights(self.task.weight_specs, seed=0)
        self.feed = Feed(self.task, self.corpus, worker=0, ahead=2)
        workforce = OneProcess(Hardware(kind=kind, devices=devices, precision=precision))
        workforce.parameter_servers = shards
        self.scheme = Async(settings, self.task, workforce, BATCHES, Snapshot(self.start, optimiser or {}, Progress()))

    def train(self, first=0, epoch=0):
        steps = []
        assert self.scheme.train(epoch, first, lambda: False, steps.append) == BATCHES
        return steps

    def gradient(self, weights, clips):
        tensors = {name: tf.constant(value) for name, value in weights.items()}
        batch = tuple(map(tf.constant, self.task.collate(self.corpus, clips)))
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss = tf.reduce_mean(self.task.losses(tensors, batch, Mode()))
        return {name: value.numpy() for name, value in tape.gradient(loss, tensors).items()}

    def applied_gradient(self):
        """After one update, Adam's first moment is a tenth of it."""
        return {name: 10 * self.scheme.state()[1][f"first_moment/{name}"] for name in self.start}


def assert_close(found, expected, tolerance):
    found, expected = (np.concatenate([arrays[name].ravel() for name in expected]) for arrays in (found, expected))
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("shards", [0, 3])
def test_steps_are_adam_on_each_batchs_mean_loss(speech, shards):
    run = Run(speech, shards=shards, epsilon=1e-4)
    run.train(first=BATCHES - 3)
    weights, first, second = dict(run.start), dict.fromkeys(run.start, 0), dict.fromkeys(run.start, 0)
    for count, clips in enumerate(run.plan[-3:], 1):
        for name, gradient in run.gradient(weights, clips).items():
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            rate = 0.01 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
            weights[name] = weights[name] - rate * first[name] / (np.sqrt(second[name]) + 1e-4)
    assert_close(run.scheme.state()[0], weights, 1e-4)


@pytest.mark.parametrize("left", [1, 2])
def test_two_devices_take_one_step_on_the_joined_batch(speech, left):
    run = Run(speech, devices=2)
    short = next(clips for clips in run.plan if len(clips) == 2)
    run.plan[-1] = short  # so that a plain mean of the two gradients would be wrong
    run.task.plan = lambda *_: run.plan
    assert [step.batch for step in run.train(first=BATCHES - left)] == list(range(BATCHES - left, BATCHES))
    assert_close(run.applied_gradient(), run.gradient(run.start, np.concatenate(run.plan[-left:])), 1e-4)


def test_clipping_scales_the_whole_gradient(speech):
    run = Run(speech, clip_norm=0.5)
    run.train(first=BATCHES - 1)
    whole = run.gradient(run.start, run.plan[-1])
    norm = np.sqrt(sum(np.square(part).sum() for part in whole.values()))
    assert_close(run.applied_gradient(), {name: part * 0.5 / norm for name, part in whole.items()}, 1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.05), ("float16", 0.01)])
def test_16_bits_give_about_the_same_gradient(speech, precision, tolerance):
    run = Run(speech, precision=precision)
    run.train(first=BATCHES - 1)
    assert_close(run.applied_gradient(), run.gradient(run.start, run.plan[-1]), tolerance)


def test_an_overflow_is_never_applied_and_halves_the_loss_scale(speech):
    run = Run(speech, precision="float16")
    run = Run(speech, precision="float16", optimiser={**run.scheme.state()[1], "log2_loss_scale": np.float32(30)})
    assert [step.applied for step in run.train(first=BATCHES - 2)] == [False, False]
    weights, optimiser = run.scheme.state()
    np.testing.assert_equal(weights, run.start)
    assert (optimiser["updates"], optimiser["log2_loss_scale"]) == (0, 28)
    assert [*run.train(epoch=1), *run.train(epoch=2)][-1].applied


def test_work_that_runs_twice_is_applied_once(speech):
    run = Run(speech)
    late = run.train(first=BATCHES - 3)
    assert run.train()[-3:] == late
    assert (run.scheme.state()[1]["updates"], run.feed.batches_served) == (BATCHES, BATCHES)


@pytest.mark.parametrize("model", ["deepspeech", "bilstm"])
def test_new_lengths_and_sizes_are_not_traced_again(speech, monkeypatch, model):
    run = Run(speech, model=model, dropout_rate=0.1)
    run.task.evaluate(run.start, run.corpus, 46)
    monkeypatch.setattr(run.task.model, "logits", lambda *_: pytest.fail("traced again"))
    assert len({(len(clips), run.corpus.frames[clips].max()) for clips in run.plan}) > 5
    assert len(run.train()) == BATCHES
    assert run.task.evaluate(run.start, run.corpus, 5).scores["samples"] == 46


def test_the_gpu_step_uses_cudnn_in_float16_on_each_gpu(speech):
    closure = Run(speech, kind="GPU", devices=2, precision="float16", model="deepspeech").scheme._closure
    nodes = [node for function in closure.graph.as_graph_def().library.function for node in function.node_def]
    assert sorted((node.op, node.device, node.attr["T"].type) for node in nodes if "Cudnn" in node.op) == [
        (op, f"/device:GPU:{gpu}", tf.float16) for op in ("CudnnRNNBackpropV3", "CudnnRNNV3") for gpu in (0, 1)
    ]


def test_a_batch_that_cannot_be_read_is_explained(speech):
    def fail(*_):
        raise Failure("a.wav is gone")

    run = Run(speech)
    run.task.collate = fail
    with pytest.raises(tf.errors.OpError) as error:
        run.train()
    assert str(feed_failure(error.value)) == "Worker 0 cannot read a batch: a.wav is gone"
