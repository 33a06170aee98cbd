"""A real slurmctld, with a slurmd on each of two hosts."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ps_trainer.cluster.slurm import expand_nodes
from tests.platforms.runs import AWKWARD, assert_exported, one_epoch
from tests.processes import PROGRAM, events, program_named, wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node[1-2] CPUs=2 RealMemory=1000
PartitionName=main Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(processes, hosts):
    """Runs one of SLURM's commands, and returns its output."""
    munged, controller, slurmd = map(program_named, ("munged", "slurmctld", "slurmd"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a socket's path must be short
        Path(folder, "key").write_bytes(os.urandom(64))
        Path(folder, "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        Path(folder, "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, but slurmd would look for one
        os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        words = [f"--{option}={folder}/{name}" for option, name in files.items()]
        processes.start("--foreground", "--force", *words, program=[*hosts[0].prefix, munged])
        wait_until(Path(folder, "munge").exists, "munged")
        processes.start("-D", program=[*hosts[0].prefix, controller])
        for number, host in enumerate(hosts, 1):
            Path(folder, f"node{number}").mkdir()
            processes.start("-D", program=[*host.prefix, slurmd])

        def command(*words):
            return subprocess.run([*hosts[0].prefix, *words], capture_output=True, text=True).stdout

        wait_until(lambda: command("sinfo", "--noheader", "--format=%T %D") == "idle 2\n", "both nodes")
        yield command


@pytest.mark.parametrize("limit", ["10:00", pytest.param("2:00", marks=pytest.mark.slow)], ids=["warned", "real limit"])
def test_a_batch_job_shares_its_nodes_with_a_bare_srun_and_resumes_after_its_warning(
    processes, hosts, slurm, speech, tmp_path, limit
):
    # Endless until it has been requeued.
    (tmp_path / "program").write_text(
        f'#!/bin/sh\nexec nice {shlex.join(PROGRAM)} "$@" ${{SLURM_RESTART_COUNT:+--epochs=1}}\n'
    )
    (tmp_path / "program").chmod(0o755)
    (tmp_path / "slurm.yaml").write_text(
        f"launcher: slurm\nname: speech\nnodes: 2\ncpus_per_worker: 1\npartition: main\ntime: '{limit}'\n"
        f"warn_seconds: 20\ndirectives: [--comment=ours]\nsetup: [echo set up]\nprogram: {tmp_path}/program"
    )
    flags = one_epoch(speech, tmp_path, epochs=100000)
    assert "as job 1." in processes.run("launch", "slurm.yaml", *flags, program=hosts[0].program).stdout
    assert "Comment=ours" in slurm("scontrol", "show", "job", "1")

    srun = [*hosts[0].prefix, "srun", "--nodes=2", "--ntasks=2", "--distribution=cyclic", *PROGRAM]
    bare = processes.run("train", *one_epoch(speech, tmp_path / "bare"), program=srun)
    assert "[worker 1] Listening on node2:" in bare.stdout
    assert_exported(tmp_path / "bare", workers=2)

    wait_until(lambda: events(tmp_path / AWKWARD, "epoch_end"), "an epoch")
    if limit == "10:00":
        slurm("scancel", "--signal=USR1", "1")
    wait_until(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", "1"), "the job's second start")
    log = (tmp_path / "speech-1.log").read_text()
    assert log.count("set up") == 2 and "Resuming from" in log
    assert [event["status"] for event in events(tmp_path / AWKWARD, "run_end")] == ["interrupted", "finished"]
    assert_exported(tmp_path, workers=2)


_RANGES = st.lists(
    st.tuples(st.integers(0, 120), st.integers(0, 3), st.integers(1, 4)).map(
        lambda drawn: f"{drawn[0]:0{drawn[2]}d}-{drawn[0] + drawn[1]:0{drawn[2]}d}"
    ),
    min_size=1,
    max_size=3,
).map(lambda ranges: f"[{','.join(ranges)}]")
_NODES = st.one_of(st.just("gpu3"), _RANGES.map("n{}".format), st.builds("rack{}_b{}".format, _RANGES, _RANGES))


@settings(max_examples=40)
@given(st.lists(_NODES, min_size=1, max_size=3).map(",".join))
def test_node_lists_expand_as_scontrol_expands_them(tmp_path, text):
    (tmp_path / "slurm.conf").write_text("ClusterName=test\nSlurmctldHost=localhost\n")
    command = [program_named("scontrol"), "show", "hostnames", text]
    names = subprocess.check_output(command, env={"SLURM_CONF": tmp_path / "slurm.conf"}, text=True).split()
    assert expand_nodes(text) == names
