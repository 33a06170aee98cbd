import numpy as np
import pytest

from tests.corpora import BATCHES
from tests.schemes.running import Run, assert_close


@pytest.mark.parametrize("scheme", ["async", "sync", "allreduce"])
def test_accumulated_batches_make_one_step_on_the_joined_batch(speech, scheme):
    run = Run(speech, scheme=scheme, devices=2, accumulation_steps=2, model="conv")
    assert len(run.train(first=BATCHES - 3)) == 3 and run.scheme.state()[1]["updates"] == 1
    assert_close(run.applied_gradient(), run.gradient(run.start, np.concatenate(run.plan[-3:])), 1e-4)


@pytest.mark.parametrize("scheme", ["async", "sync", "local", "allreduce"])
def test_weight_decay_shrinks_the_weights_apart_from_adam(speech, scheme):
    run = Run(speech, scheme=scheme, model="conv", weight_decay=5, local_bits=32)
    run.train(first=BATCHES - 1)
    stepped = run.adam(run.start, run.plan[-1:])
    assert_close(run.scheme.state()[0], {name: stepped[name] - 0.05 * run.start[name] for name in stepped}, 1e-4)
