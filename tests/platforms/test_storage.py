import io
import json
import os
import secrets

import numpy as np
import pytest

from ps_trainer.artifacts import folders
from ps_trainer.artifacts.record import FolderRefused, RunRecord
from ps_trainer.cli.main import main
from ps_trainer.data.audio import Framing
from ps_trainer.data.cache import FeatureCache, Features
from ps_trainer.data.manifest import read_manifests
from ps_trainer.errors import Failure
from ps_trainer.files import atomic_write, is_folder, names_in, write_text
from ps_trainer.storage.paths import ObjectPath
from tests.corpora import TRAIN_CLIPS, tiny_flags, write_tone
from tests.platforms import buckets
from tests.platforms.runs import AWKWARD
from tests.processes import Processes

pytestmark = pytest.mark.xdist_group("storage")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Processes(folder := tmp_path_factory.mktemp("servers")) as processes:
        yield buckets.start_gcs(processes, folder) | buckets.start_s3(processes, folder)


@pytest.fixture(params=["gs", "s3"])
def folder(request, servers):
    buckets.use(servers)
    return ObjectPath(f"{request.param}://speech/{secrets.token_hex(4)} 中 #?%20")


def test_objects_are_written_whole_or_not_at_all_and_read_in_parts(folder):
    content = os.urandom(9 << 20)  # both clients send this much in several parts
    with atomic_write(folder / "a/b") as file:
        file.write(content)
    with pytest.raises(ZeroDivisionError), atomic_write(folder / "a/cut short") as file:
        file.write(bytes(1 // file.write(b"")))
    assert (names_in(folder), names_in(folder / "b")) == (["a/b"], [])
    assert is_folder(folder.parent) and not is_folder(folder / "a/b")  # the first is the bucket itself
    with (folder / "a/../a/b").open("rb") as file:
        assert (file.read(3), file.seek(-5, 2), file.read()) == (content[:3], len(content) - 5, content[-5:])
    (folder / "a/b").unlink()
    with pytest.raises(FileNotFoundError):
        (folder / "a/b").read_bytes()


def test_manifests_find_their_clips_and_the_cache_notices_a_new_version(folder, tmp_path):
    write_text(folder / "lists/a.csv", f"\ufeffwav_filename,transcript\r\n../x.wav,a\r\n{folder}/y.wav,b\r\n/z.wav,c")
    clips = [row.audio for row in read_manifests([folder / "lists/a.csv"])]
    assert clips == [f"{folder}/x.wav", f"{folder}/y.wav", "/z.wav"]
    cache = FeatureCache(tmp_path, Features("plain", 1, Framing(16000, 1, 1), lambda samples: samples[:, None]))
    for pitch in (440, 880):
        (folder / "x.wav").upload(io.BytesIO(write_tone(tmp_path / "x.wav", pitch=pitch).read_bytes()))
        assert cache.measure(clips[0]) == cache.measure(str(tmp_path / "x.wav"))
        np.testing.assert_equal(cache.read(clips[0]), cache.read(str(tmp_path / "x.wav")))


def test_a_live_run_holds_its_folder_and_a_dead_ones_lock_does_not(folder, monkeypatch):
    monkeypatch.setattr(folders, "RENEW_SECONDS", 0.2)
    write_text(folder / ".lock", "of a run that was killed")
    with RunRecord(folder) as first:
        first.event("one")
        monkeypatch.setattr(folders, "_RENEWALS_MISSED", 1000)
        with pytest.raises(FolderRefused), RunRecord(folder):
            pass
    with RunRecord(folder) as second:
        second.event("two")
    lines = (folder / "events.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["one", "run_end", "two", "run_end"]


def test_mistakes_are_named_before_training(folder, speech, capsys):
    assert main(["train", *tiny_flags(speech, train_files=folder / "no.csv", checkpoint_dir=folder)]) == 2
    assert f"--train_files: cannot read {folder}/no.csv: No such file" in capsys.readouterr().err
    assert main(["train", *tiny_flags(speech, checkpoint_dir=f"{folder.url[:5]}no-such-bucket/run")]) == 2
    assert "Make the bucket first" in capsys.readouterr().err


def test_an_outage_is_not_taken_for_a_missing_file(servers):
    buckets.use(servers | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_MAX_ATTEMPTS": "1"})
    with pytest.raises(Failure, match="Cannot reach s3://speech/a"):
        ObjectPath("s3://speech/a").read_bytes()
    buckets.use(servers | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    with pytest.raises(PermissionError):
        ObjectPath("s3://speech/a").read_bytes()


@pytest.mark.parametrize("folder", ["s3", pytest.param("gs", marks=pytest.mark.slow)], indirect=True)
def test_a_run_lives_in_a_bucket_from_its_audio_to_its_transcripts(folder, processes, speech, tmp_path):
    corpus, run = buckets.upload(speech, f"{folder}/corpus"), folder / AWKWARD
    processes.run("train", *tiny_flags(corpus, epochs=3, max_to_keep=2, checkpoint_dir=run, dev_files=None))
    assert names_in(run / "checkpoints") == ["step-00000024.npz", "step-00000036.npz"]
    last = run / "checkpoints/step-00000036.npz"
    last.upload(io.BytesIO(last.read_bytes()[:5000]))

    again = processes.run("train", *tiny_flags(corpus, epochs=3, checkpoint_dir=run, export_dir=run / "export"))
    assert "cut short" in again.stderr and f"Resuming from {run}/checkpoints/step-00000024.npz" in again.stdout
    assert json.loads((run / "summary.json").read_bytes())["samples"] == 3 * TRAIN_CLIPS
    heard = processes.run("transcribe", "--json", f"--export_dir={run}/export", f"{corpus}/clips/test-000.ogg")
    assert isinstance(json.loads(heard.stdout)["text"], str)
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("process-")]
