import shutil

import pytest

from ps_trainer.data.large_sets import MOST_EXAMINED
from ps_trainer.data.manifest import read_manifests
from tests.clusters.lab import under
from tests.corpora import tiny_flags, write_manifest, write_tone
from tests.processes import local_jobs, summary


def test_rows_that_workers_find_unusable_or_held_out_are_left_out_and_reported(processes, speech, tmp_path):
    (tmp_path / "cut.wav").write_bytes(write_tone(tmp_path / "short.wav", 0.1).read_bytes()[:2000])
    copy = shutil.copy(speech / "clips/dev-000.ogg", tmp_path / "copy.ogg")
    texts = " ".join(row.text for row in read_manifests([speech / "dev.csv"]))
    rows = [("short.wav", "o"), ("cut.wav", "o"), (copy, "one"), *[("short.wav", "o")] * MOST_EXAMINED]
    (tmp_path / "alphabet.txt").write_text("\n".join(set(texts + "one")))
    changes = {"train_files": write_manifest(tmp_path / "large.csv", rows), "test_files": None, "epochs": 1}
    flags = tiny_flags(speech, **changes, train_batch_size=256, scheme="local", alphabet_config_path="alphabet.txt")
    output = processes.run("launch", "1:2:0", *flags, "--checkpoint_dir=run").output
    result = summary(tmp_path / "run")
    assert (result["samples"], result["clips_in_common"]) == (MOST_EXAMINED + 1, 1)
    assert [(row["line"], row["reason"]) for row in result["skipped"]] == [(3, f"{tmp_path}/cut.wav is cut short")]
    assert "large.csv, line 4: it is in the dev or test set too" in output


@pytest.mark.slow
@under(None)
def test_workers_cache_about_their_own_share(processes, real_corpora, tmp_path, scheme):
    jobs = local_jobs(chief=1, ps=int(scheme != "allreduce"), worker=3)
    changes = {"dev_files": None, "test_files": None, "audio_sample_rate": 8000, "train_batch_size": 16, "epochs": 3}
    flags = tiny_flags(real_corpora / "fsdd", **changes, scheme=scheme, checkpoint_dir="run")
    tasks = [(job, index) for job in jobs for index in range(len(jobs[job]))]
    for command in [processes.start_role(jobs, *task, *flags, "--cache_dir={}{}".format(*task)) for task in tasks]:
        command.wait()
    assert summary(tmp_path / "run")["samples"] == 3 * 2400
    # Each clip has an entry of 16 bytes for its length, and one more if its features are there.
    cached = [sum(path.stat().st_size for path in tmp_path.glob(f"worker{n}/*/*.keys")) / 16 - 2400 for n in range(3)]
    assert 2400 <= sum(cached) < 2 * 2400
