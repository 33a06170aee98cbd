"""What a run shows of itself: in its log, in a terminal, to `status`, to TensorBoard and in a profile."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ps_trainer.artifacts import liveness
from ps_trainer.cli.main import main
from tests.clusters.lab import CHIEF, PS, Lab, worker
from tests.corpora import tiny_flags
from tests.processes import DEADLINE, PROGRAM, events, summary, wait_until


def test_a_live_run_shows_its_tasks_and_its_limit_and_a_dead_one_is_told_apart(
    processes, speech, tmp_path, monkeypatch, capsys
):
    def status():
        assert main(["status", str(lab.folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    def workers():
        return [task for task in status()["tasks"] if task["job"] == "worker"]

    lab = Lab(processes, speech, tmp_path, "async")
    for task in lab.tasks:
        lab.start(task, pace=0.3)
    lab.await_training(0, 1)
    start = lab.chief.stdout
    for job, index in lab.tasks:
        assert re.search(rf"^{job}.* +{lab.jobs[job][index]} +.*CPU.* ready$", start, re.MULTILINE), start
    in_order = ["task  ", "Data: train 46 clips", "A new run", "weights) on 1 ps and 2 workers, async"]
    assert sorted(in_order, key=start.index) == in_order

    follower = processes.start("status", "run", "--follow", "--json")
    wait_until(lambda: all(task["audio_seconds_per_second"] for task in workers()), "both workers' rates")
    live = status()
    assert (live["status"], live["alive"]) == ("running", True) and live["seconds_left"] > 1000
    wait_until(lambda: status()["verdict"]["limit"] == "input", "the verdict on the workers' slow input")
    assert re.search(
        r"left; train loss .*\n  seconds of audio a second: worker 0 \d", lab.chief.wait_for_text(" left;").stdout
    )
    assert "Joined the chief" in lab.commands[PS].wait_for_text("Serving the weights at step").stdout
    assert "Joined the chief" in lab.commands[worker(0)].wait_for_text("with the run at step").stdout
    assert "\x1b" not in lab.chief.output and "\x1e" not in lab.chief.output

    lab.kill(worker(1))
    wait_until(lambda: [task["state"][:4] for task in workers()] == ["trai", "lost"], "the loss to show")
    lab.chief.signal(signal.SIGSTOP)
    monkeypatch.setattr(liveness, "_SILENT_SECONDS", 2)
    wait_until(lambda: status()["status"] == "unresponsive", "the frozen chief to show")
    lab.kill(CHIEF)
    assert (status()["status"], status()["alive"]) == ("dead", False)
    assert main(["status", str(lab.folder)]) == 0 and "The run is dead" in capsys.readouterr().out
    assert json.loads(follower.wait().stdout.splitlines()[-1])["status"] == "dead"


def test_a_launcher_draws_progress_in_a_terminal_and_the_run_leaves_charts_and_profiles(processes, speech, tmp_path):
    flags = tiny_flags(speech, epochs=100000, checkpoint_dir="run", profile_dir="profile", profile_steps=2)
    ours, theirs = pty.openpty()
    variables = {**os.environ, "TERM": "xterm", "PS_TRAINER_TEST": processes.mark}
    launcher = subprocess.Popen([*PROGRAM, "launch", *flags], stdout=theirs, stderr=theirs, cwd=tmp_path, env=variables)
    os.close(theirs)
    shown = bytearray()

    def has_shown(pattern):
        shown.extend(os.read(ours, 1 << 16))
        return re.search(pattern, shown) and shown.count(b"TensorFlow's profile is in") == 2

    wait_until(
        lambda: has_shown(rb"left\s+train loss [^\n]*WER[^\x1b]*worker 1 +training[^\x1b]*%[^\x1b]*\x1b\[\d+A"),
        "a panel",
    )
    launcher.terminate()
    with suppress(OSError), open(ours, "rb", 0) as terminal:  # noqa: PTH123
        while more := terminal.read(1 << 16):
            shown.extend(more)
    assert launcher.wait(DEADLINE) == 143 and b"\x1e" not in shown
    # The verdict can change between the last panel and the stop.
    assert re.search(b"limits? the run", shown) and summary(tmp_path / "run")["verdict"]["sentence"]
    assert not re.search(rb"\x1b\[\d+A", shown.rpartition(b"\x1b[J")[2])  # the panel has been erased

    for index in range(2):
        (profile,) = tmp_path.glob(f"profile/worker-{index}/plugins/profile/*/*.xplane.pb")
        assert b"CTCLoss" in profile.read_bytes()
    board = EventAccumulator(str(tmp_path / "run/tensorboard"), {"scalars": 0}).Reload()
    ends = events(tmp_path / "run", "epoch_end")
    for tag, values in {
        "train/loss": [end["train_loss"] for end in ends],
        "dev/wer": [end["dev"]["wer"] for end in ends],
    }.items():
        assert [point.step for point in board.Scalars(tag)] == [end["steps"] for end in ends]
        assert [point.value for point in board.Scalars(tag)] == pytest.approx(values)
    assert {"audio_seconds_per_second/worker_1", "share_of_time/network"} <= set(board.Tags()["scalars"])
    assert board.SummaryMetadata("dev/worst").plugin_data.plugin_name == "text"
    text = board.Tensors("dev/worst")[0].tensor_proto.string_val[0].decode()
    assert "reference:" in text and all(line.startswith("    ") for line in text.splitlines())
