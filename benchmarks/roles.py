"""A cluster on loopback with one command a role, so that each can be killed, frozen and started again."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import harness
import psutil

from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role

_MARK = "PS_TRAINER_BENCHMARK"
HANG_SECONDS = 240


class Roles:
    """Leaving its `with` block kills what is left. The run is in `folder`/run, and each role's log beside it."""

    def __init__(
        self,
        folder: Path,
        workers: int,
        flags: Sequence[object],
        program: Callable[[Role], Sequence[str]] = lambda _role: harness.PROGRAM,
    ) -> None:
        self.folder, self._program = folder, program
        self._flags = [*map(str, flags), f"--checkpoint_dir={folder}/run"]
        self.workers = [Role("worker", index) for index in range(workers)]
        self.all = [CHIEF, Role("ps"), *self.workers]
        addresses = (Address("127.0.0.1", port) for port in free_ports(len(self.all)))
        self._cluster = Cluster(dict(zip(self.all, addresses, strict=True)))
        self._words: dict[Role, list[str]] = {}
        self.commands: dict[Role, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        for role in self.all:
            self.start(role)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for command in self.commands.values():
            command.wait()

    def join(self, role: Role, flags: Sequence[object]) -> None:
        """A worker that the cluster does not list. `start` starts it again."""
        self._words[role] = ["join", str(self._cluster.addresses[Role("ps")]), *map(str, flags)]
        self.start(role)

    def start(self, role: Role) -> None:
        variables = {"TF_CONFIG": self._cluster.tf_config(role), _MARK: str(self.folder)}
        with (self.folder / f"{role}.log").open("ab") as log:
            self.commands[role] = subprocess.Popen(
                [*self._program(role), *self._words.get(role, ["train", *self._flags])],
                env={**os.environ, **variables},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def send(self, role: Role, number: int) -> None:
        """To all of its processes, as when its machine fails."""
        with suppress(ProcessLookupError):
            os.killpg(self.commands[role].pid, number)

    def tensorflow_process(self, role: Role) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            return next(iter(psutil.Process(self.commands[role].pid).children()), None)
        return None

    def processes(self) -> list[psutil.Process]:
        everything = psutil.process_iter(["environ"])
        return [each for each in everything if (each.info["environ"] or {}).get(_MARK) == str(self.folder)]

    def events(self, kind: str) -> list[Any]:
        return harness.events(self.folder, kind) if (self.folder / "run/events.jsonl").exists() else []

    def logs(self) -> str:
        return "\n".join(f"## {path.stem}\n{path.read_text()}" for path in sorted(self.folder.glob("*.log")))

    def await_that(self, condition: Callable[[], Any], what: str, seconds: float = HANG_SECONDS) -> Any:
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if time.monotonic() > deadline or self.commands[CHIEF].poll() is not None:
                raise RuntimeError(f"{what} did not come.\n{self.logs()}")
            time.sleep(0.2)
        return result

    def await_epoch(self, epoch: int) -> Any:
        what = f"The end of epoch {epoch}"
        return self.await_that(lambda: self.events("epoch_end")[epoch - 1 :], what, HANG_SECONDS * epoch)[0]

    def stop(self) -> Any:
        """Returns the run's summary."""
        self.commands[CHIEF].terminate()
        if self.commands[CHIEF].wait(HANG_SECONDS) != 128 + signal.SIGTERM:
            raise RuntimeError(f"The run did not stop cleanly.\n{self.logs()}")
        return harness.summary(self.folder)

    def throughput(self) -> float:
        """Seconds of audio that were kept for each second on the clock, from the first epoch's end to the last's."""
        first, *_, last = self.events("epoch_end")
        return (last["audio_seconds"] - first["audio_seconds"]) / (last["time"] - first["time"])
