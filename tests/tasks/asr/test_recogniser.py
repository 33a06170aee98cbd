import json

import numpy as np
import pytest
import soundfile

import ps_trainer
from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.clips import Clip
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Reading
from ps_trainer.export import saved_model
from ps_trainer.tasks.asr import recogniser
from ps_trainer.tasks.asr.alignment import DoesNotFit, align
from ps_trainer.tasks.asr.recogniser import Recogniser
from ps_trainer.tasks.base import initial_weights
from ps_trainer.tasks.registry import create_task
from tests.tasks.asr import tones


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return tones.export(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def run(export, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, *words, exit_code=0):
        assert main([command, f"--export_dir={export}", *words]) == exit_code
        return capsys.readouterr()

    return run


def test_an_alignment_follows_the_text_even_where_the_best_labels_do_not():
    logits = np.log(np.eye(4)[[3, 0, 0, 3, 2, 1, 3, 3, 1, 1]] + 0.01)
    assert align(logits, [0, 1, 1], also_blank=[2]) == [(1, 3), (5, 6), (8, 10)]
    assert align(logits, [0, 1], also_blank=[2]) == [(1, 3), (8, 10)]
    assert align(logits[:3], [1, 1]) == [(0, 1), (2, 3)] and align(logits, []) == []
    with pytest.raises(DoesNotFit):
        align(logits[:2], [1, 1])


def test_a_long_alignment_stays_on_its_path_past_errors_of_the_model():
    generator = np.random.default_rng(0)
    labels = generator.integers(9, size=2500)
    heard = np.where(generator.random(2500) < 0.1, 0, labels)
    logits = np.log(np.eye(10, dtype=np.float32)[np.stack([heard, *[np.full(2500, 9)] * 2], 1).ravel()] + 0.01)
    starts = np.array(align(logits, labels.tolist()))[:, 0]
    assert np.abs(starts - 3 * np.arange(2500)).max() < 12 and np.mean(starts == 3 * np.arange(2500)) > 0.85


@pytest.mark.parametrize(("alphabet", "word", "between"), [("-ab", "a", " "), ("丁中文", "中", "")])
def test_with_no_space_in_the_alphabet_a_pause_parts_words_except_in_chinese(tmp_path, alphabet, word, between):
    model = Recogniser(tones.export(tmp_path, alphabet), Settings())
    for count in (2, 40):
        path = tones.write(tmp_path / "words.wav", " ".join("a" * count), pause=0.8)
        (transcript,) = model.transcribe([Clip(str(path))])
        assert transcript.text == between.join([word] * count) and len(transcript.words) == count


def test_a_word_ends_at_a_long_pause_that_noise_has_hidden(export):
    scores = np.log(np.eye(4, dtype=np.float32)[[1, 2, *[3] * 150, 1, *[3] * 20, 2]] * 0.6 + 0.1)
    words = Recogniser(export, Settings())._recognised(recogniser._Heard(10, 14, scores))
    assert words == [("ab", 10, 10.04, 0.7), ("ab", 13.04, 13.48, 0.7)]


def test_a_long_recording_comes_with_the_times_of_its_words_and_silence_has_none(run, tmp_path):
    tones.write(tmp_path / "long.wav", "ab ba " * 150, pause=0.6)
    tones.write(tmp_path / "short.wav", "ba ab")
    soundfile.write(tmp_path / "silent.wav", np.full(4000, 0.01), 8000)
    names = [f"{name}.wav" for name in ("short", "long", "gone", "short", "silent")]
    lines = list(map(json.loads, run("transcribe", "--json", "--word_times", *names, exit_code=2).out.splitlines()))
    assert [line["text"] for line in lines] == ["ba ab", " ".join(["ab ba"] * 150), None, "ba ab", ""]
    times = [(word["start"], word["end"]) for word in lines[1]["words"]]
    np.testing.assert_allclose(times, np.arange(300)[:, None] + [0, 0.4], atol=0.05)
    assert all(0.5 < word["confidence"] <= 1 for word in lines[1]["words"])
    assert run("transcribe", "short.wav", "silent.wav").out == "ba ab\n\n"


def test_folders_and_manifests_are_transcribed_with_each_clips_name(run, tmp_path):
    tones.write(tmp_path / "in/one.wav", "ab")
    tones.write(tmp_path / "in/sub/two.wav", "ba ab", pause=1.2)
    (tmp_path / "parts.csv").write_text("wav_filename,wav_start,wav_end\nin/sub/two.wav,1.6,2\nin/one.wav,,\n")
    assert run("transcribe", "in").out == "in/one.wav\tab\nin/sub/two.wav\tba ab\n"
    first, second = map(json.loads, run("transcribe", "parts.csv", "--json", "--word_times").out.splitlines())
    assert (first["part"], first["text"], first["words"][0]["start"]) == ({"start": 1.6, "end": 2}, "ab", 1.6)
    assert second["audio"] == f"{tmp_path}/in/one.wav" and "part" not in second


@pytest.mark.parametrize("suffix", ["srt", "vtt", "TextGrid", "eaf"])
def test_a_written_file_is_a_corpus_again_and_is_never_replaced_once_it_is_edited(run, tmp_path, suffix):
    for name in ("talk.wav", "talk.flac", "sub/talk.wav", "sub/other.wav"):
        tones.write(tmp_path / "in" / name, "ab ba", pause=1.5)
    words = ["transcribe", "in", f"--format={suffix.lower()}", "--output_dir=in"]
    assert run(*words).out == ""
    written = sorted(str(path.relative_to(tmp_path / "in")) for path in tmp_path.rglob(f"*.{suffix}"))
    assert written == [f"{name}.{suffix}" for name in ("sub/other", "sub/talk", "talk.flac", "talk.wav")]
    tiers = ("transcript",) if suffix in ("eaf", "TextGrid") else ()
    rows = list(read_corpus(path := tmp_path / f"in/talk.flac.{suffix}", reading=Reading(tiers=tiers)))
    assert [(row.text, round(row.part.start, 1)) for row in rows] == [("ab", 0), ("ba", 1.9)]
    assert all(row.audio.endswith("/talk.flac") for row in rows)
    path.write_text(edited := path.read_text().replace("ba", "bab"))
    assert "may hold someone's work" in run(*words, exit_code=2).err and path.read_text() == edited


def test_a_manifest_lists_what_the_model_is_confident_of_and_can_be_trained_on(run, tmp_path):
    tones.write(tmp_path / "talk.wav", "ab ba ab", pause=1.5)
    assert "3 of 3 utterances" in run("transcribe", "talk.wav", "--format=csv", "--output_dir=all").err
    rows = list(read_corpus(tmp_path / "all/transcripts.csv"))
    assert [(row.text, row.part.start) for row in rows] == [("ab", 0), ("ba", 1.9), ("ab", 3.8)]
    assert main(["data", "check", "all/transcripts.csv"]) == 0
    assert "0 of 3 utterances" in run("transcribe", "talk.wav", "--format=csv", "--min_confidence=1").err


def test_align_times_the_users_own_words(run, tmp_path):
    tones.write(tmp_path / "talk.wav", "ab ba ab", pause=1.5)
    (tmp_path / "said.txt").write_text('"Ab,\r\n42 ba aab!"')
    (tmp_path / "talk.txt").write_text("ab " * 200)
    words = json.loads(run("align", "talk.wav", "said.txt", "--json").out)["words"]
    assert [word["word"] for word in words] == ['"Ab,', "42", "ba", 'aab!"'] and words[1]["confidence"] == 0
    np.testing.assert_allclose([word["start"] for word in words], [0, words[0]["end"], 1.9, 3.8], atol=0.05)
    assert "too little speech for its transcript" in run("align", "talk.wav", exit_code=2).err
    assert "follows no recording" in run("align", "said.txt", exit_code=2).err


def test_python_transcribes_files_and_samples_and_raises_for_bad_ones(export, tmp_path):
    samples = tones.sound("ba ab")
    with ps_trainer.load(export) as model:
        assert model.transcribe(tones.write(tmp_path / "a.wav", "ab")).text == "ab"
        for same in (samples, np.stack([samples, samples], 1), (samples * 2**15).astype(np.int16)):
            assert [word.word for word in model.transcribe(same, 16000).words] == ["ba", "ab"]
        assert model.transcribe(np.repeat(samples, 2), 32000).text == "ba ab"
        for bad, cause in [
            ((tmp_path / "gone.wav",), "gone.wav"),
            ((samples,), "rate"),
            ((samples * 1e4, 8000), "Scale"),
        ]:
            with pytest.raises(ps_trainer.BadInput, match=cause):
                model.transcribe(*bad)


@pytest.mark.parametrize("stride", [1, 3])
def test_files_in_batches_give_the_texts_that_they_do_alone(tmp_path, speech, stride):
    task = create_task(Settings(model="conv", n_hidden=8, n_layers=1, frame_stride=stride), {"alphabet": list(" ab")})
    task.export(initial_weights(task.weight_specs, seed=1), tmp_path, ())
    clips, alone = sorted(map(str, speech.glob("clips/t*"))), saved_model.load(tmp_path).signatures["serving_default"]
    expected = [alone(audio=load_audio(clip, 16000))["text"].numpy().decode() for clip in clips]
    found = Recogniser(tmp_path, Settings()).transcribe(map(Clip, clips))
    assert [each.text for each in found] == expected and any(expected)
