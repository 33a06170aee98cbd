"""Clusters across network namespaces: who can connect, and a cable that is pulled."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.clusters.hosts import hosts_on_a_switch
from tests.clusters.lab import CHIEF, PS, WITH_A_PS, Lab, under, worker
from tests.corpora import tiny_flags
from tests.processes import PROGRAM, events, summary, wait_until

# Prints the ports that answer gRPC's opening words, asked by a user with no rights.
KNOCK = r"""
import json, os, socket, sys
"".encode("idna")
os.setuid(65534)
def answers(port):
    try:
        with socket.create_connection((sys.argv[1], port), 2) as connection:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            connection.settimeout(60)
            return connection.recv(1)
    except OSError:
        return False
print(json.dumps([port for port in map(int, sys.argv[2:]) if any(answers(port) for _ in range(8))]))
"""
# Prints whether TensorFlow's names for its tasks can be read in the next megabyte on the cable.
LISTEN = """
import socket
cable, seen = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)), b""
cable.bind(("eth0", 0))
while len(seen) < 1e6:
    seen += cable.recv(1 << 16)
print(b"/job:" in seen)
"""


def output_on(host, *words):
    return subprocess.check_output([*host.prefix, *map(str, words)], text=True, timeout=240).strip()


def ports_that_answer(host, stranger):
    listening = {line.split()[3].rpartition(":")[2] for line in output_on(host, "ss", "-Htln").splitlines()}
    address = "127.0.0.1" if stranger is host else host.address
    return sorted(json.loads(output_on(stranger, sys.executable, "-c", KNOCK, address, *listening)))


@pytest.mark.parametrize("trust_network", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_cluster_on_loopback_is_closed_to_other_hosts(processes, speech, tmp_path, trust_network):
    jobs = {"chief": ["localhost:3001"], "ps": ["localhost:3002"], "worker": ["localhost:3003"]}
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run", trust_network=trust_network)
    with hosts_on_a_switch(2) as (here, there):
        for job in jobs:
            processes.start_role(jobs, job, 0, *flags, program=here.program)
        wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
        assert not any(there.reaches(here, port) for port in (3001, 3002, 3003))
        assert ports_that_answer(here, here) == ([3001, 3002, 3003] if trust_network else [])


@pytest.mark.parametrize("trust_network", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_with_no_privileges_a_cluster_on_loopback_trains_and_serves_no_other_host(
    processes, speech, tmp_path, trust_network
):
    jobs = {"chief": ["localhost:3001"], "ps": ["localhost:3002"], "worker": ["localhost:3003"]}
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run", trust_network=trust_network)
    with hosts_on_a_switch(2) as (here, there):
        program = [*here.prefix, "setpriv", "--bounding-set=-all", *PROGRAM]
        for job in jobs:
            processes.start_role(jobs, job, 0, *flags, program=program)
        wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
        assert ports_that_answer(here, there) == []


def test_on_separate_homes_a_task_names_the_fix_for_its_key_and_then_no_stranger_gets_in(processes, speech, tmp_path):
    jobs = {"chief": ["node1:2221"], "ps": ["node1:2222"], "worker": ["node2:2222"]}
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run")
    with hosts_on_a_switch(3) as (first, second, stranger):
        second.run("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")  # gRPC then listens on another kind of socket

        def start(job, host):
            home = {"HOME": str(tmp_path / host.address), "XDG_CONFIG_HOME": ""}
            return processes.start_role(jobs, job, 0, *flags, program=host.program, env=home)

        chief, ps = start("chief", first), start("ps", first)
        fix = "scp node1:.config/ps-trainer/cluster.key ~/.config/ps-trainer/cluster.key"
        assert start("worker", second).wait(2).stderr.endswith(f"start the task again: {fix}\n")
        chief.wait_for_text("Turned away a task on 10.77.0.2 that has another cluster key")

        keys = [tmp_path / host.address / ".config/ps-trainer/cluster.key" for host in (first, second)]
        keys[1].write_text(keys[0].read_text())
        roles = [chief, ps, start("worker", second)]
        wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
        for host in (first, second):
            assert stranger.reaches(host, 2222)
            assert ports_that_answer(host, stranger) == ports_that_answer(host, host) == []
        assert output_on(second, sys.executable, "-c", LISTEN) == "False"
        chief.signal(signal.SIGTERM)
        assert not any(keys[0].read_text().strip() in role.wait(143).output for role in roles)
    assert not events(tmp_path / "run", "worker_lost") and not processes.alive()


@pytest.mark.slow
def test_with_trust_network_no_key_is_needed_and_the_cable_can_be_read(processes, speech, tmp_path):
    jobs = {"ps": ["node1:2222"], "worker": ["node2:2222"]}
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run", trust_network=True)
    with hosts_on_a_switch(2) as hosts:
        for job, host in zip(jobs, hosts, strict=True):
            processes.start_role(jobs, job, 0, *flags, program=host.program, env={"XDG_CONFIG_HOME": "/dev/null"})
        wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
        assert ports_that_answer(*hosts) == [2222] and output_on(hosts[1], sys.executable, "-c", LISTEN) == "True"


@pytest.mark.slow
def test_a_gateway_that_is_killed_takes_its_task_along_and_both_come_back(processes, speech, tmp_path):
    lab = Lab(processes, speech, tmp_path, "sync").start_all()
    (gateway,) = lab.tensorflow_process(worker(1)).children()
    gateway.kill()
    lab.await_event("worker_joined", worker(1), count=2)
    lab.await_training(0, 1)
    assert [each["times_lost"] for each in lab.finish()["workers"]] == [0, 1]


@under(None, WITH_A_PS)
def test_a_worker_that_is_cut_off_is_named_and_rejoins(processes, speech, tmp_path, scheme):
    jobs = {"chief": ["10.77.0.1:2221"], "ps": ["10.77.0.1:2222"], "worker": ["10.77.0.1:2223", "10.77.0.2:2223"]}
    with hosts_on_a_switch(2) as (first, second):
        hosts = {CHIEF: first.prefix, PS: first.prefix, worker(0): first.prefix, worker(1): second.prefix}
        lab = Lab(processes, speech, tmp_path, scheme, jobs=jobs, hosts=hosts).start_all()
        second.run("ip link set eth0 down")
        lab.await_event("worker_lost", worker(1))
        lab.await_training(0)
        second.run("ip link set eth0 up")
        lab.await_event("worker_joined", worker(1), count=2)
        lab.await_training(0, 1)
        assert [each["times_lost"] for each in lab.finish()["workers"]] == [0, 1]


@pytest.mark.slow
@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_a_master_and_an_evaluator_on_ipv6_train_and_all_end_with_0(processes, speech, tmp_path):
    jobs = {"master": ["[fd00::1]:2221"], "ps": ["fd00::1:2222"], "worker": ["[fd00::2]:2222"], "evaluator": ["e:1"]}
    flags = tiny_flags(speech, checkpoint_dir="run")
    with hosts_on_a_switch(2) as hosts:
        for number, host in enumerate(hosts, 1):
            host.run(f"ip addr add fd00::{number}/64 dev eth0 nodad")
        for role in [
            processes.start_role(jobs, job, 0, *flags, program=hosts[job == "worker"].program) for job in jobs
        ]:
            role.wait()
    assert summary(tmp_path / "run")["status"] == "finished"
