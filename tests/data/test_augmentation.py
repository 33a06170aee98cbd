import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config import augmentations, checks
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.errors import BadInput
from ps_trainer.membership.fingerprint import disagreement, settings_fingerprint
from ps_trainer.tasks.registry import create_task
from tests.cli.parsing import parse
from tests.corpora import tiny_settings, write_manifest, write_tone

EVERY = "speed tempo pitch gain volume noise frequency_mask time_mask[size=80] dropout add multiply"


def features(tmp_path, audio, augment="", model="deepspeech", epoch=0, text="a"):
    manifest = write_manifest(tmp_path / "set.csv", [(audio, text)])
    task = create_task(Settings(model=model, train_files=[manifest], augment=augment, epochs=3))
    return task.collate(task.corpus("train", quiet=True), np.array([0]), epoch)[0][:, 0]


@pytest.fixture
def clip(speech):
    return f"{speech}/clips/train-000.ogg"


@pytest.mark.parametrize("model", ["deepspeech", "conv"])
def test_it_is_seeded_and_for_training_only(speech, model):
    task, plain = (create_task(tiny_settings(speech, model=model, augment=forms)) for forms in (EVERY, ""))
    corpus, clips = task.corpus("train"), np.array([3, 4])
    first, again, later, unaugmented = (task.collate(corpus, clips, epoch)[0] for epoch in (0, 0, 1, None))
    assert first.dtype == np.float32 and np.isfinite(first).all()
    assert np.array_equal(first, again) and not np.array_equal(first, later)
    assert np.array_equal(unaugmented, plain.collate(corpus, clips, 0)[0])


@pytest.mark.parametrize("form", EVERY.split())
def test_each_one_changes_the_features_unless_its_chance_is_nil(tmp_path, clip, form):
    plain, never = features(tmp_path, clip), form.replace("[", "[p=0,") if "[" in form else f"{form}[p=0]"
    assert np.array_equal(features(tmp_path, clip, never), plain)
    assert any(not np.array_equal(features(tmp_path, clip, form, epoch=epoch), plain) for epoch in range(3))


def test_gain_and_volume_give_the_features_of_the_louder_audio(tmp_path, clip):
    soundfile.write(tmp_path / "loud.wav", load_audio(clip, 16000) * 2, 16000, "FLOAT")
    np.testing.assert_allclose(features(tmp_path, clip, "gain[db=6.0206]"), features(tmp_path, "loud.wav"), atol=2e-3)
    peak = 20 * np.log10(np.abs(load_audio(clip, 16000)).max())
    levelled = [features(tmp_path, each, f"volume[dbfs={peak}]") for each in (clip, "loud.wav")]
    np.testing.assert_allclose(*levelled, atol=2e-3)
    six_decibels = (features(tmp_path, "loud.wav") - features(tmp_path, clip)).max()
    assert np.abs(levelled[0] - features(tmp_path, clip)).max() < six_decibels


def test_speed_is_like_resampling_and_tempo_and_pitch_are_each_half_of_it(tmp_path):
    write_tone(tmp_path / "a.wav", 1.2, pitch=1000)
    faster = features(tmp_path, write_tone(tmp_path / "b.wav", 1, pitch=1200), model="conv")
    plain, speed, tempo, pitch = (
        features(tmp_path, "a.wav", form, "conv")
        for form in ("", "speed[factor=1.2]", "tempo[factor=1.2]", "pitch[pitch=1.2]")
    )
    assert [len(speed), len(tempo), len(pitch)] == [len(faster), len(faster), len(plain)]
    assert [each[9].argmax() for each in (speed, pitch, tempo)] == [faster[9].argmax()] * 2 + [plain[9].argmax()]


