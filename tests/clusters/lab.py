"""An endless run, one command a role, whose tasks can be killed, frozen and started again."""

import json
import signal
import sys
import time
import zipfile
from contextlib import suppress

import psutil
import pytest

from ps_trainer.cluster.spec import Role
from tests.corpora import TRAIN_CLIPS, tiny_flags
from tests.processes import events, local_jobs, summary, wait_until

# The real program. Its steps wait for PACE seconds, which leaves the CPU to the tasks that are starting. Steps and
# validations also wait for as long as a file named `hold` exists, and those of epoch N for `hold-training-N` or
# `hold-validation-N`. BFLOAT16 makes `--precision auto` take it.
PACED = """
import os, sys, time
from ps_trainer.roles import supervisor
run_role = supervisor._run_role

def paced(*arguments):
    supervisor.start_tensorflow()
    from ps_trainer.training.checkpointer import Checkpointer
    from ps_trainer.engine import precision
    from ps_trainer.engine.feed import Feed
    def waiting(call, seconds, gate_of):
        def wait(*values):
            time.sleep(seconds)
            if os.path.exists(gate := gate_of(values[1])):
                open(f"{gate}.reached", "w").close()
            while os.path.exists("hold") or os.path.exists(gate):
                time.sleep(0.1)
            return call(*values)
        return wait
    Feed.fetch = waiting(Feed.fetch, float(os.environ["PACE"]), lambda epoch: f"hold-training-{epoch + 1}")
    Checkpointer._end_epoch = waiting(
        Checkpointer._end_epoch, 0, lambda snapshot: f"hold-validation-{snapshot.progress.epochs}"
    )
    precision.cpu_has_bfloat16, precision._LARGE_MATRIX = lambda: bool(os.environ["BFLOAT16"]), 0
    return run_role(*arguments)

supervisor._run_role = paced
from ps_trainer.cli.main import main
sys.exit(main())
"""
CHIEF, PS = ("chief", 0), ("ps", 0)
PROXY = {**dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9"), "no_proxy": ""}
WITH_A_PS = ("async", "sync", "local")


def under(scheme, others=(*WITH_A_PS, "allreduce")):
    """Run a test under that scheme, if any, and with --slow under the others."""
    cases = [pytest.param(each, marks=() if each == scheme else pytest.mark.slow) for each in others]
    return pytest.mark.parametrize("scheme", cases)


def worker(index):
    return "worker", index


class Lab:
    def __init__(self, processes, speech, folder, scheme, workers=2, jobs=None, hosts=None, without=()):
        """`hosts` gives the words that run a command on a task's host. `without` names flags to leave out."""
        self.processes, self.folder, self._hosts = processes, folder / "run", hosts or {}
        self.jobs = jobs or local_jobs(chief=1, ps=int(scheme != "allreduce"), worker=workers)
        self._flags = tiny_flags(
            speech, epochs=100000, scheme=scheme, checkpoint_dir="run", dev_files=None, test_files=None
        )
        self._flags = [flag for flag in self._flags if flag.partition("=")[0] not in without]
        self.commands, self.program = {}, PACED

    @property
    def tasks(self):
        return [(job, index) for job, addresses in self.jobs.items() for index in range(len(addresses))]

    @property
    def chief(self):
        return self.commands[CHIEF]

    def name(self, task):
        return f"{Role(*task)} ({self.jobs[task[0]][task[1]]})"

    def start(self, task, *flags, pace=0.1, bfloat16=False):
        """With proxy variables, which the cluster must ignore."""
        options = {
            "program": [*self._hosts.get(task, ()), sys.executable, "-c", self.program],
            "env": {"PACE": str(pace), "BFLOAT16": "1" * bfloat16, **PROXY},
        }
        self.commands[task] = self.processes.start_role(self.jobs, *task, *self._flags, *flags, **options)
        return self.commands[task]

    def start_all(self, *flags):
        for task in self.tasks:
            self.start(task, *flags)
        self.await_training(*range(len(self.jobs["worker"])))
        return self

    def kill(self, task):
        command = self.commands.pop(task)
        command.signal(signal.SIGKILL)
        command.popen.wait()

    def tensorflow_process(self, task):
        return wait_until(psutil.Process(self.commands[task].popen.pid).children, "its process")[0]

    def events(self, kind, task=None):
        return [event for event in events(self.folder, kind) if task is None or event["task"] == task[1]]

    def await_event(self, kind, task=None, count=1):
        return self._until(lambda: self.events(kind, task)[count - 1 :], f"{kind} {task}")[0]

    def await_training(self, *workers):
        """Until each of these has trained in an epoch that both starts and ends from now on."""
        since = time.time()
        self._until(lambda: sum(event["time"] > since for event in self.events("epoch_end")) > 1, "two epochs")
        before = self._until(self.worker_steps, "a checkpoint")
        self._until(
            lambda: all((self.worker_steps() or {}).get(str(each), 0) > before.get(str(each), 0) for each in workers),
            f"steps from workers {workers}",
        )

    def await_gate(self, gate):
        """Until a step or a validation waits for that `hold-` file to go."""
        self._until(gate.with_suffix(".reached").exists, gate.name)

    def finish(self, clips=TRAIN_CLIPS):
        """Stop the run, check that it ended cleanly with whole epochs, and return its summary."""
        self.chief.signal(signal.SIGTERM)
        for command in self.commands.values():
            command.wait(143)
        assert not self.processes.alive()
        ends = self.events("epoch_end")
        assert [event["samples"] for event in ends] == [event["epoch"] * clips for event in ends]
        assert {event["epoch"] for event in ends} == set(range(1, summary(self.folder)["epochs"] + 1))
        return summary(self.folder)

    def _until(self, condition, what):
        def checked():
            for task, command in self.commands.items():
                assert command.popen.poll() is None, f"{task} ended:\n{command.output}"
            return condition()

        return wait_until(checked, what)

    def worker_steps(self):
        with suppress(FileNotFoundError, ValueError), zipfile.ZipFile(max(self.folder.glob("*/step-*.npz"))) as file:
            return json.loads(file.read("state.json"))["progress"]["worker_steps"]
        return None
