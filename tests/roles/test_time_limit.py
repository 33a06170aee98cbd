"""Whole runs in this process, by a clock that moves a second for each batch and stands still otherwise."""

import itertools
import signal
from types import SimpleNamespace

import pytest

from ps_trainer.artifacts.record import RunRecord
from ps_trainer.engine.feed import Feed
from ps_trainer.errors import BadInput, Interrupted
from ps_trainer.membership.membership import Membership
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.processes import stop_request
from ps_trainer.roles.chief import Chief
from ps_trainer.schemes import assignments
from ps_trainer.training import checkpointer, loop, time_limit
from ps_trainer.training.warm_start import resolve_warm_start
from tests.corpora import BATCHES, tiny_settings
from tests.processes import events, summary

GLU = {"model": "glu", "precision": "float32", "lr_schedule": "trapezoid", "optimizer": "muon"}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=10**6, stop_at=None)
    fetch = Feed.fetch

    def tick(*arguments):
        clock.now += 1
        if clock.now == clock.stop_at:
            stop_request.signal = signal.SIGINT
        return fetch(*arguments)

    monkeypatch.setattr(Feed, "fetch", tick)
    monkeypatch.setattr(stop_request, "signal", None)
    monkeypatch.setattr(assignments, "_ASSIGNMENT_SECONDS", 0)
    monkeypatch.setattr(time_limit, "_EXPORT_OVER_TRACING", 0)
    monkeypatch.setattr(time_limit.TimeLimit, "rehearse", lambda *_: None)
    fake = SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now, process_time=lambda: 0)
    for module in (time_limit, loop):
        monkeypatch.setattr(module, "time", fake)
    return clock


@pytest.fixture
def train(speech, tmp_path, clock, monkeypatch):
    def command(start_up=5, **changes):
        stop_request.signal, clock.now = None, clock.now + 1000
        monkeypatch.setattr(time_limit, "COMMAND_STARTED", clock.now - start_up)
        settings = tiny_settings(speech, **GLU | {"checkpoint_dir": tmp_path} | changes)
        record = RunRecord(tmp_path)
        with Membership(None, settings, WorkerHistory(), record.event) as membership, record:
            Chief(resolve_warm_start(settings, is_chief=True), None, membership, record).run()
        return summary(tmp_path)

    return command


def test_the_limit_covers_all_of_a_runs_commands_and_ends_with_a_test(train, clock, tmp_path):
    clock.stop_at = clock.now + 1000 + 14
    with pytest.raises(Interrupted):
        train(time_limit="40s")
    result = train(time_limit="40s", validation_step=9)
    assert (result["status"], result["epochs"], result["test"]["samples"]) == ("finished", 3, 6)
    assert 30 <= result["steps"] <= 31  # each start took 5 s
    first, _, last = events(tmp_path, "epoch_end")
    assert last["dev"] and last["applied"]["learning_rate"] < first["applied"]["learning_rate"] / 3

    assert train(time_limit="40s")["steps"] == result["steps"]
    assert 45 <= train(time_limit="1m")["steps"] <= 46


@pytest.mark.parametrize(("seconds", "validated"), [(0, [True, True, True]), (20, [True, False, True])])
def test_a_validation_that_would_outlast_training_is_left_out(train, tmp_path, monkeypatch, seconds, validated):
    monkeypatch.setattr(checkpointer, "time", SimpleNamespace(monotonic=itertools.count(step=seconds).__next__))
    train(time_limit="35s")  # which leaves 6 s after the second epoch
    assert [bool(end["dev"]) for end in events(tmp_path, "epoch_end")] == validated


def test_the_epochs_end_a_run_that_has_time_to_spare(train):
    result = train(time_limit="1h", epochs=1)
    assert (result["status"], result["steps"]) == ("finished", BATCHES)
    with pytest.raises(BadInput, match="the run's total, and this run has already taken 17"):
        train(time_limit="10s")


def test_a_limit_that_the_start_uses_up_exports_no_untrained_model(train, tmp_path):
    with pytest.raises(BadInput, match=r"Starting took 20.* --time_limit of 10.*Raise it"):
        train(time_limit="10s", start_up=20, export_dir=tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_rounds_cross_the_ends_of_epochs_that_are_not_validated(train, tmp_path):
    result = train(scheme="local", epochs=5, validation_step=3, max_to_keep=9)
    ends = events(tmp_path, "epoch_end")
    assert [(end["steps"], bool(end["dev"])) for end in ends] == [(BATCHES * n, n in (3, 5)) for n in range(1, 6)]
    assert ends[0]["train_loss"] > ends[1]["train_loss"] > ends[4]["train_loss"]
    assert [each["step"] for each in events(tmp_path, "checkpoint")] == [3 * BATCHES, result["steps"]]


@pytest.mark.parametrize(("cpu", "expected"), [(50, 30), (15, 15), (2, 10)])
def test_time_that_the_workers_took_from_the_chief_is_not_kept_for_the_end(monkeypatch, cpu, expected):
    clocks = SimpleNamespace(monotonic=iter([0, 30]).__next__, process_time=iter([0, cpu]).__next__)
    monkeypatch.setattr(time_limit, "time", clocks)
    assert time_limit.unhindered_timer()() == expected
