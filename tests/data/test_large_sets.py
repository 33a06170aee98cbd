"""With the limits lowered, the few clips of `speech` are a large set."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.artifacts.state import CorpusIdentity
from ps_trainer.data import archives, cache, cached_sets, first_use, large_sets, sets
from ps_trainer.data.corpus import UnusableSet
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.row_table import RowTable
from ps_trainer.data.rows import Part, Row
from ps_trainer.errors import Failure
from ps_trainer.tasks.registry import create_task
from tests.corpora import TRAIN_CLIPS, copy_demo, tar_file, tiny_settings, write_tone
from tests.data.test_shards import parquet


@pytest.fixture
def corpus_in(tmp_path, monkeypatch):
    monkeypatch.setattr(large_sets, "MOST_EXAMINED", 10)
    monkeypatch.setattr(large_sets, "_SAMPLED_ROWS", 4)
    monkeypatch.setattr(cached_sets, "LEAST_SHELVED_CLIPS", 5)
    copy_demo(tmp_path)

    def index(path="train.csv", **changes):
        settings = tiny_settings(
            tmp_path, **{"train_files": [tmp_path / path], "cache_dir": tmp_path / "c/c"} | changes
        )
        return (task := create_task(settings)), task.corpus("train")

    (tmp_path / "c").mkdir()
    return index


@pytest.fixture
def decoded(monkeypatch):
    paths, decode = [], cache._decoded
    monkeypatch.setattr(cache, "_decoded", lambda path, *rest: paths.append(path) or decode(path, *rest))
    return paths


def add_rows(manifest, *lines):
    manifest.write_text(manifest.read_text() + "".join(f"{line}\n" for line in lines))


def all_usable(corpus):
    return corpus.usable(np.arange(len(corpus)))


TEXT = st.text(st.characters(exclude_categories=()))
PARTS = st.builds(
    Part, st.floats(0, 9), st.none() | st.floats(9, 99), st.none() | st.integers(0, 1), speed=st.just(0.9)
)
MANIFESTS = st.sampled_from([Path("/a/train.csv"), Path("b.csv")])
AUDIO = st.builds(str.__add__, st.sampled_from(["", "/a/"]), TEXT)


@given(
    st.lists(st.builds(Row, MANIFESTS, st.integers(0, 9), AUDIO, TEXT, st.none() | st.just("bad"), PARTS, TEXT, TEXT))
)
def test_a_table_gives_back_its_rows(rows):
    table = RowTable.of(rows)
    assert list(table) == [table[index] for index in range(-len(rows), 0)] == rows
    assert list(table[1::2][::-1]) == rows[1::2][::-1]


def test_only_a_sample_is_decoded_before_training_and_the_lengths_are_right(corpus_in, decoded):
    _, corpus = corpus_in()
    assert (len(corpus), corpus.is_examined, len(decoded)) == (TRAIN_CLIPS, False, 4)
    _, examined = corpus_in(limit_train=10)
    by_line = dict(zip((row.line for row in corpus.rows), corpus.frames, strict=True))
    assert examined.is_examined and [by_line[row.line] for row in examined.rows] == list(examined.frames)


def test_a_second_start_reads_no_manifest_and_no_clip(corpus_in, decoded, monkeypatch):
    _, first = corpus_in()
    decoded.clear()
    monkeypatch.setattr(sets, "read_corpus", None)
    task, second = corpus_in()
    assert (list(second.rows), second.digest, decoded) == (list(first.rows), first.digest, [])
    assert task.alphabet.labels == sorted({character for row in first.rows for character in row.text})


def test_the_index_is_made_again_when_anything_that_it_came_from_changes(corpus_in, tmp_path):
    digests = [corpus_in()[1].digest]
    for change in (
        lambda: add_rows(tmp_path / "train.csv", "later.wav,0,one", "clips/dev-000.ogg,0,two"),
        lambda: write_tone(tmp_path / "later.wav"),
        lambda: shutil.move(write_tone(tmp_path / "other.wav", 3), tmp_path / "clips/train-001.ogg"),
    ):
        change()
        digests.append(corpus_in()[1].digest)
    digests += [corpus_in(**each)[1].digest for each in ({"letter_case": "upper"}, {"limit_train": 30})]
    assert len(set(digests)) == 6


def test_a_file_that_is_added_to_a_kaldi_folder_is_noticed(corpus_in, tmp_path):
    rows = read_manifests([tmp_path / "train.csv"])
    (kaldi := tmp_path / "kaldi").mkdir()
    (kaldi / "wav.scp").write_text("".join(f"u{row.line} {row.audio}\n" for row in rows))
    (kaldi / "text").write_text("".join(f"u{row.line} {row.text}\n" for row in rows))
    assert corpus_in("kaldi")[1].rows[0].speaker != "ann"
    (kaldi / "utt2spk").write_text("".join(f"u{row.line} ann\n" for row in rows))
    assert corpus_in("kaldi")[1].rows[0].speaker == "ann"


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content.replace(b"one", b"two"), bytes.upper]
)
def test_a_damaged_index_is_made_again(corpus_in, tmp_path, damage):
    rows = list(corpus_in()[1].rows)
    (path,) = tmp_path.glob("c/c/index-*/*.index")
    path.write_bytes(damage(path.read_bytes()))
    assert list(corpus_in()[1].rows) == rows


def test_hosts_agree_whatever_their_paths_and_caches(corpus_in, tmp_path):
    copy_demo(tmp_path / "elsewhere")
    assert corpus_in()[1].digest == corpus_in("elsewhere/train.csv", cache_dir=tmp_path / "d", cache_limit=0)[1].digest
    assert not list(tmp_path.glob("d/*/*.index"))


def test_processes_that_start_together_build_it_once(corpus_in, monkeypatch):
    builds, build = [], large_sets._measured
    monkeypatch.setattr(large_sets, "_measured", lambda *arguments: builds.append(1) or build(*arguments))
    threads = [threading.Thread(target=corpus_in) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert builds == [1]


def test_what_a_header_cannot_show_is_found_on_first_use(corpus_in, tmp_path):
    (tmp_path / "cut.wav").write_bytes(write_tone(tmp_path / "whole.wav", 2).read_bytes()[:30000])
    shutil.copy(tmp_path / "clips/dev-000.ogg", tmp_path / "copy.ogg")
    add_rows(tmp_path / "train.csv", "cut.wav,0,one", "gone.wav,0,one", "whole.wav,0,", "copy.ogg,0,one")
    task, corpus = corpus_in(max_duration=30)
    assert [(each.line, "cannot read" in each.reason) for each in corpus.skipped] == [(49, True)]
    corpus.first_use.hold_out(task.corpus("dev").sounds.view("<i8"))
    assert list(all_usable(corpus)) == list(range(TRAIN_CLIPS))
    reasons = {corpus.first_use.rows[number].line: reason for number, reason in corpus.first_use.left_out.items()}
    assert reasons == {
        48: f"{tmp_path}/cut.wav is cut short",
        50: "the transcript is empty or missing",
        51: first_use.HELD_OUT,
    }
    assert list(corpus.first_usable([np.array([46, 47]), np.array([48]), np.array([0, 46])], 0)) == [0]


def test_strict_examines_every_row_and_many_bad_rows_stop_the_run_at_once(corpus_in, tmp_path, decoded):
    add_rows(tmp_path / "train.csv", "clips/train-000.ogg,0,")
    with pytest.raises(UnusableSet, match="1 unusable of 47 rows"):
        corpus_in(strict=True)
    (tmp_path / "alphabet.txt").write_text("q\n")
    with pytest.raises(UnusableSet, match="4 unusable of the 4 rows that were tried"):
        corpus_in(alphabet_config_path=tmp_path / "alphabet.txt")


def test_a_corpus_that_vanishes_stops_the_run(corpus_in, tmp_path, monkeypatch):
    monkeypatch.setattr(first_use, "_MOST_UNREADABLE_IN_A_ROW", 20)
    _, corpus = corpus_in()
    shutil.rmtree(tmp_path / "clips")
    with pytest.raises(Failure, match="Check that the corpus is still there"):
        all_usable(corpus)


def test_a_whole_batch_of_bad_rows_does_not(corpus_in, tmp_path, monkeypatch):
    monkeypatch.setattr(first_use, "_MOST_UNREADABLE_IN_A_ROW", 1)
    add_rows(tmp_path / "train.csv", *["clips/train-000.ogg,0,"] * 2)
    assert len(all_usable(corpus_in()[1])) == TRAIN_CLIPS


def test_a_clip_ends_at_its_stated_duration(corpus_in, tmp_path):
    write_tone(tmp_path / "long.wav", 3)
    lines = [json.dumps({"audio_filepath": "long.wav", "duration": 1 + n / 10, "text": "a"}) for n in range(12)]
    (tmp_path / "nemo.json").write_text("\n".join(lines))
    task, corpus = corpus_in("nemo.json")
    assert list(task.collate(corpus, all_usable(corpus))[1]) == list(corpus.frames)


@pytest.mark.parametrize("limit", [None, 0])
@pytest.mark.parametrize("rows", [0, 8])
def test_a_clip_is_decoded_once_for_a_batch_and_only_then(corpus_in, decoded, limit, rows):
    task, corpus = corpus_in(cache_limit=limit, limit_train=rows)
    for epoch in range(2):
        decoded.clear()
        task.collate(corpus, corpus.usable(np.array([1, 2])), epoch)
        assert sorted(decoded) == [row.audio for row in corpus.rows[1:3] if limit == 0 or not epoch]


def test_shards_give_their_lengths_and_a_row_group_is_cached_whole(corpus_in, tmp_path, decoded):
    _, plain = corpus_in()
    files, texts = [Path(row.audio).read_bytes() for row in plain.rows], [row.text for row in plain.rows]
    members = {f"{n}.{kind}": each[n] for n in range(len(files)) for kind, each in (("ogg", files), ("txt", texts))}
    (tmp_path / "all.tar").write_bytes(tar_file(members))
    parquet(tmp_path / "all.parquet", files, 10, text=texts)
    (_, tarred), (_, corpus) = corpus_in("all.tar"), corpus_in("all.parquet")
    assert tarred.digest == corpus.digest == plain.digest
    decoded.clear()
    corpus.usable(np.array([13]))
    corpus.first_use._filler.shutdown()
    assert sorted(decoded) == [row.audio for row in corpus.rows if archives.read_together(row.audio)[1] == "1"]


def test_a_run_whose_set_was_examined_resumes_on_the_same_set_unexamined():
    then = CorpusIdentity(digest="a", clips=30000)
    now, more = (CorpusIdentity(digest="b", clips=clips, is_examined=False) for clips in (30050, 60000))
    assert (then.differs_from(now), then.differs_from(more), now.differs_from(now)) == (False, True, False)
    assert now.differs_from(now.model_copy(update={"digest": "c"}))
