from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.pretrained.fine_tuning import Effort
from ps_trainer.training.sizing import Means, sized, sized_for_fine_tuning

CORE, GPU = 33e9, 2e13


def choose(hours, minutes, devices=1, speed=CORE, **given):
    settings = Settings(model="glu", time_limit=60 * minutes, **given)
    return sized(settings, Means(round(hours * 1100), hours * 3600, devices, speed))


def weights(values):
    specs = MODELS["glu"](Settings(model="glu", **values), 30).weight_specs
    return sum(spec.shape[0] * (*spec.shape, 1)[1] for spec in specs.values())


@pytest.mark.parametrize(
    ("means", "least", "most"),
    [((0.5, 10), 1e5, 3e5), ((4, 30), 3e5, 6e5), ((0.5, 1440, 8, GPU), 5e5, 1e6), ((1000, 1440, 8, GPU), 2e7, 5e7)],
)
def test_the_model_is_as_large_as_both_the_corpus_and_the_time_allow(means, least, most):
    assert least < weights(choose(*means)) < most


@given(st.floats(0.01, 10**4), st.floats(0.1, 10**5), st.integers(1, 200), st.sampled_from([CORE, GPU]))
def test_more_speech_or_time_never_gives_a_smaller_model(hours, minutes, devices, speed):
    values = choose(hours, minutes, devices, speed)
    assert Settings(model="glu", **values).train_batch_size >= 8
    for more in ((2 * hours, minutes), (hours, 2 * minutes)):
        assert choose(*more, devices, speed)["n_hidden"] >= values["n_hidden"]


def test_a_corpus_is_augmented_only_if_it_is_seen_often():
    assert len(choose(1000, 60)["augment"]) == 0 < len(choose(4, 5)["augment"]) < len(choose(0.5, 30)["augment"])


def test_many_workers_that_take_few_steps_get_a_smaller_batch():
    assert choose(4, 2.5, devices=12)["train_batch_size"] < choose(4, 30)["train_batch_size"]


@pytest.mark.parametrize(("workers", "batch"), [(6, 16), (12, 8)])
def test_57_epochs_of_mboshi_halve_the_batch_for_twelve_workers_but_not_for_six(workers, batch):
    means = Means(clips=4285, audio_seconds=13_400, devices=workers, multiplications_a_second=CORE)
    assert sized(Settings(model="glu", epochs=57), means)["train_batch_size"] == batch


def test_what_the_user_gives_is_kept_and_counted_with():
    wide = choose(4, 30, n_hidden=1024, augment=[])
    assert not wide.keys() & {"n_hidden", "augment"}
    assert wide["validation_step"] < choose(4, 30)["validation_step"]


def test_a_fine_tuning_batch_grows_with_the_run_up_to_the_memory_and_fills_whole_windows():
    def seconds(hours, effort, **given):
        values = sized_for_fine_tuning(Settings(epochs=1, **given), Means(1000, hours * 3600, 1, GPU), effort, None)
        return values["batch_frames"] / 50 if values else None

    ctc, whisper = Effort(16e9, 7e9, 0, 2e7), Effort(2e9, 7e8, 30, 2e7)
    assert [seconds(hours, ctc) for hours in (1, 100, 10_000)] == [10, 100, 200]
    assert [seconds(hours, whisper) for hours in (1, 100)] == [30, 90]
    assert seconds(1, ctc, train_batch_size=3) is None


def test_a_dev_set_that_is_slow_to_score_is_scored_less_often():
    def step(window_seconds):
        effort, dev = Effort(2e9, 1e9, window_seconds, 2e7), SimpleNamespace(seconds=np.full(100, 3.0))
        return sized_for_fine_tuning(Settings(), Means(1000, 3000, 2, CORE), effort, dev)["validation_step"]

    assert (step(0), step(30)) == (1, 4)
