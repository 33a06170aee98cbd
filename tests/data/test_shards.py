"""The same two clips in Parquet files, tar files and Lhotse's manifests."""

import gzip
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.data import archives
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.data.cache import FeatureCache, Features
from ps_trainer.data.manifest import read_corpus, splits_in
from ps_trainer.data.rows import Reading
from ps_trainer.data.sets import Sets
from ps_trainer.errors import BadInput
from tests.corpora import PEER_PYTHON, encoded, tar_file, tone

TEXTS, CLIPS = ["one two", "nan"], [tone(0.5, pitch=300), tone(0.75, pitch=700)]
FILES = [encoded(CLIPS[0], "WAV"), encoded(CLIPS[1], "FLAC")]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parquet(path, files=FILES, group=1, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    audio = pa.array([{"bytes": each, "path": f"{number}.wav"} for number, each in enumerate(files)], kind)
    pq.write_table(pa.table({"audio": audio, **(columns or {"text": TEXTS})}), path, row_group_size=group)
    return path


def rows_of(path):
    return list(read_corpus(path, "train", Reading(needs_text=True)))


def assert_the_two_clips(path, speaker=""):
    rows = rows_of(path)
    assert [(row.text, row.speaker, row.problem) for row in rows] == [(text, speaker, None) for text in TEXTS]
    for row, clip in zip(rows, CLIPS, strict=True):
        np.testing.assert_allclose(load_audio(row.audio, 16000, row.part), clip, atol=1e-4)


def indexed(path, cache):
    features = Features("plain", 1, Framing(16000, 1, 1), lambda samples: samples[:, None])
    return Sets(Settings(train_files=[path])).index("train", FeatureCache(cache, features).measure, quiet=True)


@pytest.fixture(scope="module")
def written_by_their_libraries(tmp_path_factory):
    if not PEER_PYTHON.exists():
        pytest.skip("needs Lhotse and WebDataset, which scripts/install-test-platforms.sh installs")
    root, both = tmp_path_factory.mktemp("shards"), np.concatenate(CLIPS)
    soundfile.write(root / "stereo.wav", np.stack([both[::-1], both], 1), 16000)
    for number, clip in enumerate(CLIPS):
        soundfile.write(root / f"{number}.wav", clip, 16000)
    subprocess.run([PEER_PYTHON, "-P", Path(__file__).with_name("shard_writers.py"), root], check=True)
    return root


@pytest.mark.xdist_group("shards")
@pytest.mark.parametrize("name", ["pair", "pair/x_recordings_train.jsonl.gz", "cuts", "trimmed", "shar", "web"])
def test_what_lhotse_and_webdataset_write(written_by_their_libraries, name):
    assert_the_two_clips(written_by_their_libraries / name, "7")


@pytest.mark.xdist_group("shards")
def test_cuts_whose_audio_lhotse_would_compute_are_unusable(written_by_their_libraries):
    faster, padded = (row.problem for row in rows_of(written_by_their_libraries / "perturbed"))
    assert "the transform Speed" in faster
    assert "a MixedCut is not read" in padded


def test_lhotse_never_runs_a_command_and_reports_each_bad_line(tmp_path):
    write(tmp_path / "a.flac", FILES[1])
    sources = [("command", "flac -c -d -s a.flac"), ("command", "touch ran"), ("url", "https://example.org/a.wav")]
    recordings = [
        {"id": number, "duration": 0.75, "sources": [{"type": kind, "channels": [0], "source": source}]}
        for number, (kind, source) in enumerate(sources)
    ]
    speech = [{"id": "u", "recording_id": number, "start": 0, "duration": 0.75, "text": "a"} for number in range(4)]
    speech += [speech[0] | {"start": "soon"}, speech[0] | {"text": "\ud800"}, speech[0] | {"channel": 1}]
    write(tmp_path / "recordings.jsonl", json.dumps(recordings, indent=2))
    write(tmp_path / "supervisions.jsonl", "\r\n".join([*map(json.dumps, speech), "", "{"]))
    first, *others = rows_of(tmp_path / "supervisions.jsonl")
    assert (first.audio, first.problem) == (str(tmp_path / "a.flac"), None)
    causes = ["never run", "type url", "recording, 3, is missing", "start is wrong", "text is", "no channel 1", "JSON"]
    assert [cause in row.problem for cause, row in zip(causes, others, strict=True)] == [True] * len(causes)
    (tmp_path / "recordings.jsonl").unlink()
    with pytest.raises(BadInput, match="their recordings are not beside it"):
        rows_of(tmp_path / "supervisions.jsonl")


@pytest.mark.parametrize("group", [1, 100])
def test_parquet(tmp_path, group):
    columns = {"raw_transcription": ["One, two.", "Nan!"], "transcription": ["one  two", "nan"], "speaker_id": [7, 7]}
    assert_the_two_clips(parquet(tmp_path / "a#1.parquet", group=group, **columns), "7")


def test_parquet_with_plain_bytes_or_only_paths(tmp_path):
    pq.write_table(pa.table({"wav": FILES, "Sentence": TEXTS}), tmp_path / "plain.parquet")
    assert_the_two_clips(tmp_path / "plain.parquet")
    for number, content in enumerate(FILES):
        write(tmp_path / f"{number}.wav", content)
    assert_the_two_clips(parquet(tmp_path / "links.parquet", [None, None]))


def test_each_row_group_is_read_once(tmp_path, monkeypatch):
    path, reads = parquet(tmp_path / "a.parquet", FILES * 100, 100, text=TEXTS * 100), []
    read = pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *of, **how: reads.append(of[1:]) or read(*of, **how))
    assert len(indexed(path, tmp_path)) == 200
    assert sorted(group for group, columns in reads if columns == ["audio.bytes"]) == [0, 1]


