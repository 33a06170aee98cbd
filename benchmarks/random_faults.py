"""A hundred seeded faults over all roles, dealt to runs of the digits recipe under each scheme."""

import itertools
import json
import random
import signal
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import harness
import psutil
from roles import HANG_SECONDS, Roles

from ps_trainer.cluster.spec import CHIEF, Role

FAULTS = {"async": 33, "sync": 33, "local": 34}
EPOCHS_A_FAULT = 0.4  # at the least, so that they spread over the run
KINDS = ("machine killed", "command killed", "process killed", "frozen", "terminated")
_ENDED_BY_A_FAULT = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)


class Ordeal:
    """Deals faults to a run, and starts again any command that has ended, as a job scheduler would."""

    def __init__(self, roles: Roles, seed: int) -> None:
        self._roles, self._chance = roles, random.Random(seed)
        self._down_until: dict[Role, float] = {}
        self.dealt: list[tuple[str, str]] = []

    def run(self, most_faults: int) -> None:
        """Raises on a hang, an unexplained end, an orphan or a lost checkpoint."""
        roles = self._roles
        self.await_checkpoint()
        while len(self.dealt) < most_faults and not self._is_over():
            self.deal(self._chance.choice(roles.all), self._chance.choice(KINDS))
            self.wait(self._chance.uniform(0, 4))
            if self._chance.random() < 0.5:  # the other half fall while the cluster is still recovering
                self.await_checkpoint()
                while len(roles.events("epoch_end")) < int(EPOCHS_A_FAULT * len(self.dealt)) and not self._is_over():
                    self.await_checkpoint()
        while not self._is_over():
            self.await_checkpoint()
        for role, command in roles.commands.items():
            if command.poll() is None and role != CHIEF:  # it came back too late to be dismissed
                command.terminate()
            command.wait(HANG_SECONDS)
        time.sleep(1)
        self._require(not roles.processes(), "A process was left behind")
        self.check_the_record()

    def check_the_record(self) -> None:
        roles = self._roles
        self._require("Traceback" not in roles.logs(), "A role printed a traceback")
        saved = 0
        for event in map(json.loads, (roles.folder / "run/events.jsonl").read_text().splitlines()):
            self._require(event["event"] != "run_start" or event["step"] >= saved, f"Step {saved} was lost")
            saved = event["step"] if event["event"] == "checkpoint" else saved

    def deal(self, role: Role, kind: str) -> None:
        roles, seconds = self._roles, self._chance.uniform(0, 15 if kind == "frozen" else 5)
        if roles.commands[role].poll() is not None or not (process := roles.tensorflow_process(role)):
            return
        self.dealt.append((role.job, kind))
        with (roles.folder / "faults.log").open("a") as log:
            print(f"{time.time():.1f} {role}: {kind}, {seconds:.1f} s", file=log)
        if kind == "frozen":
            roles.send(role, signal.SIGSTOP)
            time.sleep(seconds)
            roles.send(role, signal.SIGCONT)
        elif kind == "process killed":
            with suppress(psutil.NoSuchProcess):
                process.kill()
        else:
            self._down_until[role] = time.monotonic() + 1 + seconds
            if kind == "machine killed":
                roles.send(role, signal.SIGKILL)
            else:
                roles.commands[role].send_signal(signal.SIGKILL if kind == "command killed" else signal.SIGTERM)

    def _is_over(self) -> bool:
        return self._roles.commands[CHIEF].poll() == 0

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._is_over():
            for role, command in self._roles.commands.items():
                if command.poll() is not None and time.monotonic() > self._down_until.get(role, 0):
                    code = command.returncode
                    self._require(code in (0, *_ENDED_BY_A_FAULT), f"{role} ended with exit code {code}")
                    if code or self._roles.commands[CHIEF].poll():
                        self._roles.start(role)
            time.sleep(0.1)

    def await_checkpoint(self) -> None:
        count, deadline = len(self._roles.events("checkpoint")), time.monotonic() + HANG_SECONDS
        while len(self._roles.events("checkpoint")) == count and not self._is_over():
            self._require(time.monotonic() < deadline, "The run hangs")
            self.wait(0.3)

    def _require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise RuntimeError(f"{otherwise}.\n{self._roles.logs()}")


def endure(flags: Sequence[object], workers: int, most_faults: int, seed: int, folder: Path) -> Any:
    with Roles(folder, workers, [*flags, "--checkpoint_secs=1"]) as roles:
        (ordeal := Ordeal(roles, seed)).run(most_faults)
        return {**harness.summary(folder), "faults": ordeal.dealt}


def main() -> None:
    files = [f"--{split}_files={harness.corpus('fsdd')}/{split}.csv" for split in ("train", "dev", "test")]

    def train(name: str, scheme: str, most_faults: int, seed: int = 0) -> Any:
        flags = [f"--config={harness.DIGITS_RECIPE}", *files, f"--scheme={scheme}", f"--cache_dir={harness.RUNS}/cache"]
        return harness.stored(name, partial(endure, flags, 3, most_faults, seed))

    def disturbed(scheme: str) -> list[Any]:
        """A run that finishes before it has had all its faults is followed by another."""
        runs, left = [], FAULTS[scheme]
        for seed in itertools.count(100 * list(FAULTS).index(scheme)):
            runs.append(train(f"faults-{seed}", scheme, left, seed))
            if not (left := left - len(runs[-1]["faults"])):
                break
        return runs

    with ThreadPoolExecutor() as side_by_side:  # nothing here is timed, and a busy host is one more hazard
        runs = list(itertools.chain(*side_by_side.map(disturbed, FAULTS)))
        undisturbed = dict(zip(FAULTS, side_by_side.map(lambda name: train(name, name, 0), FAULTS), strict=True))
    dealt = [fault for run in runs for fault in run["faults"]]
    harness.print_table(
        ["scheme", "faults", "samples, over undisturbed", "test WER", "undisturbed"],
        [
            (
                run["scheme"],
                len(run["faults"]),
                f"{run['samples'] / undisturbed[run['scheme']]['samples']:g}",
                *(f"{each['test']['wer']:.1%}" for each in (run, undisturbed[run["scheme"]])),
            )
            for run in runs
        ],
    )
    for column in zip(*dealt, strict=True):
        print(", ".join(f"{count} {name}" for name, count in Counter(column).most_common()))


if __name__ == "__main__":
    main()
