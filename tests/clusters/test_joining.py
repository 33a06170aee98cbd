"""Machines that the cluster does not list. These also pin what tf_private.py does to TensorFlow's coordinator."""

import json
import shutil
import signal
import string
import sys

import pytest

from tests.clusters.hosts import hosts_on_a_switch
from tests.clusters.lab import CHIEF, PACED, PS, WITH_A_PS, Lab, under, worker
from tests.processes import local_jobs, wait_until


def with_membership(setting):
    statement = f"from ps_trainer.membership import membership; membership.{setting}"
    return PACED.replace("    precision.cpu_has", f"    {statement}\n    precision.cpu_has")


def join(lab, corpus, *flags, host=()):
    words = ["join", lab.jobs["ps"][0], f"--train_files={corpus}/train.csv", *flags]
    return lab.processes.start(
        *words, program=[*host, sys.executable, "-c", PACED], env={"PACE": "0.1", "BFLOAT16": ""}
    )


@under("local", WITH_A_PS)
def test_a_machine_joins_leaves_and_returns_while_the_others_train(processes, speech, tmp_path, scheme):
    (alphabet := tmp_path / "alphabet.txt").write_text("\n".join(f"{string.ascii_lowercase} "))
    own_copy = shutil.copytree(speech, tmp_path / "its own disk")
    lab = Lab(processes, speech, tmp_path, scheme).start_all(f"--alphabet_config_path={alphabet}")
    first = [lab.tensorflow_process(task) for task in (CHIEF, PS, worker(1))]
    lab.kill(worker(0))  # with which TensorFlow's own coordinator would admit nobody
    guest = join(lab, own_copy)
    lab.await_event("worker_joined", worker(2))
    lab.await_training(1, 2)

    guest.signal(signal.SIGINT)
    guest.wait(130)
    lab.chief.wait_for_text("has left")
    lab.await_training(1)
    status = lab.folder / "status.json"
    wait_until(lambda: json.loads(status.read_text())["tasks"][-1]["state"] == "left", "the status to say so")
    lab.commands[worker(2)] = join(lab, own_copy)
    lab.await_event("worker_joined", worker(2), count=2)
    lab.await_training(1, 2)
    assert all(process.is_running() for process in first) and not lab.events("regroup")
    assert [each["task"] for each in lab.finish()["workers"]] == [0, 1, 2]


@pytest.mark.slow
def test_one_on_another_host_outlasts_a_lost_ps_and_a_lost_chief(processes, speech, tmp_path):
    with hosts_on_a_switch(2) as (home, other):
        jobs = {job: [f"{home.address}:{2222 + place}"] for place, job in enumerate(("chief", "ps", "worker"))}
        hosts = dict.fromkeys((CHIEF, PS, worker(0)), home.prefix)
        lab = Lab(processes, speech, tmp_path, "sync", jobs=jobs, hosts=hosts).start_all()
        assert f"ps-trainer join {jobs['ps'][0]} --train_files" in lab.chief.stdout
        lab.commands[worker(1)] = join(lab, speech, "--port=2222", host=other.prefix)
        lab.chief.wait_for_text(f"worker 1 ({other.address}:2222) has joined")
        for task in (PS, CHIEF):
            lab.kill(task)
            lab.start(task)
            lab.await_training(0, 1)
        lab.finish()


@pytest.mark.slow
def test_the_scheme_is_tuned_again_once_the_workers_have_more_than_doubled(processes, speech, tmp_path):
    lab = Lab(processes, speech, tmp_path, "local", workers=1)
    lab.program = with_membership("_SETTLING_SECONDS = 2")
    lab.start_all().commands[worker(1)] = join(lab, speech)
    lab.chief.wait_for_text("Regrouping, to tune the scheme for 2 workers").wait_for_text("1 ps and 2 workers")
    lab.await_training(0, 1)
    lab.finish()
    assert len(lab.events("regroup")) == 1


@pytest.mark.slow
def test_after_many_arrivals_the_next_comes_by_a_regrouping_that_loses_nothing(processes, speech, tmp_path):
    lab = Lab(processes, speech, tmp_path, "local")
    lab.program = with_membership("_MOST_ARRIVALS = 1")
    lab.start_all().kill(worker(0))
    lab.start(worker(0))
    lab.await_event("worker_joined", worker(0), count=2)
    assert not lab.events("regroup")
    lab.commands[worker(2)] = join(lab, speech)
    lab.await_event("worker_joined", worker(2))
    lab.await_training(0, 1, 2)
    lab.finish()
    (regroup,), (_, restart) = lab.events("regroup"), lab.events("run_start")
    assert restart["step"] == max(each["step"] for each in lab.events("checkpoint") if each["time"] < regroup["time"])


@pytest.mark.slow
def test_one_that_cannot_take_part_is_told_why_and_the_run_goes_on(processes, speech, tmp_path):
    lab = Lab(processes, speech, tmp_path, "async", workers=1).start_all()
    flags = [f"--train_files={speech}/train.csv"]
    other_key = processes.run("join", lab.jobs["ps"][0], *flags, env={"PS_TRAINER_KEY": "x" * 40}, exit_code=2)
    assert "cluster key is not that of" in other_key.stderr
    assert "is not the cluster's first ps" in processes.run("join", lab.jobs["worker"][0], *flags, exit_code=2).stderr
    assert "the training set:" in join(lab, speech, f"--train_files={speech}/dev.csv").wait(2).output
    lab.await_training(0)
    lab.finish()
    assert not lab.events("regroup")


def test_an_address_at_which_nothing_listens_is_waited_for_and_named(processes, speech):
    (address,) = local_jobs(ps=1)["ps"]
    words = ["join", address, f"--train_files={speech}/train.csv"]
    assert f"on {address}: nothing listens there" in processes.run(*words, "--startup_timeout=1", exit_code=1).stderr
    (waiting := processes.start(*words)).wait_for_text("Waiting for").signal(signal.SIGINT)
    waiting.wait(130)
    wait_until(lambda: not processes.alive(), "its processes to end")
