import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.engine.parameters import Parameters
from ps_trainer.optim.muon import orthogonalised
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.base import ParameterGroup
from tests.corpora import BATCHES
from tests.schemes.running import Run, assert_close

GLU = {"model": "glu", "n_layers": 2, "optimizer": "muon"}


@pytest.mark.parametrize("shape", [(3, 20, 50), (2, 50, 20), (1, 2, 2)])
@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_singular_values_come_near_one_and_the_vectors_stay(shape, scale):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrices = left * np.geomspace(1, 0.02, min(shape[1:])) @ right * scale
    inner = left.mT @ orthogonalised(tf.constant(matrices, tf.float32)).numpy() @ right.mT
    values = np.diagonal(inner, axis1=1, axis2=2)
    assert values.min() > 0.7 and values.max() < 1.3
    np.testing.assert_allclose(inner, values[:, None] * np.eye(values.shape[1]), atol=2e-3)


def test_a_matrix_with_no_gradient_does_not_move():
    assert not orthogonalised(tf.zeros([1, 3, 4])).numpy().any()


def test_muon_takes_the_hidden_matrices_and_leaves_a_group_its_rate():
    settings = Settings(model="glu", n_layers=1, optimizer="muon")
    specs = MODELS["glu"](settings, 5).weight_specs
    specs["input/weights"] = specs["input/weights"]._replace(group=ParameterGroup("slow", rate_factor=0.1))
    trained = Parameters(specs, settings).trained
    groups = {name: (spec.group.name, spec.group.rate_factor) for name, spec in trained.items() if spec.group.optimiser}
    matrices = ["patches/weights", "block_1/gate/weights", "block_1/value", "block_1/out"]
    assert groups == dict.fromkeys(matrices, ("muon", 1)) | {"input/weights": ("slow/muon", 0.1)}


@pytest.mark.parametrize("scheme", ["async", "sync", "local", "allreduce"])
def test_two_steps_follow_muons_formula_for_matrices_and_adams_for_the_rest(speech, scheme):
    run = Run(speech, scheme=scheme, local_bits=32, shards=2, **GLU)
    run.train(first=BATCHES - 2)
    weights, moments, velocities = run.start, {}, {}
    for batch in run.plan[-2:]:
        gradient, moved = run.gradient(weights, batch), run.adam(weights, [batch], moments)
        for name, spec in run.stepper.parameters.trained.items():
            if spec.group.name == "muon":
                velocities[name] = 0.9 * velocities.get(name, 0) + gradient[name]
                step = orthogonalised(tf.constant(gradient[name] + 0.9 * velocities[name])[None])[0].numpy()
                moved[name] = weights[name] - run.settings.learning_rate * 0.2 * max(spec.shape) ** 0.5 * step
        weights = moved
    assert len(velocities) == 8
    assert_close(*({name: end[name] - run.start[name] for name in end} for end in (run.weights(), weights)), 5e-3)


def test_muon_resumes_with_its_momentum_and_adamw_takes_over_afresh(speech):
    first = Run(speech, **GLU)
    first.train(first=BATCHES - 1)
    state = first.optimiser()
    assert state["momentum/block_2/out"].any() and "second_moment/block_2/out" not in state
    np.testing.assert_equal(Run(speech, optimiser=state, **GLU).optimiser(), state)
    assert not Run(speech, optimiser=state, **GLU | {"optimizer": "adamw"}).optimiser()["updates"]
