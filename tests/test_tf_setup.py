import os
import subprocess
import sys

import pytest

from ps_trainer import tf_setup


@pytest.mark.parametrize(("asked", "given"), [("1", "2"), ("6", "6"), ("0", "4"), ("", "4")])
def test_a_step_never_gets_the_single_thread_that_it_would_hang_on(asked, given, monkeypatch):
    monkeypatch.setattr(tf_setup, "usable_cpus", lambda: 4)
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", asked)
    tf_setup.start_tensorflow(gpus=False)
    assert os.environ["TF_NUM_INTEROP_THREADS"] == given


@pytest.mark.parametrize(("trains", "threads"), [(True, "4"), (False, "2")])
def test_a_task_that_does_not_train_leaves_half_of_the_cpus_to_a_worker(trains, threads, monkeypatch):
    monkeypatch.setattr(tf_setup, "usable_cpus", lambda: 4)
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    tf_setup.start_tensorflow(gpus=False, trains=trains)
    assert os.environ["TF_NUM_INTRAOP_THREADS"] == threads


def test_a_containers_quota_limits_the_cpus(tmp_path):
    """In a mount namespace, with the file that a container of half a CPU sees."""
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && "$@"', tmp_path]
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run([*inside, "true"]).returncode:
        pytest.skip("needs two cores and a mount namespace")
    program = "from ps_trainer.processes import usable_cpus; print(usable_cpus())"
    assert subprocess.check_output([*inside, sys.executable, "-c", program], text=True) == "1\n"
