"""Machines are lost and come back. With --slow each fault runs under every scheme. test_recovery.py has more."""

import signal
import time
from functools import partial

import pytest

from tests.clusters.lab import CHIEF, PS, WITH_A_PS, Lab, under, worker
from tests.processes import last_arrays, wait_until


@pytest.fixture
def new_lab(processes, speech, tmp_path):
    return partial(Lab, processes, speech, tmp_path)


def times_lost(result):
    return [each["times_lost"] for each in result["workers"]]


def assert_a_long_step_or_validation_is_no_death(lab):
    (hold := lab.folder.with_name("hold")).touch()
    time.sleep(20)
    hold.unlink()
    lab.await_training(0, 1)
    assert not lab.events("worker_lost") and not lab.events("regroup")


@under("sync", WITH_A_PS)
def test_a_killed_worker_is_named_and_rejoins_with_another_precision_but_not_another_model(new_lab, speech, scheme):
    # It must also learn again which clips to leave out, or the epochs would have too many.
    flags = ["--precision=auto", f"--train_files={speech}/dev.csv,{speech}/train.csv", f"--dev_files={speech}/dev.csv"]
    flags.append("--validation_step=100000")  # the stop would cut a validation short, and its epoch's event with it
    lab = new_lab(scheme).start_all(*flags, "--checkpoint_secs=2")  # local's epochs have no checkpoints then
    lab.kill(worker(0))
    lab.await_event("worker_lost", worker(0))
    assert f"Lost {lab.name(worker(0))}" in lab.chief.stderr
    lab.await_training(1)
    lab.start(worker(0), *flags, bfloat16=True)
    lab.await_event("worker_joined", worker(0), count=2)
    lab.await_training(0, 1)
    assert not lab.events("regroup")

    lab.kill(worker(1))
    assert "--n_hidden: 17 there, 16 on the chief" in lab.start(worker(1), *flags, "--n_hidden=17").wait(2).output
    del lab.commands[worker(1)]
    lab.await_training(0)
    result = lab.finish()
    assert (times_lost(result), result["precision"]) == ([1, 1], "float32")


@pytest.mark.slow
def test_a_worker_with_fewer_devices_is_turned_away_and_the_other_keeps_its_own(new_lab):
    lab = new_lab("local")
    for task in lab.tasks:
        lab.start(task, f"--cpu_devices={2 if task == worker(1) else 1}")
    short = lab.commands.pop(worker(0))
    short.wait(2)
    assert f"{lab.name(worker(0))} has 1 CPU device, and the others train on 2 each" in short.output
    lab.chief.wait_for_text("1 worker, local, on 2 CPU devices")
    lab.await_training(1)
    lab.finish()


@under("local", WITH_A_PS)
def test_a_worker_rejoins_while_another_is_still_down(new_lab, scheme):
    lab = new_lab(scheme, workers=3).start_all()
    lab.kill(worker(0))
    lab.kill(worker(2))
    lab.await_training(1)
    lab.start(worker(2))
    lab.await_event("worker_joined", worker(2), count=2)
    lab.await_training(1, 2)
    assert times_lost(lab.finish()) == [1, 0, 1] and not lab.events("regroup")
    assert [len(lab.events("worker_joined", worker(index))) for index in range(3)] == [1, 1, 2]


@under("async", WITH_A_PS)
def test_a_frozen_worker_is_told_from_a_slow_one_and_its_old_work_is_not_applied_when_it_wakes(new_lab, scheme):
    lab = new_lab(scheme).start_all()
    assert_a_long_step_or_validation_is_no_death(lab)
    lab.commands[worker(1)].signal(signal.SIGSTOP)
    lab.await_event("worker_lost", worker(1))
    assert f"Lost {lab.name(worker(1))}" in lab.chief.stderr
    lab.await_training(0)
    lab.commands[worker(1)].signal(signal.SIGCONT)
    lab.await_event("worker_joined", worker(1), count=2)
    lab.await_training(0, 1)
    result = lab.finish()
    assert times_lost(result) == [0, 1]
    if scheme == "async":
        assert result["steps"] - last_arrays(lab.folder)["optimiser/updates"] in (0, 1)  # the step under way


@pytest.mark.slow
def test_allreduce_tells_a_frozen_worker_from_a_slow_one_and_waits_for_it(new_lab):
    lab = new_lab("allreduce").start_all()
    assert_a_long_step_or_validation_is_no_death(lab)
    lab.commands[worker(0)].signal(signal.SIGSTOP)
    lab.chief.wait_for_text(f"Lost {lab.name(worker(0))}").wait_for_text("Regrouping")
    lab.commands[worker(0)].signal(signal.SIGCONT)
    lab.await_training(0, 1)
    assert times_lost(lab.finish()) == [1, 0]


@under(None, WITH_A_PS)
def test_training_starts_without_a_late_worker_and_admits_it(new_lab, scheme):
    lab = new_lab(scheme)
    for task in set(lab.tasks) - {CHIEF, worker(0)}:
        lab.start(task)
    lab.commands[worker(1)].wait_for_text("Ready")
    lab.start(CHIEF, "--startup_timeout=20")
    lab.await_training(1)
    assert f"Waiting for {lab.name(worker(0))}: nothing listens there" in lab.chief.stdout
    assert f"Going on without {lab.name(worker(0))}" in lab.chief.stderr
    lab.start(worker(0))
    lab.await_training(0, 1)
    assert times_lost(lab.finish()) == [0, 0]
    assert [event["task"] for event in lab.events("worker_joined")] == [1, 0]


@under(None, WITH_A_PS)
def test_training_resumes_by_itself_when_a_frozen_ps_wakes(new_lab, scheme):
    lab = new_lab(scheme, workers=1).start_all()
    lab.commands[PS].signal(signal.SIGSTOP)
    lab.chief.wait_for_text(f"Lost {lab.name(PS)}").wait_for_text("Regrouping")
    lab.commands[PS].signal(signal.SIGCONT)
    lab.await_training(0)
    lab.finish()


@under("sync", WITH_A_PS)
def test_the_others_leave_with_a_message_when_a_killed_chief_never_comes_back(new_lab, scheme):
    lab = new_lab(scheme, workers=1)
    lab.start(CHIEF).wait_for_text("Training set")
    others = [lab.start(task, "--startup_timeout=15") for task in (PS, worker(0))]
    lab.await_training(0)
    lab.kill(CHIEF)
    assert all(f"No word from the {lab.name(CHIEF)} for 15 s" in other.wait(1).stderr for other in others)
    assert not lab.processes.alive()


@under(None, ("async", "local"))
def test_a_slow_worker_is_left_out_of_short_epochs(new_lab, scheme):
    lab = new_lab(scheme)
    for task in lab.tasks:
        lab.start(task, pace=1.5 if task == worker(1) else 0.02)
    lab.await_training(0)
    wait_until(lambda: (steps := lab.worker_steps()) and steps["0"] > 10 * steps.get("1", 0) >= 50, "its share")
    assert times_lost(lab.finish()) == [0, 0]


@under(None, WITH_A_PS)
def test_a_run_ends_when_its_last_worker_stays_away(new_lab, scheme):
    lab = new_lab(scheme, workers=1)
    lab.start(PS)
    lab.start(worker(0)).wait_for_text("Ready")
    lab.start(CHIEF, "--startup_timeout=10")
    lab.await_training(0)
    lab.kill(worker(0))
    assert lab.name(worker(0)) in lab.chief.wait(1).stderr.splitlines()[-1]
    lab.commands[PS].wait(1)
