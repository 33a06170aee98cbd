"""Real ps-trainer processes, and what they leave on disk."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from ps_trainer.cluster.ports import free_ports

PROGRAM = [sys.executable, "-m", "ps_trainer"]
DEADLINE = 240


def program_named(name):
    """Skips the test without it."""
    folders = [os.environ["PATH"], "/usr/sbin", str(Path(__file__).parents[1] / ".tools/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs {name}")


def wait_until(condition, what):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Process:
    def __init__(self, command, log, cwd, env):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(command, cwd=cwd, env=env, stdout=out, stderr=err, start_new_session=True)

    @property
    def stdout(self):
        return self._out.read_text(encoding="utf-8", errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(encoding="utf-8", errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    def wait(self, exit_code=0):
        assert self.popen.wait(DEADLINE) == exit_code, self.output
        assert "Traceback" not in self.output, self.output
        return self

    def wait_for_text(self, text):
        wait_until(lambda: text in self.output or self.popen.poll() is not None, repr(text))
        assert text in self.output, self.output
        return self

    def signal(self, number):
        """To its whole group, as a terminal does."""
        os.killpg(self.popen.pid, number)


class Processes:
    """Marks all that it starts, descendants included, so that none can be left behind unseen."""

    def __init__(self, folder):
        self._folder = folder
        self.mark = secrets.token_hex(8)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.alive():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.popen.kill()  # sshd writes its title over its variables, and so loses the mark
            process.popen.wait()

    def start(self, *words, cwd=None, env=None, program=PROGRAM):
        environment = {**os.environ, "PS_TRAINER_TEST": self.mark, **(env or {})}
        log = self._folder / f"process-{self.mark}-{len(self._started)}"
        self._started.append(Process([*program, *map(str, words)], log, cwd or self._folder, environment))
        return self._started[-1]

    def run(self, *words, exit_code=0, **options):
        return self.start(*words, **options).wait(exit_code)

    def start_role(self, jobs, job, index, *words, env=None, **options):
        tf_config = json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})
        return self.start("train", *words, env={"TF_CONFIG": tf_config, **(env or {})}, **options)

    def alive(self, job=None):
        found = []
        for process in psutil.process_iter(["environ"]):
            environment = process.info["environ"] or {}
            if environment.get("PS_TRAINER_TEST") == self.mark and (
                job is None or f'"type": "{job}"' in environment.get("TF_CONFIG", "")
            ):
                found.append(process)
        return found


def local_jobs(**counts):
    ports = iter(free_ports(sum(counts.values())))
    return {job: [f"127.0.0.1:{next(ports)}" for _ in range(count)] for job, count in counts.items()}


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def events(folder, kind):
    path = Path(folder) / "events.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, whole_lines) if event["event"] == kind]


def last_arrays(folder):
    with np.load(max(Path(folder).glob("checkpoints/step-*.npz"))) as archive:
        return {name: archive[name] for name in archive if name != "state.json"}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
