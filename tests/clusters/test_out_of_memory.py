"""Memory really runs out here, under a limit on the process that trains."""

import signal
import sys

import psutil
import pytest

from tests.corpora import tiny_flags, write_manifest, write_tone
from tests.processes import local_jobs, summary, wait_until

SPARE_BYTES = 2 << 30


@pytest.fixture
def flags(speech, tmp_path):
    """A batch whose first layer's outputs alone take 3 GB."""
    write_tone(tmp_path / "long.wav", seconds=60)
    manifest = write_manifest(tmp_path / "long.csv", [("long.wav", "go")] * 256)
    return tiny_flags(
        speech,
        train_files=manifest,
        dev_files=None,
        test_files=None,
        n_hidden=512,
        train_batch_size=256,
        checkpoint_dir="run",
    )


def test_a_worker_that_cannot_allocate_is_named_with_a_batch_size_to_try(processes, flags, tmp_path):
    jobs = local_jobs(chief=1, ps=1, worker=1)
    ps = processes.start_role(jobs, "ps", 0)
    # oneDNN, which TensorFlow uses on some CPUs, crashes where an allocation fails. That is the next test's case.
    plain = {"TF_ENABLE_ONEDNN_OPTS": "0"}
    worker = processes.start_role(jobs, "worker", 0, *flags, env=plain).wait_for_text("Ready")
    (trainer,) = psutil.Process(worker.popen.pid).children()
    trainer.rlimit(psutil.RLIMIT_AS, [trainer.memory_info().vms + SPARE_BYTES] * 2)
    chief = processes.start_role(jobs, "chief", 0, *flags)
    for role in (chief, worker, ps):
        role.wait(1)
    assert "Worker 0 ran out of memory with --train_batch_size 256. Try --train_batch_size 128" in chief.stderr
    assert "checkpoint" not in chief.stderr
    assert summary(tmp_path / "run")["status"] == "failed"


def test_a_crash_under_an_address_space_limit_is_put_down_to_it(processes, speech):
    run = processes.start("train", *tiny_flags(speech, checkpoint_dir="run"))
    command = psutil.Process(run.popen.pid)
    command.rlimit(psutil.RLIMIT_AS, [1 << 40] * 2)
    wait_until(command.children, "the process that trains")[0].send_signal(signal.SIGSEGV)
    assert "The likely cause is `ulimit -v`. This process ran out of memory" in run.wait(1).stderr


def test_a_model_too_large_to_make_is_reported_as_memory(processes, speech):
    run = processes.run("train", *tiny_flags(speech, n_hidden=10**12, checkpoint_dir="run"), exit_code=1)
    assert "ran out of memory" in run.stderr and "--n_hidden" in run.stderr


def test_a_kill_that_the_kernel_counts_is_reported_as_memory(processes, speech):
    """The kill is real. The kernel's count of its own kills is a stand-in: a real one would endanger the host."""
    code = """
import itertools, sys
from ps_trainer.cli.main import main
from ps_trainer.roles import supervisor
supervisor.kernel_memory_kills = itertools.count().__next__
sys.exit(main())
"""
    run = processes.start("train", *tiny_flags(speech, checkpoint_dir="run"), program=[sys.executable, "-c", code])
    wait_until(psutil.Process(run.popen.pid).children, "the process that trains")[0].kill()
    assert "ran out of memory with --train_batch_size 4. Try --train_batch_size 2" in run.wait(1).stderr
