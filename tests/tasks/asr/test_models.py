import csv

import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.tasks.asr.ctc import greedy_texts
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.base import Mode, initial_weights
from ps_trainer.training.stored_run import open_run


@pytest.mark.parametrize(
    "settings",
    [
        Settings(n_hidden=8),
        Settings(n_hidden=8, layer_norm=True),
        Settings(model="bilstm", n_hidden=8),
        Settings(model="conv", n_hidden=8, n_layers=2, frame_stride=4),
        *(Settings(model="glu", n_hidden=8, n_layers=2, frame_stride=stride) for stride in (1, 2, 4)),
    ],
    ids=["deepspeech", "deepspeech with layer_norm", "bilstm", "conv", "glu 1", "glu 2", "glu 4"],
)
@pytest.mark.parametrize("padding", [0.0, 99.0, np.nan])
def test_padding_never_changes_an_utterances_output(settings, padding):
    model = MODELS[settings.model](settings, 5)
    weights = initial_weights(model.weight_specs, seed=0)
    lengths = [30, 13, 1]
    features = np.random.default_rng(0).normal(size=(34, 3, model.frontend.width)).astype(np.float32)
    for place, length in enumerate(lengths):
        features[length:, place] = padding
    together = model.logits(weights, tf.constant(features), tf.constant(lengths), Mode())
    for place, length in enumerate(lengths):
        alone = model.logits(weights, tf.constant(features[:length, place, None]), tf.constant([length]), Mode())
        assert len(alone) == -(-length // settings.frame_stride)
        np.testing.assert_allclose(together[: len(alone), place], alone[:, 0], atol=1e-4, equal_nan=False)


@pytest.mark.parametrize(("stride", "classes"), [(1, 29), (2, 29), (4, 3000)])
def test_a_new_glu_takes_most_frames_for_blanks_and_its_blocks_change_little(stride, classes):
    model = MODELS["glu"](Settings(model="glu", n_hidden=64, n_layers=12, frame_stride=stride), classes)
    weights = initial_weights(model.weight_specs, seed=0)
    no_blocks = {name: 0 * value if name.endswith("/out") else value for name, value in weights.items()}
    features = tf.constant(np.random.default_rng(0).normal(size=(200, 1, model.frontend.width)), tf.float32)
    logits, shallow = (model.logits(each, features, tf.constant([200]), Mode())[:, 0] for each in (weights, no_blocks))
    blanks = tf.nn.softmax(logits).numpy()[:, -1].reshape(-1, 4 // stride).mean(0)
    assert blanks.min() > 0.4 and blanks.max() < 0.9
    assert np.std(logits - shallow) < 0.5 * np.std(shallow[:, :-1])


def test_deepspeech_clips_its_dense_layers():
    model = MODELS["deepspeech"](Settings(n_hidden=2, relu_clip=20), 2)
    weights = {name: np.zeros(spec.shape, np.float32) for name, spec in model.weight_specs.items()}
    weights |= {"layer_5/bias": np.float32([50, -3]), "layer_6/weights": np.eye(2, dtype=np.float32)}
    np.testing.assert_allclose(model.logits(weights, tf.zeros([1, 1, 26]), tf.constant([1]), Mode())[0, 0], [20, 0])


def test_deepspeech_is_the_model_of_a_real_tensorflow_1_checkpoint(real_corpora):
    folder = real_corpora / "deepspeech-checkpoint"
    settings, task, choice, _ = open_run(Settings(checkpoint_dir=folder, audio_sample_rate=8000))
    model, labels, weights = task.model, task.alphabet.labels, choice.weights

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def run(samples):
        features = model.frontend(samples, Framing.of(settings))
        lengths = tf.shape(features)[:1]
        logits = model.logits(weights, features[:, None], lengths, Mode())
        return {"mfcc": features, "logits": logits[:, 0], "text": greedy_texts(logits, lengths, labels)[0]}

    for name in ("0_george_0", "3_jackson_1", "7_theo_2"):
        found = run(load_audio(f"{real_corpora}/fsdd/clips/{name}.wav", 8000))
        for kind in ("mfcc", "logits"):
            stored = np.load(folder / f"{name}.{kind}.npy")
            np.testing.assert_allclose(found[kind], stored, atol=1e-4 * np.abs(stored).max())
    rows = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    texts = [
        run(load_audio(f"{real_corpora}/fsdd/{row['wav_filename']}", 8000))["text"].numpy().decode() for row in rows
    ]
    assert texts == [row["transcript"] for row in rows]


@pytest.mark.parametrize(("name", "changes"), [("dropout_rate2", True), ("dropout_rate6", True), (None, False)])
def test_a_layer_can_have_a_dropout_rate_of_its_own(name, changes):
    model = MODELS["deepspeech"](Settings(n_hidden=8, dropout_rate=0, **({name: 0.5} if name else {})), 5)
    arguments = initial_weights(model.weight_specs, seed=0), tf.ones([3, 1, 26]), tf.constant([3])
    training, plain = (model.logits(*arguments, mode) for mode in (Mode(seed=tf.constant([1, 2], tf.int64)), Mode()))
    assert np.allclose(training, plain, atol=1e-5) != changes
