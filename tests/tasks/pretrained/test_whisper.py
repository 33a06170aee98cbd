"""Whisper's windows, its decoding and its languages."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import ps_trainer
from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.timed_text import Word
from ps_trainer.tasks.base import Mode, as_tensors
from ps_trainer.tasks.pretrained import whisper_timing, whisper_windows
from ps_trainer.tasks.pretrained.whisper_search import repeated_tokens
from ps_trainer.tasks.pretrained.whisper_windows import GAP, NO_OWNER
from ps_trainer.training.warm_start import resolve_warm_start
from tests.corpora import tone, write_manifest, write_tone
from tests.tasks.pretrained import models


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return models.save(tmp_path_factory.mktemp("whisper"), "whisper")


@given(st.lists(st.tuples(st.integers(1, 16000), st.integers(1, 20)), min_size=1, max_size=12))
def test_packing_keeps_every_sample_and_token_of_every_clip(sizes):
    clips = [np.full(samples, index + 1, np.float32) for index, (samples, _) in enumerate(sizes)]
    texts = [[index] * count for index, (_, count) in enumerate(sizes)]
    windows = whisper_windows.packed(*zip(*sizes, strict=True), 16000, 20)
    audio = whisper_windows.audio_of(windows, clips, 16000)
    tokens, owners = whisper_windows.text_of(windows, texts, [100, 101], 99)
    assert tokens.shape[1] <= 23 and (owners[:, :2] == NO_OWNER).all()
    assert ((tokens == 99) & (owners != NO_OWNER)).sum(axis=1).tolist() == [1] * len(windows)
    for index, (samples, count) in enumerate(sizes):
        heard, said = (audio == index + 1).sum(axis=1), ((tokens == index) & (owners == index)).sum(axis=1)
        assert (heard.max(), said.max(), heard.argmax()) == (samples, count, said.argmax())


def test_decoding_with_the_cache_gives_the_states_of_decoding_at_once(folder):
    task = models.task_of(folder)
    model, weights, tokens = (
        task.model,
        as_tensors(task.pretrained_weights()),
        tf.constant([[5, 9, 200, 7], [1, 2, 3, 4]]),
    )
    encoded = tf.random.stateless_normal([2, 200, 32], [0, 0])
    heard = model.heard(weights, encoded)
    first, cache = model.decode_on(weights, tokens[:, :3], heard)
    last, _ = model.decode_on(weights, tokens[:, 3:], heard, cache)
    np.testing.assert_allclose(tf.concat([first, last], 1), model.decode(weights, tokens, encoded, Mode()), atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "repeated"),
    [
        ([1, 2, *[7] * 33], 32),
        ([1, 2, *[7] * 32], 0),  # a long number may be all sevens
        ([9, *[1, 2, 3] * 12], 33),
        ([*range(20)] * 4, 60),
        ([*range(20)] * 3, 0),
        ([*range(200)], 0),
    ],
)
def test_a_loop_is_cut_back_to_one_round(tokens, repeated):
    assert repeated_tokens(tf.constant([tokens])).numpy().tolist() == [repeated]


def test_a_long_recording_is_decoded_in_full_windows_and_silence_not_at_all():
    windows, silence = [], np.zeros(24000, np.float32)

    def decode(samples):
        windows.append(len(samples))
        return [Word(" wo", 1.2, 1.5, 0.9), Word("rd", 1.5, 2.15, 0.5), Word(" two", 2.3, 2.6, 1)], True

    found = whisper_windows.transcribe([np.concatenate([tone(1), silence])] * 9, 4 * 16000, decode)
    assert windows == pytest.approx([3 * 16000 + 2 * GAP] * 3, abs=GAP)
    assert [each.words for each in found[2:4]] == [[("word", 10.1, 11, 0.5)], [("two", 12.6, 12.9, 1)]]
    assert whisper_windows.transcribe([silence] * 20, 4 * 16000, decode) == [] and len(windows) == 3


def test_text_that_outgrows_the_decoder_is_decoded_in_halves_cut_at_a_pause():
    samples = np.concatenate([tone(1.5), np.zeros(3200, np.float32), tone(2)])
    words = whisper_windows.whole_text(samples, lambda part: ([Word(len(part) // 8000, 0, 1, 1)], len(part) < 48000))
    assert [(word.word, round(word.start)) for word in words] == [(3, 0), (4, 2)]


def test_tokens_get_the_frames_that_they_attend_to_and_half_characters_are_joined():
    attention = np.repeat(np.eye(4, dtype=np.float32), [10, 25, 15, 50], axis=1)[None]
    pieces = ["中".encode()[:2], "中".encode()[2:], "文".encode()]
    found = {"attention": attention, "pieces": pieces, "probabilities": [0.5, 0.25, 1], "is_whole": True}
    decode = whisper_timing.decoder(lambda _: {name: tf.constant(value) for name, value in found.items()})
    (utterance,) = whisper_windows.transcribe([tone(2)], 4 * 16000, decode)
    assert utterance.words == [("中", 0, 0.7, 0.25), ("文", 0.7, 1, 1)] and utterance.text == "中文"


def test_what_does_not_fit_is_left_out_of_training_with_its_reason_and_is_still_scored(folder, tmp_path):
    short, long = write_tone(tmp_path / "short.wav"), write_tone(tmp_path / "long.wav", 5)
    manifest = write_manifest(tmp_path / "rows.csv", [(long, "a"), (short, "xy " * 30), *[(short, "one")] * 18])
    task = models.task_of(folder, train_files=[manifest], test_files=[manifest], limit_test=0)
    first, second = (row.reason for row in task.corpus("train").skipped)
    assert "longer than the 4 s" in first and "has 90 tokens" in second
    test = task.corpus("test").without(range(3, 20))
    samples = task.evaluate(task.pretrained_weights(), test, 2, keep_all=True).samples
    assert [sample["loss"] is None for sample in samples] == [True, True, False]


def test_tokens_that_the_transcripts_need_are_not_suppressed(folder, speech):
    letter = models.task_of(folder).tokens.encode("e")[-1]
    assert letter in models.task_of(folder).state()["suppressed"]["suppress_tokens"]
    kept = models.task_of(folder, train_files=[speech / "train.csv"]).state()["suppressed"]["suppress_tokens"]
    assert kept and letter not in kept


def test_a_language_is_its_own_token_or_else_the_one_that_the_audio_sounds_like(folder, speech, capsys):
    def language(asked):
        settings = Settings(pretrained=str(folder), train_files=[speech / "train.csv"], language=asked)
        task = resolve_warm_start(settings, is_chief=True).task
        assert task.tokens.prompt[1] == models.SPECIAL[f"<|{task.base.language}|>"]
        return task.base.language

    assert [language("fr-CA"), language("SW")] == ["fr", "sw"] and not capsys.readouterr().out
    found = language("mdw")
    assert f"no token for --language mdw, so it takes {found}, which the audio sounds" in capsys.readouterr().out


@pytest.mark.slow
def test_the_published_model_times_its_words_and_does_not_loop_on_noise(real_corpora, tmp_path):
    assert main(["export", "--pretrained=openai/whisper-tiny", "--language=en", f"--export_dir={tmp_path}"]) == 0
    model, noise = ps_trainer.load(tmp_path), np.random.default_rng(0).normal(0, 0.05, 40 * 16000)
    assert len(model.transcribe(noise, 16000).words) < 5
    # A single digit to a clip, so that each word's true place is known. The pauses are too short to be cut.
    rows = read_manifests([real_corpora / "fsdd/dev.csv"])
    digits = [next(row.audio for row in rows if row.audio.endswith(f"{digit}_jackson_5.wav")) for digit in "391750"]
    clips = [np.concatenate([load_audio(audio, 16000), noise[:9600] / 100]) for audio in digits]
    words, starts = model.transcribe(np.concatenate(clips), 16000).words, np.cumsum([0, *map(len, clips)]) / 16000
    np.testing.assert_allclose([word.start for word in words], starts[:-1], atol=0.25)
