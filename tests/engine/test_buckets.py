import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.engine.buckets import Buckets
from ps_trainer.engine.parameters import Parameters
from ps_trainer.errors import BadInput
from ps_trainer.tasks.base import ParameterGroup, WeightSpec, initial_weights
from ps_trainer.tasks.layers import dense_specs, glorot_uniform
from tests.engine.optimisers import Orthogonal

GROUPS = [ParameterGroup(), ParameterGroup("slow", rate_factor=0.1), ParameterGroup("whole", optimiser=Orthogonal)]


def buckets_of(shapes, groups=None, **options):
    specs = {
        f"t{index}": WeightSpec(shape, glorot_uniform, groups[index] if groups else GROUPS[0])
        for index, shape in enumerate(shapes)
    }
    return Buckets(Parameters(specs, Settings()), **options)


@given(
    st.lists(st.tuples(st.tuples(st.integers(1, 60), st.integers(1, 60)), st.sampled_from(GROUPS)), min_size=1),
    st.integers(1, 4),
)
def test_tensors_come_out_of_their_buckets_as_they_went_in(tensors, shards):
    buckets = buckets_of(*zip(*tensors, strict=True), shards=shards)
    specs = buckets.parameters.trained
    arrays = initial_weights(specs, 0)
    values = [bucket.pack(arrays) for bucket in buckets]
    np.testing.assert_equal(dict(buckets.unpack(zip(buckets, values, strict=True))), arrays)
    in_graph = buckets.tensors(list(map(tf.constant, values)))
    np.testing.assert_equal({name: tensor.numpy() for name, tensor in in_graph.items()}, arrays)
    for bucket in buckets:
        assert {specs[piece.name].group for piece in bucket.pieces} == {bucket.group}
        if bucket.group.name == "whole":
            assert [bucket.shape[1:]] * bucket.shape[0] == [specs[piece.name].shape for piece in bucket.pieces]
    assert {bucket.shard for bucket in buckets} == set(range(buckets.shards))


@pytest.mark.parametrize(("shards", "workers"), [(1, 1), (1, 12), (3, 2), (5, 192)])
@pytest.mark.parametrize("width", [2048, 16000])
def test_buckets_are_bounded_and_balanced_whatever_the_model(width, shards, workers):
    shapes = [(494, width), (width,), (width, width), (width,), (2 * width, 4 * width), (4 * width,), (width, 29)]
    buckets = buckets_of(shapes, shards=shards, senders=workers)
    largest = 4 * max(math.prod(bucket.shape) for bucket in buckets)
    assert largest <= 2**26 and workers * largest <= max(2**27, workers * 2**20)
    loads = [sum(sum(bucket.sizes) for bucket in buckets if bucket.shard == shard) for shard in range(shards)]
    assert max(loads) < 1.2 * min(loads)


def test_a_tensor_that_fits_in_a_bucket_is_never_cut():
    buckets = buckets_of([(768, 3072), (3072,), (768, 768), (768,)] * 12, shards=2, senders=4)
    assert sum(len(bucket.pieces) for bucket in buckets) == 48


SPECS = {**dense_specs("layer_1", 2, 3), **dense_specs("layer_10", 3, 3), **dense_specs("output", 3, 1)}


@pytest.mark.parametrize(
    ("patterns", "trained"),
    [
        ("layer_1", ["layer_10/weights", "layer_10/bias", "output/weights", "output/bias"]),
        ("layer_*, */bias", ["output/weights"]),
    ],
)
def test_freeze_names_layers_or_tensors(patterns, trained):
    assert list(Parameters(SPECS, Settings(freeze=patterns)).trained) == trained


@pytest.mark.parametrize(
    ("patterns", "message"), [("layer1", "Its layers are: layer_1, layer_10, output"), ("*", "nothing to train")]
)
def test_freezing_nothing_or_everything_is_refused(patterns, message):
    with pytest.raises(BadInput, match=message):
        Parameters(SPECS, Settings(freeze=patterns))
