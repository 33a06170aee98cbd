"""Clusters across network namespaces: who can connect, and a cable that is pulled."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from tests.clusters.hosts import hosts_on_a_switch
from tests.clusters.lab import CHIEF, PS, WITH_A_PS, Lab, under, worker
from tests.corpora import tiny_flags
from tests.processes import events, summary, wait_until


def test_a_cluster_on_loopback_is_closed_to_other_hosts(processes, speech, tmp_path):
    jobs = {"chief": ["localhost:3001"], "ps": ["localhost:3002"], "worker": ["localhost:3003"]}
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run")
    with hosts_on_a_switch(2) as (here, there):
        roles = [processes.start_role(jobs, job, 0, *flags, program=here.program) for job in jobs]
        wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
        assert not any(there.reaches(here, port) for port in (3001, 3002, 3003))
    assert "authentication" not in roles[0].output


@pytest.mark.skipif(not shutil.which("nft"), reason="needs nftables")
def test_the_documented_firewall_lets_the_cluster_train_and_keeps_a_stranger_out(processes, speech, tmp_path):
    recipe = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/security.md").read_text(), re.DOTALL)[1]
    jobs = {"ps": ["10.77.0.1:2222"], "worker": ["10.77.0.2:2222"]}
    with hosts_on_a_switch(3) as (first, second, stranger):
        ps = processes.start_role(jobs, "ps", 0, program=first.program).wait_for_text("Listening")
        assert stranger.reaches(first, 2222)
        first.run(recipe)
        second.run(recipe)
        assert not stranger.reaches(first, 2222)
        flags = tiny_flags(speech, checkpoint_dir="run", chief_port=2223)
        output = processes.start_role(jobs, "worker", 0, *flags, program=second.program).wait().output
        ps.wait()
    assert summary(tmp_path / "run")["status"] == "finished"
    assert (output + ps.output).count("no authentication") == 1


@under("sync", WITH_A_PS)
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
