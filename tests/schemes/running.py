"""A scheme in this process, and the plain arithmetic to check it against."""

import threading

import numpy as np
import tensorflow as tf

from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.engine.backend import SingleProcessBackend
from ps_trainer.engine.feed import Feed
from ps_trainer.engine.step import Stepper
from ps_trainer.schemes.registry import SCHEMES
from ps_trainer.tasks.base import Mode, initial_weights
from ps_trainer.tasks.registry import create_task
from tests.corpora import BATCHES, tiny_settings

# Without dropout a reference needs no masks, and a larger epsilon keeps Adam from magnifying rounding.
PLAIN = {"dropout_rate": 0, "epsilon": 1e-4}


class Reference:
    def __init__(self, speech, groups=None, **changes):
        self.settings = tiny_settings(speech, **{**PLAIN, **changes})
        self.task = create_task(self.settings)
        for name, group in (groups or {}).items():
            self.task.weight_specs[name] = self.task.weight_specs[name]._replace(group=group)
        self.corpus = self.task.corpus("train")
        self.plan = self.task.plan(self.corpus, 0)
        self.start = initial_weights(self.task.weight_specs, self.settings.random_seed)

        @tf.function(reduce_retracing=True)
        def gradient(weights, batch):
            with tf.GradientTape() as tape:
                tape.watch(weights)
                loss = tf.reduce_mean(self.task.losses(weights, batch, Mode()))
            return tape.gradient(loss, weights)

        self._gradient = gradient

    def gradient(self, weights, clips):
        """By automatic differentiation, not by the hand-written LSTM gradient."""
        tensors = {name: tf.constant(value, tf.float32) for name, value in weights.items()}
        batch = tuple(map(tf.constant, self.task.collate(self.corpus, clips)))
        return {name: value.numpy() for name, value in self._gradient(tensors, batch).items()}

    def adam(self, weights, batches, state=None, beta1=0.9, beta2=0.999):
        """The weights after a step on each batch. `state` carries the moments from call to call."""
        weights, state = dict(weights), {} if state is None else state
        for clips in batches:
            count = state["count"] = state.get("count", 0) + 1
            rate = self.settings.learning_rate * (1 - beta2**count) ** 0.5 / (1 - beta1**count)
            for name, gradient in self.gradient(weights, clips).items():
                first, second = state.get(name, (0, 0))
                first, second = beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * gradient**2
                state[name] = first, second
                weights[name] = weights[name] - rate * first / (np.sqrt(second) + self.settings.epsilon)
        return weights


class Run(Reference):
    def __init__(
        self, speech, workers=1, devices=1, precision="float32", kind="CPU", shards=0, optimiser=None, **changes
    ):
        super().__init__(speech, **{"scheme": "async", **changes})
        # The short batch comes last, where a plain mean of gradients would be wrong.
        self.plan.sort(key=len, reverse=True)
        self.task.plan = lambda *_: self.plan
        self.feed = Feed(self.task, self.corpus, worker=0, ahead=2)
        self.backend = SingleProcessBackend(Hardware(kind=kind, devices=devices, precision=precision))
        self.backend.workers, self.backend.parameter_servers = workers, shards
        self.stepper = Stepper(self.settings, self.task, self.backend, BATCHES, optimiser or {}, weights=self.start)
        self.scheme = SCHEMES[self.settings.scheme](self.stepper, Snapshot(self.start, optimiser or {}, Progress()))

    def weights(self):
        return self.scheme.weights()

    def optimiser(self):
        return dict(self.scheme.optimiser_state()) | self.stepper.loss_scale.state()

    def train(self, first=0, epoch=0):
        steps = []
        assert self.scheme.train(epoch, range(first, BATCHES), lambda: False, steps.append) == BATCHES
        return steps

    def applied_gradient(self):
        """After one update, Adam's first moment is a tenth of it."""
        optimiser = self.optimiser()
        return {name: 10 * optimiser[f"first_moment/{name}"] for name in self.stepper.parameters.trained}


def one_at_a_time(run, before=lambda: None, times=1):
    """The workers here are threads that share one feed."""
    lock, call = threading.Lock(), run.backend.run

    def run_closure(*arguments):
        before()
        with lock:
            return [call(*arguments) for _ in range(times)][-1]

    run.backend.run = run_closure


def assert_close(found, expected, tolerance):
    found, expected = (np.concatenate([arrays[name].ravel() for name in expected]) for arrays in (found, expected))
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
