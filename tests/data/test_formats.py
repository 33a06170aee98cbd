"""The same two clips in each corpus's own layout."""

import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.rows import Part
from ps_trainer.data.sets import Sets
from ps_trainer.errors import BadInput
from tests.corpora import tone

CLIPS = [("one two", tone(0.5, pitch=300)), ("nan", tone(0.75, pitch=700))]


def write(root, files):
    """A number stands for that clip, and "both" for a recording of the two."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content in (0, 1, "both"):
            samples = np.concatenate([clip for _, clip in CLIPS]) if content == "both" else CLIPS[content][1]
            soundfile.write(path, samples, 16000, format="FLAC" if name.endswith("flac") else "WAV")
        else:
            path.write_text(content, encoding="utf-8")


COMMON_VOICE = {"clips/a.mp3": 0, "clips/b.mp3": 1}
KALDI = {"audio/a.wav": 0, "audio/b.wav": 1, "data/x/text": "u2 nan\nu1  one\ttwo\n"}
LIST = {"a.wav": 0, "b.wav": 1, "lists/x.lst": "u1 ROOT/a.wav 500.0 one two\n\nu2\t../b.wav\t750\tnan\n"}
ENTRIES = [
    {"audio_filepath": "a.wav", "more": {"x": '"}'}, "text": "one two"},
    {"text": "nan", "audio_filepath": "b.wav"},
]
LAYOUTS = {
    "Common Voice": ("x.txt", {**COMMON_VOICE, "x.txt": "client_id\tsentence\tpath\n1\tone two\ta.mp3\n1\tnan\tb\n"}),
    "its folder": (".", {**COMMON_VOICE, "train.tsv": "path\tsentence\tage\na.mp3\tone two\nb.mp3\tnan\t\n"}),
    "from a spreadsheet": ("x.csv", {**COMMON_VOICE, "x.csv": 'sep=;\nPath;Sentence\na.mp3;"one two"\nb.mp3;nan\n;\n'}),
    "spontaneous": (
        ".",
        {
            **{"audios/a.mp3": 0, "audios/b.mp3": 1},
            "ss-corpus-en.tsv": "client_id\taudio_file\tprompt\ttranscription\tsplit\n1\ta.mp3\tWhy?\tone two\ttrain\n"
            '2\tc.mp3\tWhy?\tno\ttest\n2\td.mp3\tWhy?\t\tunassigned\n1\tb.mp3\t"How?\tnan\ttrain\n',
        },
    ),
    "FLEURS": (
        "train.tsv",
        {
            **{"audio/train/1.wav": 0, "audio/train/2.wav": 1},
            "train.tsv": '7\t1.wav\t1 "two.\tone two\to n e | t w o |\t8000\tMALE\n'
            "8\t2.wav\tNan!\tnan\tn a n |\t12000\tOTHER\n",
        },
    ),
    "LibriSpeech": (".", {"1/2/1-2-0.flac": 0, "1/2/1-2-1.wav": 1, "1/2/1-2.trans.txt": "1-2-0 one two\n1-2-1 nan\n"}),
    "NeMo": (
        "x.csv",
        {
            **{"a.wav": 0, "b.wav": 1, "b.txt": "nan\n"},
            "x.csv": '{"audio_filepath": "a.wav", "duration": 0.5, "text": "one two"}\n\n'
            '{"audio_filename": "ROOT/b.wav", "text_filepath": "b.txt"}',
        },
    ),
    "NeMo with offsets": (
        "x.json",
        {
            "long.flac": "both",
            "x.json": '{"audio_filepath": "long.flac", "offset": 0, "duration": 0.5, "normalized_text": "one two"}\n'
            '{"audio_filepath": "long.flac", "offset": 0.5, "duration": 0.75, "text": "nan"}\n',
        },
    ),
    "NeMo as an array": ("x.json", {"a.wav": 0, "b.wav": 1, "x.json": json.dumps(ENTRIES)}),
    "NeMo indented": ("x.json", {"a.wav": 0, "b.wav": 1, "x.json": f"// mine\n{json.dumps(ENTRIES, indent=2)}"}),
    "wav2letter": ("lists/x.lst", LIST),
    "its flags": ("x.cfg", {**LIST, "x.cfg": "# run\n--datadir=ROOT/lists\n--train=x.lst\n--valid=dev:x.lst\n"}),
    "Kaldi": ("data/x", {**KALDI, "data/x/wav.scp": "u1 audio/a.wav\nu2 ROOT/audio/b.wav\n"}),
    "Kaldi with commands": (
        "data/x",
        {**KALDI, "data/x/wav.scp": "u1 flac -c -d -s audio/a.wav |\nu2 sox 'ROOT/audio/b.wav' -r 16k -t wav - |\n"},
    ),
    "Kaldi with segments": (
        "data/x/wav.scp",
        {**KALDI, "r.wav": "both", "data/x/wav.scp": "r r.wav", "data/x/segments": "u1 r 0 0.5 0\nu2 r 0.5 -1\n"},
    ),
    "THCHS-30": (
        "train",
        {
            **{"train/A1_0.wav": 0, "train/A1_1.wav": 1, "train/A1_0.wav.trn": "../data/A1_0.wav.trn\n"},
            **{"data/A1_0.wav.trn": "one l = two\nyi1 er4\nii i1\n", "data/A1_1.wav.trn": "nan\nnan2\nn an2\n"},
        },
    ),
}


def laid_out(root, layout):
    name, files = LAYOUTS[layout]
    write(
        root,
        {key: value.replace("ROOT", str(root)) if isinstance(value, str) else value for key, value in files.items()},
    )
    return root / name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_clips(tmp_path, layout):
    rows = Sets(Settings(train_files=[laid_out(tmp_path, layout)])).rows("train")
    assert [(row.text, row.problem) for row in rows] == [(text, None) for text, _ in CLIPS]
    for row, (_, samples) in zip(rows, CLIPS, strict=True):
        np.testing.assert_allclose(load_audio(row.audio, 16000, row.part), samples, atol=1e-4)


def test_common_voices_quotes_are_the_sentences_own(tmp_path):
    sentences = ["One.", '"Never closed', '"Whole"', '"He said ""no""."', 'Five"']
    write(tmp_path, {"x.tsv": "client_id\tpath\tsentence\n" + "".join(f"c\ta.mp3\t{text}\n" for text in sentences)})
    assert [row.text for row in read_manifests([tmp_path / "x.tsv"])] == [*sentences[:3], 'He said "no".', 'Five"']


def test_each_of_kaldis_faults_is_named_and_its_commands_are_never_run(tmp_path, capsys):
    files = {
        "r.wav": "both",
        "wav.scp": f"r r.wav\nc touch {tmp_path}/ran |\nd a.wav\nd b.wav\n",
        "segments": "1 r 0 1.6\n2 r 0 1.8\n3 c 0 1\n4 d 0 1\n5 r 1 0.5\n6 r 0 1 1\n7 x 0 1\n8 r 0 1\n",
        "text": "".join(f"{number} a\n" for number in (1, 2, 3, 4, 5, 6, 7, 9)),
    }
    write(tmp_path, files)
    assert main(["data", "check", str(tmp_path), "--json"]) == 2
    result = json.loads(capsys.readouterr().out)
    assert (result["usable"], result["seconds"], (tmp_path / "ran").exists()) == (1, 1.25, False)
    expected = [
        ("segments", 2, "ends before the clip does"),
        ("wav.scp", 2, "shell command"),
        ("segments", 4, "lines 3 and 4 of wav.scp"),
        ("segments", 5, "a later end"),
        ("segments", 6, "no channel 1"),
        ("segments", 7, "x is not in wav.scp"),
        ("segments", 8, "8 is not in text"),
        ("text", 8, "9 is not in segments"),
    ]
    for row, (name, line, reason) in zip(result["skipped"], expected, strict=True):
        assert (row["file"], row["line"], reason in row["reason"]) == (str(tmp_path / name), line, True)


@pytest.mark.parametrize(
    "text",
    [
        "1\ta.wav\tA\tB\ta\ta |\t9\tMALE\n2\tb.wav\tB\tb\tb |\t9\tMALE\n",
        "audio_file\ttranscription\tsplit\na.mp3\ta\tb\ttrain\nb.mp3\tb\ttrain\nc.mp3\t\t\n",
    ],
)
def test_a_damaged_first_row_is_reported_and_not_passed_over(tmp_path, text):
    write(tmp_path, {"x.tsv": text})
    assert [bool(row.problem) for row in read_manifests([tmp_path / "x.tsv"], "train")] == [True, False]


def test_a_recording_within_a_kaldi_archive(tmp_path):
    write(tmp_path, {"a.wav": 0, "b.wav": 1, "text": "u1 a\nu2 b"})
    first, second = ((tmp_path / name).read_bytes() for name in ("a.wav", "b.wav"))
    (tmp_path / "x.ark").write_bytes(b"u1 " + first + b"u2 " + second)
    write(tmp_path, {"wav.scp": f"u1 x.ark:3\nu2 x.ark:{len(first) + 6}"})
    assert [len(load_audio(row.audio, 16000, row.part)) for row in read_manifests([tmp_path])] == [8000, 12000]


def test_a_folder_of_sets_gives_the_one_that_is_asked_for(tmp_path):
    write(
        tmp_path, {f"{name}.tsv": f"path\tsentence\na.mp3\t{name}\nb.mp3\tmore" for name in ("train", "dev", "other")}
    )
    assert [read_manifests([tmp_path], split)[0].text for split in ("train", "dev")] == ["train", "dev"]
    with pytest.raises(BadInput, match="has no test set, only train and dev"):
        read_manifests([tmp_path], "test")


@pytest.mark.parametrize("above", ["", "LibriSpeech/", "PART.tar/LibriSpeech/"])
def test_librispeechs_root_gives_each_flag_its_own_parts(tmp_path, above):
    parts = ["dev-clean", "dev-other", "test-clean", "train-clean-100", "train-other-500"]
    write(tmp_path, {f"{above.replace('PART', part)}{part}/1/2/1-2.trans.txt": f"1-2-0 {part}" for part in parts})
    found = [[row.text for row in read_manifests([tmp_path], split)] for split in ("dev", "test", "train")]
    assert found == [parts[:2], parts[2:3], parts[3:]]


@pytest.mark.parametrize(
    ("folders", "trained_on"),
    [
        (["TRAIN/a", "TEST/b", "DOC/c"], ["a"]),
        (["wav/train/a", "wav/valid/b", "resource/c"], ["a"]),
        (["train/a", "train_sp/b", "train_dev/c"], ["a"]),
        (["ann", "bo", "dev_patel"], ["ann", "bo", "dev_patel"]),
        (["vox1_dev_wav/a", "vox1_test_wav/b"], None),
    ],
)
def test_other_roots_keep_dev_and_test_out_of_training(tmp_path, folders, trained_on):
    write(tmp_path, {f"{folder}/x.wav": "" for folder in folders})
    if trained_on:
        assert [row.speaker for row in read_manifests([tmp_path], "train")] == trained_on
    else:
        with pytest.raises(BadInput, match="has no train set, only dev and test"):
            read_manifests([tmp_path], "train")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        (".", {"wavs/a.wav": 0, "metadata.csv": "a: one"}, "holds audio, but no transcripts in a known layout"),
        ("dev.tsv", {"dev.tsv": "1\ta.wav\tA\ta\ta |\t9\tMALE\n", "audio/dev.tar.gz": ""}, "dev.tar.gz. Unpack"),
        ("x.tsv", {"x.tsv": "1\ta.wav\t2 ways\n2\tb.wav\tone\n3\tc.wav\ttwo\n"}, "no header"),
    ],
)
def test_what_is_not_a_corpus_yet_is_not_taken_for_one(tmp_path, capsys, name, files, message):
    write(tmp_path, files)
    assert main(["data", "check", str(tmp_path / name)]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(("duration", "seconds"), [(0.5, 0.5), (1.2, 1.25), (1250, 1.25), (-1, 1.25)])
def test_nemos_duration_ends_a_clip_unless_it_is_the_files_own(tmp_path, capsys, duration, seconds):
    entry = {"audio_filepath": "r.wav", "duration": duration, "text": "a"}
    write(tmp_path, {"r.wav": "both", "x.json": json.dumps(entry)})
    assert main(["data", "check", f"{tmp_path}/x.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["seconds"] == seconds


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("flac -cds a.wav", Part()),
        ("../tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 a.wav", Part(channel=1)),
        ("sph2pipe -f wav -c1 -t 1.5:60 a.wav | sox -t wav - -t wav - rate -v 16k trim 1 2", Part(2.5, 4.5, 0)),
        ("sox -t sph a.wav --bits 16 -e signed -c 1 -t wav - remix 2 2>/dev/null", Part(channel=1)),
        ("ffmpeg -v 8 -i a.wav -f wav -acodec pcm_s16le -ar 16000 -ac 1 -", Part()),
        ("ffmpeg -nostdin -ss 1 -i a.wav -t 2 -af 'pan=mono|c0=c1' -f wav pipe:1", Part(1, 3, 1)),
        ("cat a.wav | ffmpeg -i pipe:0 -ss 00:01 -to 2 -map_channel 0.0.0 -f wav -", Part(1, 2, 0)),
        ("sox a.wav -t wav - speed 0.9", "sox's `speed 0.9` may change the audio"),
        ("flac -cd a.wav | sox --vol 0.3 -t wav - -t wav -", "`--vol`"),
        ("sox -r 8000 a.wav -t wav -", "`-r 8000`"),
        ("sox a.wav b.wav -t wav -", "`-t wav -`"),
        ("ffmpeg -i a.wav -af atempo=1.1 -f wav -", "`-af atempo=1.1`"),
        ("ffmpeg -i a.wav -i b.wav -f wav -", "exactly one file"),
        ("ffmpeg -ss 1 -i a.wav -to 3 -f wav -", "`-to 3`"),
        ("cat a.wav | wav-reverberate - -", "`wav-reverberate` is none of"),
        ("sox $DATA/a.wav -t wav -", "needs a shell"),
        ("sph2pipe -c 0 a.wav", "selects no audio"),
    ],
)
def test_a_kaldi_command_is_read_for_its_file_or_refused_by_name(tmp_path, command, outcome):
    write(tmp_path, {"a.wav": 0, "wav.scp": f"u {command} |", "text": "u one"})
    (row,) = read_manifests([tmp_path])
    if isinstance(outcome, Part):
        assert (row.problem, row.audio, row.part) == (None, f"{tmp_path}/a.wav", outcome)
    else:
        assert outcome in row.problem and row.text == "one"


def test_a_file_name_is_found_however_its_accent_is_spelt(tmp_path):
    write(tmp_path, {"cafe\u0301.wav": 0, "x.csv": "wav_filename,transcript\ncaf\xe9.wav,a"})
    assert read_manifests([tmp_path / "x.csv"])[0].audio == str(tmp_path / "cafe\u0301.wav")


def test_data_check_reports_the_folding_and_advises_it(tmp_path, capsys):
    write(tmp_path, {"a.wav": 0, "x.csv": "wav_filename,transcript\na.wav,Ab!", "tokens.txt": "|\na\nb\n"})
    words = ["data", "check", f"{tmp_path}/x.csv", f"--alphabet_config_path={tmp_path}/tokens.txt", "--json"]
    assert main(words) == 2 and "--letter_case lower --punctuation remove" in capsys.readouterr().err
    assert main([*words, "--letter_case=lower", "--punctuation=remove"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["characters"], result["letter_case"], result["punctuation"]) == ("ab", "lower", "remove")


NOISE = st.sampled_from([*'"\t\n,;{}[]|:\\/ -=.\0', "1e999", "nan", "\\ud800", "\\u0000", "٣", "9" * 5000, "[" * 2000])


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), NOISE), max_size=3), st.integers(0, 2))
def test_a_mangled_corpus_is_read_or_refused_and_nothing_else(tmp_path, layout, edits, which):
    path = laid_out(tmp_path, layout)
    texts = [name for name, content in LAYOUTS[layout][1].items() if content not in (0, 1, "both")]
    text = (victim := tmp_path / texts[which % len(texts)]).read_text()
    for place, length, noise in edits:
        text = text[: place % len(text)] + noise + text[place % len(text) + length :]
    victim.write_text(text)
    assert main(["data", "check", str(path)]) in (0, 2)