def test_an_overlay_gives_the_features_of_the_mixture(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, pitch in (("a.wav", 500), ("noise/b.wav", 3000)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_tone(tmp_path / name, pitch=pitch)
    mixture = load_audio(f"{tmp_path}/a.wav", 16000) + load_audio(f"{tmp_path}/noise/b.wav", 16000) / 10
    soundfile.write(tmp_path / "both.wav", mixture, 16000, "FLOAT")
    overlaid = features(tmp_path, "a.wav", "overlay[source=~/noise,snr=20]", "conv")
    np.testing.assert_allclose(overlaid, features(tmp_path, "both.wav", model="conv"), atol=0.1)
    (tmp_path / "noise/empty.wav").touch()
    with pytest.raises(BadInput, match=r"empty\.wav.*Remove it from"):
        features(tmp_path, "a.wav", "overlay[source=~/noise]")


def test_tasks_must_agree_on_it_and_on_the_epochs_that_a_range_moves_over(speech):
    def differences(worker, chief):
        return (
            disagreement("worker 0", settings_fingerprint(Settings(**worker)), settings_fingerprint(Settings(**chief)))
            or ""
        )

    assert "--augment" in differences({"augment": "noise"}, {})
    assert not differences({"augment": "overlay[source=/a]", "epochs": 5}, {"augment": "overlay[source=/b]"})
    assert "--epochs: 5" in differences({"augment": "noise[snr=30:5]", "epochs": 5}, {"augment": "noise[snr=30:5]"})
    with pytest.raises(BadInput, match="Give --epochs"):
        checks.check_for_worker(tiny_settings(speech, augment="noise[snr=30:5]", more_epochs=5))


def test_masks_have_their_sizes_and_a_range_moves_over_the_run(tmp_path, clip):
    for epoch, size in enumerate([2, 3, 4]):
        masked = features(tmp_path, clip, "frequency_mask[n=1,size=2:4] time_mask[n=1,size=60]", "conv", epoch)
        assert (np.ptp(masked, axis=0) < 0.1).sum() == size
    assert (np.ptp(features(tmp_path, clip, "time_mask[n=1,size=60] noise", "conv"), axis=1) == 0).sum() == 3


def test_a_batch_is_stretched_as_one_and_so_needs_no_more_padding(tmp_path):
    rows = [(write_tone(tmp_path / f"{number}.wav", 2), "a") for number in range(4)]
    task = create_task(Settings(train_files=[write_manifest(tmp_path / "set.csv", rows)], augment="speed tempo"))
    lengths = np.array([task.collate(task.corpus("train"), np.arange(4), epoch)[1] for epoch in range(3)])
    assert not np.ptp(lengths, axis=1).any() and np.ptp(lengths)


def test_a_clip_is_never_made_too_short_for_its_text(tmp_path):
    assert len(features(tmp_path, write_tone(tmp_path / "a.wav"), "tempo[factor=2]", text="ab" * 10)) == 24


def test_deepspeechs_forms_add_up_and_reach_other_hosts():
    forms = [
        "overlay[p=0.5,source=n.csv,layers=10:6,snr=50:20~10]",
        "time_mask[p=0.1,domain=signal,n=3:10~2,size=50:100~40]",
    ]
    arguments = parse(["--augment", forms[0], "--augment", forms[1]])
    assert arguments.settings().augment == parse(arguments.for_other_hosts()).settings().augment == forms


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("gain,reverb[delay=50]", "cannot be 'reverb[delay=50]': reverb is not supported"),
        ("tempo[facter=1]", "tempo has no facter, but has factor"),
        ("tempo[factor=1~1]", "factor must stay between"),
        ("add[domain=signal]", "use noise"),
        ("noise[p=0:1]", "p is one number"),
        ("overlay", "needs source="),
        ("noise[snr=10", "expected name["),
    ],
)
def test_a_wrong_form_is_named(form, message):
    with pytest.raises(BadInput) as error:
        parse(["--augment", form]).settings()
    assert message in str(error.value)


@given(st.lists(st.sampled_from([*"[]=,~:.- 1e", "tempo", "factor", "p", "nan", "٣"])).map("".join))
def test_any_text_is_understood_or_refused_and_nothing_else(text):
    for form in augmentations.split_forms(f"tempo[{text}]"):
        try:
            assert 0 <= augmentations.parse(form).probability <= 1
        except ValueError as error:
            assert "could not convert" not in str(error)
