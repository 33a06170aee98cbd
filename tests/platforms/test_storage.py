import io
import json
import os
import secrets
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ps_trainer.artifacts.record import FolderRefused, RunRecord
from ps_trainer.cli.main import main
from ps_trainer.data.audio import Framing
from ps_trainer.data.cache import FeatureCache, Features
from ps_trainer.data.manifest import read_manifests
from ps_trainer.errors import Failure
from ps_trainer.files import atomic_write, bring, is_folder, names_in, write_text
from ps_trainer.storage import lease, s3, services
from ps_trainer.storage.paths import ObjectPath
from ps_trainer.telemetry.tensorboard import TensorBoard
from tests.corpora import TRAIN_CLIPS, tar_file, tiny_flags, write_tone
from tests.platforms import buckets
from tests.platforms.fake_store import FakeStore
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


def write_bytes(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_objects_are_written_whole_or_not_at_all_and_read_in_parts(folder):
    content = os.urandom(17 << 20)  # both clients send this much in several parts
    write_bytes(folder / "a/b", content)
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
        write_bytes(folder / "x.wav", write_tone(tmp_path / "x.wav", pitch=pitch).read_bytes())
        assert cache.measure(clips[0]) == cache.measure(str(tmp_path / "x.wav"))
        np.testing.assert_equal(cache.read(clips[0]), cache.read(str(tmp_path / "x.wav")))


def test_clips_are_read_from_shards_in_place(folder, tmp_path):
    clip = write_tone(tmp_path / "x.wav")
    pq.write_table(pa.table({"audio": [clip.read_bytes()], "text": ["a"]}), table := io.BytesIO())
    write_bytes(folder / "parquet/train-0.parquet", table.getvalue())
    write_bytes(folder / "tar/train-0.tar", tar_file({"x.txt": "a", "x.wav": clip.read_bytes()}))
    cache = FeatureCache(tmp_path, Features("plain", 1, Framing(16000, 1, 1), lambda samples: samples[:, None]))
    rows = read_manifests([folder / "parquet", folder / "tar"], "train")
    assert [(row.text, cache.measure(row.audio)) for row in rows] == [("a", cache.measure(str(clip)))] * 2


def test_a_live_run_holds_its_folder_and_a_dead_ones_lock_does_not(folder, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)
    write_text(folder / ".lock", "of a run that was killed")
    with RunRecord(folder) as first:
        first.event("one")
        monkeypatch.setattr(lease, "_RENEWALS_MISSED", 1000)
        with pytest.raises(FolderRefused), RunRecord(folder):
            pass
    with RunRecord(folder) as second:
        second.event("two")
    lines = (folder / "events.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["one", "run_end", "two", "run_end"]


@pytest.fixture
def store():
    with FakeStore() as fake:
        buckets.use(fake.variables)
        yield fake


@pytest.fixture(params=["gs", "s3"])
def lock(request, monkeypatch):
    """On SeaweedFS, or on the fake: the emulator of Cloud Storage ignores conditions."""
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    request.getfixturevalue("store") if request.param == "gs" else buckets.use(request.getfixturevalue("servers"))
    return ObjectPath(f"{request.param}://speech/{secrets.token_hex(4)}/.lock")


@pytest.mark.parametrize("left", [None, "", "of a run that was killed"])
def test_of_chiefs_that_all_saw_the_lock_to_be_had_one_gets_it_however_late_the_others_write(lock, left, monkeypatch):
    if left is not None:
        write_text(lock, left)
    leases, write_if = [lease.Lease(lock) for _ in range(6)], ObjectPath.write_if
    all_have_looked, one_has_it, written = threading.Barrier(len(leases)), threading.Event(), []

    def half_are_late(*request):
        if all_have_looked.wait(60) % 2:
            one_has_it.wait(60)
        written.append(is_written := write_if(*request))
        return is_written

    def take(each):
        if is_taken := each.take():
            one_has_it.set()
        return is_taken

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(leases)) as pool:
        patch.setattr(ObjectPath, "write_if", half_are_late)
        holders = [each for each, is_taken in zip(leases, pool.map(take, leases), strict=True) if is_taken]
    for holder in holders:
        holder.release()
    assert (len(holders), sum(written), lock.read_bytes()) == (1, 1, b"")


def test_a_chief_that_lost_its_lock_changes_nothing_more(lock, capsys):
    checkpoint = lock.parent / "checkpoints/step-1.npz"
    with pytest.raises(Failure, match="lost its lock"), RunRecord(lock.parent) as record:
        write_text(checkpoint, "whole")
        while not lock.write_if(b"another chief", lock.stat().version):
            pass
        record.event("after the loss")
        with pytest.raises(Failure, match="lost its lock"):
            checkpoint.unlink()
        write_text(checkpoint, "stale")
    assert sorted(names_in(lock.parent)) == [".lock", "checkpoints/step-1.npz"]
    assert (lock.read_bytes(), checkpoint.read_bytes()) == (b"another chief", b"whole")


@pytest.mark.parametrize("act", ["renew", "release"])
def test_a_takeover_between_a_holders_look_and_its_write_stands(lock, act, monkeypatch):
    holder = lease.Lease(lock)
    assert holder.take()
    write_if = ObjectPath.write_if
    monkeypatch.setattr(
        ObjectPath, "write_if", lambda *request: write_if(lock, b"another", request[2]) and write_if(*request)
    )
    if act == "renew":
        with pytest.raises(Failure, match="lost its lock"):
            holder.renew()
    holder.release()
    assert lock.read_bytes() == b"another"


def test_a_write_whose_answer_was_lost_does_not_cost_the_lock(store, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    holder, store.lost_answers = lease.Lease(ObjectPath("gs://speech/run/.lock")), 1
    assert holder.take()
    holder.release()
    assert not store.lost_answers


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_download_that_is_cut_is_retried_and_never_mixes_two_versions(store, scheme):
    path, content = ObjectPath(f"{scheme}://speech/a"), os.urandom(1 << 20)
    store.put("a", content)
    store.cuts = [100_000] * (7 if scheme == "s3" else 1)
    assert path.read_bytes() == content
    with path.open("rb", 1 << 16) as file:
        store.cuts = [100_000]
        assert (file.seek(9), file.read(), store.cuts) == (9, content[9:], [])
        store.put("a", content[::-1])
        with pytest.raises(Failure, match="was replaced"):
            file.seek(0), file.read()


def test_a_download_that_stays_cut_is_an_outage_and_never_short_content(store, monkeypatch):
    monkeypatch.setattr(s3, "_ATTEMPTS", 2)
    store.put("a", bytes(1000))
    store.cuts = [0] * 2
    with pytest.raises(Failure, match="Cannot reach s3://speech/a"):
        ObjectPath("s3://speech/a").read_bytes()
    store.cuts, store.tells_lengths = [10], False
    with pytest.raises(Failure, match="Only 10 of 1000 bytes"):
        ObjectPath("gs://speech/a").read_bytes(range(1000))


@pytest.mark.parametrize(
    ("scheme", "refusal", "kind", "message"),
    [
        ("s3", (403, "RequestTimeTooSkewed", "Too large a difference."), Failure, "Set this machine's clock"),
        ("s3", (400, "ExpiredToken", "The provided token has expired."), Failure, "expired.*valid credentials"),
        ("s3", (403, "InvalidAccessKeyId", "No such key ID."), Failure, "valid credentials"),
        ("s3", (403, "AccessDenied", "Access Denied"), PermissionError, "or it is missing.*s3:ListBucket"),
        ("gs", (403, "accountDisabled", "The billing account is disabled."), Failure, "billing account"),
        ("gs", (403, "forbidden", "You does not have storage.objects.get access."), PermissionError, "objects.get"),
    ],
)
def test_a_refusal_names_its_own_cause(store, scheme, refusal, kind, message):
    store.refusal, store.may_list = refusal, False
    for request in (ObjectPath.stat, ObjectPath.read_bytes):
        with pytest.raises(kind, match=message):
            request(ObjectPath(f"{scheme}://speech/a"))


def test_with_the_right_to_list_one_prefix_a_missing_object_is_told_from_a_forbidden_one(store):
    store.put("run/a.npz", b"")
    store.refusal = (403, "AccessDenied", "Access Denied")
    for name, kind in {"run/a": FileNotFoundError, "run/b": FileNotFoundError, "run/a.npz": PermissionError}.items():
        with pytest.raises(kind):
            ObjectPath(f"s3://speech/{name}").stat()


def test_a_large_object_travels_in_parts_with_time_for_an_uplink_of_half_a_megabit(folder, tmp_path, monkeypatch):
    import aiohttp

    sent, received, deadlines, request = [], [], [], aiohttp.ClientSession._request

    async def watched(session, method, url, **options):
        body = options.get("data") or b""
        sent.append(len(body.getbuffer() if isinstance(body, io.BytesIO) else body))
        assert (options.get("timeout") or session.timeout).total is None
        response = await request(session, method, url, **options)
        received.append(response.content_length or 0 if method == "GET" else 0)
        return response

    fs = services.connect(folder.url[:2], os.getpid()).fs
    put_file = fs.put_file
    monkeypatch.setattr(aiohttp.ClientSession, "_request", watched)
    monkeypatch.setattr(
        fs, "put_file", lambda *paths, **how: (deadlines.append(how["timeout"]), put_file(*paths, **how))
    )
    write_bytes(folder / "large", content := os.urandom(17 << 20))
    bring(folder / "large", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content and 8 * len(content) / deadlines[0] < 5e5
    assert sum(sent) >= len(content) and max(sent + received) <= 8 << 20 and len(sent) < 15


def test_a_role_that_is_forked_after_its_folder_was_checked_reaches_the_bucket(folder, processes):
    script = (
        "import os, sys; from ps_trainer.files import write_text; from ps_trainer.storage.paths import locate\n"
        "write_text(path := locate(sys.argv[1]), 'parent')\n"
        "if not os.fork(): write_text(path, path.read_bytes().decode() + ' child'); os._exit(0)\n"
        "os.wait(); print(path.read_bytes().decode())"
    )
    ended = processes.run(f"{folder}/a", program=[sys.executable, "-Wignore::DeprecationWarning", "-c", script])
    assert (ended.stdout.strip(), ended.stderr) == ("parent child", "")


def test_s3_takes_its_credentials_from_a_profile(servers, tmp_path):
    (tmp_path / "config").write_text("[profile speech]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
    profile = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_PROFILE": "speech"}
    buckets.use(profile | {"AWS_ENDPOINT_URL": servers["AWS_ENDPOINT_URL"]})
    write_text(path := ObjectPath("s3://speech/by-profile"), "a")
    assert path.read_bytes() == b"a"


def test_tensorboards_events_reach_a_bucket_as_they_grow(folder, tmp_path):
    board = TensorBoard(folder)
    for step in (1, 2):
        board.scalars(step, "train", {"loss": 1 / step})
        board.flush()
    board.close()
    (name,) = names_in(folder)
    bring(folder / name, tmp_path / name)
    assert [point.value for point in EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")] == [1, 0.5]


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
    with pytest.raises(PermissionError, match="secret key"):
        ObjectPath("s3://speech/a").read_bytes()


@pytest.mark.parametrize("folder", ["s3", pytest.param("gs", marks=pytest.mark.slow)], indirect=True)
def test_a_run_lives_in_a_bucket_from_its_audio_to_its_transcripts(folder, processes, speech, tmp_path):
    corpus, run = buckets.upload(speech, f"{folder}/corpus"), folder / AWKWARD
    processes.run("train", *tiny_flags(corpus, epochs=3, max_to_keep=2, checkpoint_dir=run, dev_files=None))
    assert names_in(run / "checkpoints") == ["step-00000024.npz", "step-00000036.npz"]
    last = run / "checkpoints/step-00000036.npz"
    write_bytes(last, last.read_bytes()[:5000])

    again = processes.run("train", *tiny_flags(corpus, epochs=3, checkpoint_dir=run, export_dir=run / "export"))
    assert "cut short" in again.stderr and f"Resuming from {run}/checkpoints/step-00000024.npz" in again.stdout
    assert json.loads((run / "summary.json").read_bytes())["samples"] == 3 * TRAIN_CLIPS
    heard = processes.run("transcribe", "--json", f"--export_dir={run}/export", f"{corpus}/clips/test-000.ogg")
    assert isinstance(json.loads(heard.stdout)["text"], str)
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("process-")]


@pytest.mark.slow
def test_a_chief_that_wakes_after_a_takeover_stops_and_leaves_the_folder_alone(servers, processes, speech, monkeypatch):
    buckets.use(servers)
    run = ObjectPath(f"s3://speech/{secrets.token_hex(4)}")
    chief = processes.start("train", *tiny_flags(speech, epochs=100000, checkpoint_dir=run, dev_files=None))
    chief.wait_for_text("Epoch 2/").signal(signal.SIGSTOP)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.5)
    with RunRecord(run):
        before = set(names_in(run / "checkpoints"))
        chief.signal(signal.SIGCONT)
        assert "lost its lock" in chief.wait(1).stderr
        assert len(set(names_in(run / "checkpoints")) ^ before) <= 1  # a request may have been under way
    assert json.loads((run / "summary.json").read_bytes())["status"] == "finished"
