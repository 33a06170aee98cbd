"""`data split`, what `data check` tells of a corpus, and corpora with a file of metadata."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cli.main import main
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.dividing import divide
from ps_trainer.data.formats.writing import manifest_text
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Part, Reading, Row
from ps_trainer.data.survey import Survey
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from tests.corpora import write_manifest, write_tone


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corpus_of(count, speakers=1, sentences=None, recordings=None, length=3.0):
    rows = []
    for at in range(count):
        part = Part(4.0 * (at // recordings), 4.0 * (at // recordings) + length) if recordings else Part()
        audio, text = f"/{at % (recordings or count)}.wav", f"Sentence {at // 2 % sentences if sentences else at}."
        rows.append(Row(Path(), at, audio, text, part=part, speaker=f"s{at % speakers}"))
    sounds = np.array([b"%d" % at for at in range(count)], "S8")
    return Corpus(rows, np.ones(count), 1 + np.arange(count) % 5.0, sounds, [], [], "")


def shared(corpus, sets, key):
    own = [{key(row) for row in itertools.compress(corpus.rows, sets == number)} for number in range(3)]
    return set().union(*itertools.starmap(set.intersection, itertools.combinations(own, 2)))


@pytest.mark.parametrize(
    ("shape", "by", "apart"),
    [
        ({"speakers": 40}, "speaker", ("speaker", "text")),
        ({"speakers": 40, "sentences": 200}, "speaker", ("speaker", "text")),  # pairs of speakers share their prompts
        ({"speakers": 11, "sentences": 10}, "speaker", ("speaker",)),
        ({"speakers": 3, "recordings": 20}, "recording", ("audio", "text")),
        ({"speakers": 3, "sentences": 150, "recordings": 2}, "text", ("text",)),
        ({"speakers": 3, "sentences": 10}, "clip", ()),
    ],
)
def test_a_split_keeps_apart_as_much_as_the_corpus_allows(shape, by, apart):
    corpus = corpus_of(600, **shape)
    sets, chosen, _ = divide(corpus, (0.1, 0.1), None, seed=1)
    assert chosen == by and not any(shared(corpus, sets, lambda row, name=name: getattr(row, name)) for name in apart)
    assert np.bincount(sets, corpus.seconds) / corpus.seconds.sum() == pytest.approx([0.8, 0.1, 0.1], abs=0.03)
    assert [np.array_equal(sets, divide(corpus, (0.1, 0.1), None, seed).sets) for seed in (1, 2)] == [True, False]


def test_copies_and_overlapping_clips_stay_on_one_side():
    corpus = corpus_of(200, speakers=200)
    corpus.sounds[100:] = corpus.sounds[:100]
    sets = divide(corpus, (0.2, 0.2), "speaker", seed=0).sets
    assert np.array_equal(sets[100:], sets[:100])
    corpus = corpus_of(200, recordings=10, length=5)
    assert not shared(corpus, divide(corpus, (0.1, 0.1), "text", seed=0).sets, lambda row: row.audio)
    with pytest.raises(BadInput, match="cannot be divided by speaker: 2 speakers"):
        divide(corpus_of(200, speakers=2), (0.1, 0.1), "speaker", seed=0)


@given(
    st.text(st.characters(categories=("L", "P", "S", "Zs"))).map(tidy),
    st.integers(0, 10**7),
    st.sampled_from([None, 0]),
)
def test_a_manifest_reads_back_as_its_rows_and_holds_no_formula(tmp_path, text, start, channel):
    part = Part(start / 1000, (start + 1250) / 1000, channel)
    rows = [Row(Path(), 0, f"{tmp_path}/=a.wav", each, part=part, speaker="@b") for each in (text, "- yes")]
    Path("m.csv").write_text(written := manifest_text(rows, Path()))
    assert [(Path(row.audio), row.text, row.part, row.speaker) for row in read_corpus(Path("m.csv"))] == [
        (tmp_path / "=a.wav", row.text, part, "@b") for row in rows
    ]
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(written.splitlines()) for cell in row)


def test_times_may_have_a_decimal_comma_unless_that_is_ambiguous():
    Path("m.csv").write_text("wav_filename;transcript;wav_start;wav_end;start\na.wav;a;1,5;2;9\na.wav;a;2;1;9\n")
    Path("n.csv").write_text('wav_filename,transcript,wav_start\na.wav,a,"1,500"\n')
    found = [row.problem or row.part for name in ("m.csv", "n.csv") for row in read_corpus(Path(name))]
    assert found == [
        Part(1.5, 2),
        "wav_end is not after wav_start",
        "wav_start is '1,500'; write a number such as 62.5",
    ]


def test_split_writes_every_row_once_and_replaces_nothing_of_the_users(tmp_path, capsys):
    cues = [f"{at}\n00:00:{at:02},000 --> 00:00:{at:02},900\n- Line {at}\n" for at in range(30)]
    Path("talk.srt").write_text("\n".join(cues))
    write_tone(tmp_path / "talk.wav", 30, pitch=440.37)
    assert main(["data", "split", "talk.srt", "--output_dir=data", "--dev", "0.2", "--test", "0.1"]) == 0
    assert "Split by text, since the rows name no speakers" in capsys.readouterr().out
    sets = [list(read_corpus(tmp_path / "data", split)) for split in ("train", "dev", "test")]
    assert list(map(len, sets)) == [21, 6, 3] and "../talk.wav" in Path("data/dev.csv").read_text()
    assert sorted((row.part.start, row.text) for rows in sets for row in rows) == [
        (at, f"- Line {at}") for at in range(30)
    ]
    before = Path("data/train.csv").read_text()
    assert main(["data", "split", "data/train.csv", "--output_dir=data"]) == 2
    Path("data/dev.csv").write_text("mine")
    assert main(["data", "split", "talk.srt", "--output_dir=data", "--random_seed=1"]) == 2
    assert (Path("data/train.csv").read_text(), Path("data/dev.csv").read_text()) == (before, "mine")


def test_check_shows_speakers_lengths_and_characters_and_what_looks_wrong(tmp_path, capsys):
    rows = [
        (write_tone(tmp_path / f"{at}.wav", 2.5, pitch=300 + at), "a cat sat on a black mat", at % 2)
        for at in range(12)
    ]
    rows += [(rows[0][0], "a c\u0430t sat on a blank mat", 0), (write_tone(tmp_path / "long.wav", 20), "a", 0)]
    for name, own in (("train.csv", rows[2:] + rows[:1]), ("dev.csv", rows[1:2])):
        Path(name).write_text("wav_filename,transcript,speaker\n" + "".join(f"{a},{b},s{c}\n" for a, b, c in own))
    assert main(["data", "check", "train.csv", "dev.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["speakers"] == {"s0": {"train": 37.5}, "s1": {"train": 12.5, "dev": 2.5}}
    assert found["shared_speakers"] == ["s1"] and (found["lengths"]["2 to 3 s"], found["lengths"]["20 to 30 s"]) == (
        13,
        1,
    )
    odd = [(each["name"], each["count"], each["line"]) for each in found["character_counts"] if each["odd"]]
    assert odd == [("CYRILLIC SMALL LETTER A", 1, 12)]
    assert [(each["line"], each["reason"][-22:]) for each in found["doubtful"]] == [
        (14, "clip with another text"),
        (13, " 1 character in 20.0 s"),
    ]
    assert main(["data", "check", "train.csv", "dev.csv"]) == 0
    text = capsys.readouterr().out
    assert "CYRILLIC SMALL LETTER A  <- of another script, first in train.csv, line 12" in text and "#" * 40 in text


def test_check_lists_every_finding_of_a_long_output(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ps_trainer.cli.data_check._PIECES_AT_ONCE", 7)
    clip = write_tone(tmp_path / "one.wav", 1)
    command = ["data", "check", str(write_manifest(tmp_path / "m.csv", [(clip, f"take {at}") for at in range(40)]))]
    assert main([*command, "--json"]) == 0
    (line,) = capsys.readouterr().out.splitlines(keepends=True)
    assert line.endswith("}\n") and [each["line"] for each in json.loads(line)["doubtful"]] == list(range(3, 42))
    assert main(command) == 0
    assert capsys.readouterr().out.count("m.csv, line 2 has this clip with another text\n") == 39


def test_a_clip_with_two_texts_is_known_by_its_sound_or_by_its_place_in_a_recording():
    clips = [("a", Part(), "x"), ("b", Part(), "x"), ("c", Part(1, 2), "y"), ("c", Part(1, 2), "z")]
    clips += [("c", Part(2, 3), "w")]
    rows = [Row(Path("m.csv"), at, audio, f"text {at}", part=part) for at, (audio, part, _) in enumerate(clips)]
    corpus = Corpus(rows, np.ones(5, np.int64), np.ones(5), np.array([sound for *_, sound in clips], "S8"), [], [], "")
    assert list(map(str, Survey({"train": corpus}).doubtful())) == [
        "m.csv, line 1: m.csv, line 0 has this clip with another text",
        "m.csv, line 3: m.csv, line 2 has this clip with another text",
    ]


def test_a_manifest_of_nothing_usable_is_still_described(tmp_path, capsys):
    assert main(["data", "check", str(write_manifest(tmp_path / "m.csv", [("gone.wav", "a")]))]) == 2
    assert "gone.wav" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "split", "expected"),
    [
        ({"metadata.csv": 'file_name,transcription\na.wav,"Hi, you"\n'}, "train", ("a.wav", "Hi, you", "")),
        (
            {
                "metadata.csv": "file_name,text,speaker_id\ntrain/a.wav,one,7\ntest/b.wav,two,8\n",
                "train/a": "",
                "test/b": "",
            },
            "test",
            ("test/b.wav", "two", "8"),
        ),
        (
            {"train/metadata.jsonl": "", "validation/metadata.jsonl": '{"sentence": "one", "file_name": "a.wav"}'},
            "dev",
            ("validation/a.wav", "one", ""),
        ),
        (
            {"metadata.csv": 'LJ1|"In 1, he|"In one, he\n', "wavs/LJ1.wav": ""},
            "train",
            ("wavs/LJ1.wav", '"In one, he', ""),
        ),
        (
            {"metadata.csv": 'LJ1|"Stop"|"Stop"\n', "wavs/LJ1.wav": ""},
            "train",
            ("wavs/LJ1.wav", '"Stop"', ""),
        ),
        (
            {"metadata.csv": 'LJ1|"Say ""1"""|"Say ""one"""\n', "wavs/LJ1.wav": ""},
            "train",
            ("wavs/LJ1.wav", 'Say "one"', ""),
        ),
        (
            {"metadata.csv": '"LJ1"|"1"|"one"\n', "wavs/LJ1.wav": ""},
            "train",
            ("wavs/LJ1.wav", "one", ""),
        ),
        (
            {"dev/transcripts.txt": "12_34_000001\tone\n", "dev/audio/12/34/12_34_000001.opus": "", "train/x": ""},
            "dev",
            ("dev/audio/12/34/12_34_000001.opus", "one", "12"),
        ),
    ],
)
def test_audiofolders_ljspeech_and_mls_are_read_from_their_folders(tmp_path, files, split, expected):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    (row,) = read_corpus(tmp_path, split, Reading(needs_text=True))
    assert (row.audio.removeprefix(f"{tmp_path}/"), row.text, row.speaker) == expected


def test_a_remark_in_a_third_column_of_mls_is_not_taken_for_speech(tmp_path):
    (tmp_path / "audio").mkdir()
    (tmp_path / "transcripts.txt").write_text("1_2_3\tone\t\n1_2_4\ttwo\tnoisy\n")
    first, second = read_corpus(tmp_path, reading=Reading(needs_text=True))
    assert (first.text, second.problem) == ("one", "expected SPEAKER_BOOK_NUMBER, a tab and the transcript")
