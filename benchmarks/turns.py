"""Timing contenders in alternating turns of a few seconds.

A shared machine's speed drifts by a third from one minute to the next. In turns, every contender meets the same drift,
and has the machine to itself while it runs.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

OUR_EPOCH_LINE = r"Epoch \d+/\d+:"


class Contender:
    def __init__(
        self,
        commands: Sequence[Sequence[object]],
        epoch_line: str = OUR_EPOCH_LINE,
        turn_seconds: float = 2.0,
        cwd: Path | None = None,
    ) -> None:
        """Give a slower one longer turns, so that all finish at about the same time."""
        self._commands, self._epoch_line, self._turn_seconds, self._cwd = commands, epoch_line, turn_seconds, cwd
        self._processes: list[subprocess.Popen[str]] = []
        self._log: list[str] = []
        self._used, self._turn_began = 0.0, None
        self._epoch_ends: list[float] = []

    @property
    def epoch_seconds(self) -> list[float]:
        """Its own time from each epoch's end to the next, which leaves out the first epoch."""
        return [end - start for start, end in pairwise(self._epoch_ends)]

    @property
    def is_warm(self) -> bool:
        return bool(self._epoch_ends)

    def take_turn(self, seconds: float | None = None) -> bool:
        """Returns whether it needs another."""
        self._turn_began = time.perf_counter()
        if not self._processes:
            self._start()
        self.send(signal.SIGCONT)
        time.sleep(seconds or self._turn_seconds)
        self.send(signal.SIGSTOP)
        self._used, self._turn_began = self._clock(), None
        exit_codes = [process.poll() for process in self._processes]
        if any(exit_codes):
            sys.exit(f"{self._commands} ended with {exit_codes}:\n{''.join(self._log[-40:])}")
        return None in exit_codes

    def send(self, number: int) -> None:
        for process in self._processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)

    def _start(self) -> None:
        for command in self._commands:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen(list(map(str, command)), cwd=self._cwd, start_new_session=True, **pipes)
            self._processes.append(process)
            threading.Thread(target=self._read, args=(process,), daemon=True).start()

    def _read(self, process: subprocess.Popen[str]) -> None:
        for line in process.stdout:
            self._log.append(line)
            if re.search(self._epoch_line, line):
                self._epoch_ends.append(self._clock())

    def _clock(self) -> float:
        used, began = self._used, self._turn_began
        return used if began is None else used + time.perf_counter() - began


def take_turns(contenders: Mapping[str, Contender], *, warm_up_first: bool = False) -> dict[str, list[float]]:
    """Each contender's epoch times. With `warm_up_first`, the turns begin once each has ended its first epoch."""
    running = list(contenders.values())
    try:
        while warm_up_first and (cold := [contender for contender in running if not contender.is_warm]):
            for contender in cold:
                contender.take_turn()
            for contender in set(running) - set(cold):
                contender.take_turn(seconds=0.1)  # a cluster that is stopped for long takes its tasks for lost
        while running:
            running = [contender for contender in running if contender.take_turn()]
    finally:
        for contender in running:
            contender.send(signal.SIGKILL)
    return {name: contender.epoch_seconds for name, contender in contenders.items()}