def test_a_corpus_is_the_same_packed_or_not_and_a_new_shard_is_noticed(tmp_path):
    members = {"a.wav": FILES[0], "a.txt": TEXTS[0], "b.flac": FILES[1], "b.txt": TEXTS[1]}
    for name, content in members.items():
        write(tmp_path / name, content)
    loose = write(tmp_path / "x.csv", "wav_filename,transcript\na.wav,one two\nb.flac,nan")
    paths = [loose, write(tmp_path / "x.tar", tar_file(members)), parquet(tmp_path / "x.parquet")]
    assert len({indexed(path, tmp_path).digest for path in paths}) == 1
    assert indexed(parquet(paths[2], FILES[::-1]), tmp_path).seconds.tolist() == [0.75, 0.5]


def test_a_bad_clip_in_a_shard_is_skipped_alone(tmp_path):
    corpus = indexed(parquet(tmp_path / "x.parquet", [FILES[0], None, b"junk"], 3, text=["a", "b", "c"]), tmp_path)
    assert [skipped.line for skipped in corpus.skipped] == [2, 3]
    members = {"a.wav": FILES[0], "a.txt": "a", "b.wav": FILES[0][:5000], "b.txt": "b"}
    members |= {"c.wav": FILES[0], "c.txt": b"\xe9", "d.wav": FILES[0], "d.json": "[]", "e.wav": b"", "e.1.wav": b""}
    corpus = indexed(write(tmp_path / "x.tar", tar_file(members)), tmp_path)
    causes = ["cut short", "not UTF-8", "one object", "the same name"]
    assert [cause in each.reason for cause, each in zip(causes, corpus.skipped, strict=True)] == [True] * 4


def test_a_tar_file_as_people_make_it(tmp_path):
    first = {"./a.txt": "\ufeffone two\r\n", "./._a.wav": b"\0\5", "./README": "x", "./a.WAV": FILES[0]}
    second = {"é" * 80 + "/b.flac": FILES[1], "é" * 80 + "/b.json": '{"text": "nan"}'}
    assert_the_two_clips(write(tmp_path / "joined.tar", tar_file(first) + tar_file(second)))


@given(st.lists(st.binary(max_size=1500), min_size=1, max_size=4), st.data())
def test_a_tar_file_is_listed_whole_or_refused(contents, data):
    whole = tar_file({f"{number}.wav": content for number, content in enumerate(contents)})
    members = list(archives.tar_members("x.tar", io.BytesIO(whole)))
    assert [whole[each.start : each.start + each.size] for each in members] == contents
    cut = data.draw(st.integers(0, members[-1].start + members[-1].size + tarfile.BLOCKSIZE - 1))
    with pytest.raises(BadInput, match="cut short"):
        list(archives.tar_members("x.tar", io.BytesIO(whole[:cut])))


@pytest.mark.parametrize("name", [".", "bucket1", "bucket1/sharded_manifests/manifest_3.json"])
def test_tarred_nemo(tmp_path, name):
    write(tmp_path / "bucket1/audio_3.tar", tar_file({"_data_x.flac": encoded(np.concatenate(CLIPS), "FLAC")}))
    entries = [
        {"audio_filepath": "_data_x.wav", "offset": 0, "duration": 0.5, "text": "one two", "shard_id": 3},
        {"audio_filepath": "_data_x-sub1.wav", "offset": 0.5, "duration": 0.75, "text": "nan", "shard_id": 3},
    ]
    write(tmp_path / "bucket1/tarred_audio_manifest.json", json.dumps(entries[0]))
    for manifest in ("tarred_audio_manifest_version_1.json", "sharded_manifests/manifest_3.json"):
        write(tmp_path / "bucket1" / manifest, "\n".join(map(json.dumps, entries)))
    assert_the_two_clips(tmp_path / name)


def test_shards_fall_into_the_sets_that_they_are_named_for(tmp_path):
    for name in ("train", "validation", "test", "invalidated"):
        parquet(tmp_path / f"sw/{name}-00000-of-00001.parquet", text=TEXTS if name == "train" else [name] * 2)
    write(tmp_path / "sample.wav", FILES[0])
    assert splits_in(tmp_path / "sw") == ["test", "train", "dev"]
    assert_the_two_clips(tmp_path)
    parquet(tmp_path / "yo/train-00000-of-00001.parquet")
    with pytest.raises(BadInput, match="2 subsets, such as sw and yo"):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.tar.gz", gzip.compress(tar_file({"a.wav": b""})), "Run gunzip"),
        ("x.tar", tar_file({"a.wav": b""}), "no transcripts beside its clips"),
        ("x.tar", b"text", "not a tar file"),
        ("x.parquet", b"PAR1", "not a Parquet file"),
        ("x.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("x.parquet", pa.table({"text": ["a"]}), "no column of audio"),
        ("x.parquet", pa.table({"a": [b""], "b": [b""]}), r"several columns of bytes \(a, b\)"),
        ("x.parquet", pa.table({"audio": [b""], "words": ["a"]}), "no column of transcripts among audio, words"),
    ],
    ids=range(8),
)
def test_a_shard_that_cannot_be_read_is_named_with_the_fix(tmp_path, name, content, message):
    write(tmp_path / name, content) if isinstance(content, bytes) else pq.write_table(content, tmp_path / name)
    with pytest.raises(BadInput, match=message):
        rows_of(tmp_path)


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    path = parquet(tmp_path / "x.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(BadInput, match="parquet extra"):
        rows_of(path)
