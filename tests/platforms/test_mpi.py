import re
import signal

import pytest

from tests.platforms.runs import AWKWARD, assert_exported, one_epoch
from tests.platforms.sshd import start_sshd
from tests.processes import PROGRAM, program_named, summary

OPEN_MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def listening(process):
    return dict(re.findall(r"\[(\w+ \d)\] Listening on ([\d.]+):", process.stdout))


@pytest.mark.parametrize("family", ["mpich", pytest.param("openmpi", marks=pytest.mark.slow)])
def test_on_one_host_every_rank_trains_on_loopback(processes, hosts, speech, tmp_path, family):
    mpirun = [*hosts[0].prefix, program_named(f"mpirun.{family}"), *(OPEN_MPI if family == "openmpi" else [])]
    job = processes.run("train", "--num_ps=2", *one_epoch(speech, tmp_path), program=[*mpirun, "-n", "2", *PROGRAM])
    assert listening(job) == dict.fromkeys(("ps 0", "ps 1", "worker 0", "worker 1"), "127.0.0.1")
    assert_exported(tmp_path, workers=2)


@pytest.mark.parametrize("family", ["openmpi", pytest.param("mpich", marks=pytest.mark.slow)])
def test_across_hosts_a_container_bridge_is_never_offered(processes, hosts, speech, tmp_path, family):
    ssh_config = start_sshd(processes, hosts, tmp_path)
    for number, host in enumerate(hosts, 1):  # on one subnet, faster than eth0, and joined to nothing
        host.run(
            "ip link add docker0 up type veth peer name end; ip link set end up; "
            f"ip addr add 10.0.0.{number}/24 dev docker0"
        )
    if family == "openmpi":
        (tmp_path / "hostfile").write_text("node1 slots=1\nnode2 slots=1\n")
        options = [*OPEN_MPI, "--mca", "plm_rsh_agent", f"ssh -F {ssh_config}", "--mca", "oob_tcp_if_include", "eth0"]
    else:
        (tmp_path / "hostfile").write_text("node1:1\nnode2:1\n")
        options = ["-iface", "eth0"]
    mpirun = [*hosts[0].prefix, program_named(f"mpirun.{family}"), *options, "-hostfile", "hostfile", "-n", "2"]
    variables = {"HYDRA_LAUNCHER_EXTRA_ARGS": f"-F {ssh_config}", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}
    job = processes.run("train", *one_epoch(speech, tmp_path), program=[*mpirun, *PROGRAM], env=variables)
    assert listening(job) == {"ps 0": "10.77.0.1", "worker 0": "10.77.0.1", "worker 1": "10.77.0.2"}
    assert_exported(tmp_path, workers=2)


@pytest.mark.slow
def test_the_doctor_runs_under_mpirun_and_sigusr1_leaves_a_last_checkpoint(processes, hosts, speech, tmp_path):
    program = [*hosts[0].prefix, program_named("mpirun.openmpi"), *OPEN_MPI, "-H", "localhost:2", *PROGRAM]
    assert "their mean" in processes.run("doctor", "--startup_timeout=200", program=program).stdout
    job = processes.start("train", *one_epoch(speech, tmp_path, epochs=100000), program=program)
    job.wait_for_text("Epoch 1/").popen.send_signal(signal.SIGUSR1)
    job.wait(128 + signal.SIGUSR1)
    assert summary(tmp_path / AWKWARD)["status"] == "interrupted"
