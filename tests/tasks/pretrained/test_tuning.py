"""Which weights are trained, and what a step computes."""

import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.engine.parameters import Parameters
from ps_trainer.tasks.base import Mode, as_tensors
from tests.tasks.pretrained import models

FAMILIES = pytest.mark.parametrize("layout", ["base", "whisper"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {layout: models.save(tmp_path_factory.mktemp(layout), layout) for layout in ("base", "whisper")}


def step(folder, speech, dtype=tf.float32, **changes):
    """The task, its traced gradient, and that gradient's value."""
    task = models.task_of(folder, [*" abcdefghijklmnopqrstuvwxyz"], train_files=[speech / "train.csv"], **changes)
    batch = tuple(map(tf.constant, task.collate(task.corpus("train", quiet=True), np.arange(3), 0)))
    weights = {name: tf.cast(each, dtype) for name, each in as_tensors(task.pretrained_weights()).items()}

    def gradient(values, batch):
        trained = {name: values[name] for name in Parameters(task.weight_specs, task.settings).trained}
        with tf.GradientTape() as tape:
            tape.watch(trained)
            losses = task.losses(values, batch, Mode(dtype, seed=tf.constant([1, 2], tf.int64)))
        return losses, {name: tf.convert_to_tensor(each) for name, each in tape.gradient(losses, trained).items()}

    traced = tf.function(gradient, autograph=False).get_concrete_function(weights, batch)
    return task, traced, traced(weights, batch)


def count(traced, kind):
    return sum(operation.type == kind for operation in traced.graph.get_operations())


@FAMILIES
def test_lora_starts_as_the_model_itself_and_trains_only_its_adapters_and_a_head(folders, speech, layout):
    (*_, (plain, _)), (*_, (losses, gradients)) = (step(folders[layout], speech, tune=tune) for tune in ("all", "lora"))
    np.testing.assert_allclose(losses, plain, rtol=1e-5)
    assert len(losses) == 3 and all("lora_" in name or "lm_head" in name for name in gradients)
    assert all(gradient.numpy().any() for name, gradient in gradients.items() if "lora_up" in name)


@pytest.mark.parametrize(
    ("layout", "tune", "attentions"), [("base", "all", 2), ("base", "lora", 2), ("whisper", "all", 6)]
)
def test_frozen_layers_have_no_backward_pass(folders, speech, layout, tune, attentions):
    _, traced, (_, gradients) = step(folders[layout], speech, tune=tune, frozen_layers=1)
    assert not [name for name in gradients if name.startswith(("encoder/layers/0", "encoder/conv", "feature_"))]
    assert any(name.startswith("encoder/layers/1") for name in gradients)
    assert not count(traced, "Conv2DBackpropInput")
    # Attention has two batched products forwards and four backwards, and the base layout's first norm has two.
    assert count(traced, "BatchMatMulV2") == 2 * attentions + 4 * (attentions - 1) + 2 * (layout == "base")


@FAMILIES
def test_recomputing_gives_the_same_gradient_under_dropout(folders, speech, layout):
    kept, again = (step(folders[layout], speech, dropout_rate=0.2, recompute=each) for each in (False, True))
    assert count(again[1], "Softmax") == 2 * count(kept[1], "Softmax")
    for name, gradient in kept[2][1].items():
        np.testing.assert_allclose(again[2][1][name], gradient, rtol=1e-3, atol=1e-3, err_msg=name)


@FAMILIES
@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_a_step_in_16_bits_is_near_that_in_32(folders, speech, layout, dtype):
    full, half = (step(folders[layout], speech, each, tune="lora")[2][0] for each in (tf.float32, dtype))
    np.testing.assert_allclose(half, full, rtol=0.05)
