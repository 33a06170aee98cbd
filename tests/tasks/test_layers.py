import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.data.audio import Framing
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode
from ps_trainer.tasks.convolutions import in_time
from ps_trainer.tasks.features import LOG_MEL, MFCC
from tests.corpora import tone


def dropped(seed=(1, 2), name="layer"):
    return layers.dropout(tf.ones([101, 7, 99]), 0.25, Mode(seed=tf.constant(seed, tf.int64)), name).numpy()


def test_dropout_drops_its_share_and_keeps_the_mean():
    assert (dropped() == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert dropped().mean() == pytest.approx(1, abs=0.01)


def test_dropout_depends_on_seed_and_layer_alone_and_is_off_outside_training():
    np.testing.assert_array_equal(dropped(), dropped())
    for other in (dropped(seed=(2, 2)), dropped(seed=(1, 3)), dropped(name="another")):
        assert abs(np.corrcoef(dropped().ravel(), other.ravel())[0, 1]) < 0.02
    assert layers.dropout(tf.ones([3, 2, 1]), 0.9, Mode(), "layer").numpy().all()


@pytest.mark.parametrize("frontend", [MFCC, LOG_MEL], ids=lambda frontend: frontend.name)
@pytest.mark.parametrize("framing", [Framing(16000, 512, 320), Framing(22050, 706, 441), Framing(8000, 80, 160)])
def test_features_have_the_number_of_frames_that_the_index_expects(frontend, framing):
    compute = frontend.for_cache(framing).compute
    for samples in (1, framing.window, framing.window + framing.step - 1, framing.window + framing.step, 5000):
        features = compute(np.zeros(samples, np.float32))
        assert features.shape == (framing.frames(samples), frontend.width)
        assert np.isfinite(features).all()


def test_log_mel_features_do_not_depend_on_the_volume():
    noise = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
    sound, framing = noise + np.concatenate([tone(0.25), tone(0.25, pitch=2000)]), Framing(16000, 512, 320)
    np.testing.assert_allclose(LOG_MEL(sound, framing), LOG_MEL(0.2 * sound, framing), atol=0.01)


def test_the_written_gradients_of_a_block_match_finite_differences():
    random, inside = np.random.default_rng(0), np.float64([[[1], [1]]] * 3 + [[[1], [0]]] * 2)
    values = [tf.constant(random.normal(size=shape)) for shape in ((5, 2, 4), (3, 4))]
    both = tf.test.compute_gradient(lambda frames, kernel: in_time(layers.rms_norm(frames, inside), kernel), values)
    for written, numerical in zip(*both, strict=True):
        np.testing.assert_allclose(written, numerical, atol=1e-4)
