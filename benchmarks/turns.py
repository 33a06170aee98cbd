"""Timing contenders in alternating turns of a few seconds.

A shared machine's speed drifts by a third from one minute to the next. In turns, every contender meets the same drift,
and has the machine to itself while it runs.
"""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

OUR_START_LINE = r"Training \w+ \("
OUR_EPOCH_LINE = r"Epoch \d+/\d+:"
_LOOK_SECONDS = 0.2
_NUDGE_SECONDS = 0.1  # a cluster that is stopped for long takes its tasks for lost


class Contender:
    """Processes with a clock of their own, which runs only while they do. Leaving its `with` block ends them."""

    def __init__(
        self,
        commands: Sequence[Sequence[object]],
        epoch_line: str = OUR_EPOCH_LINE,
        turn_seconds: float = 2.0,
        cwd: Path | None = None,
        on_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        """Give a slower one longer turns, so that all finish at about the same time."""
        self._commands, self._epoch_line, self._turn_seconds, self._cwd = commands, epoch_line, turn_seconds, cwd
        self._on_epoch = on_epoch
        self._processes: list[subprocess.Popen[str]] = []
        self._log: list[tuple[int, float, str]] = []
        self._used, self._turn_began = 0.0, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.send(signal.SIGKILL)
        for process in self._processes:
            process.wait()

    def times(self, pattern: str | None = None, command: int | None = None) -> list[float]:
        """When it printed such a line, by default an epoch's. `command` picks one of its processes."""
        found = [entry for entry in list(self._log) if re.search(pattern or self._epoch_line, entry[2])]
        return [clock for index, clock, _ in found if command in (None, index)]

    @property
    def epoch_seconds(self) -> list[float]:
        """Its own time from each epoch's end to the next, which leaves out the first epoch."""
        return [end - start for start, end in itertools.pairwise(self.times())]

    def take_turn(self, seconds: float | None = None) -> bool:
        """Returns whether it needs another."""
        with self._running():
            end = time.perf_counter() + (seconds or self._turn_seconds)
            while (left := end - time.perf_counter()) > 0:
                time.sleep(min(left, _LOOK_SECONDS))
                self.look()
        return self._is_alive()

    def look(self) -> None:
        """Called often during a turn, for a contender that watches more than its output."""

    def lines(self, pattern: str) -> list[str]:
        return [line for *_, line in list(self._log) if re.search(pattern, line)]

    def run_until(self, pattern: str | None = None, lines: int = 1, waiting: Sequence["Contender"] = ()) -> None:
        """Without a break, until it has printed that many such lines in all. Those `waiting` are kept alive."""
        with self._running():
            for tick in itertools.count(1):
                if len(self.times(pattern)) >= lines:
                    return
                if not self._is_alive() and len(self.times(pattern)) < lines:
                    sys.exit(f"{self._commands} ended before it had printed {pattern or self._epoch_line}")
                for other in waiting if tick % 80 == 0 else ():
                    other.take_turn(_NUDGE_SECONDS)
                time.sleep(0.05)

    def send(self, number: int) -> None:
        for process in self._processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._turn_began = time.perf_counter()
        if not self._processes:
            self._start()
        self.send(signal.SIGCONT)
        yield
        self.send(signal.SIGSTOP)
        self._used, self._turn_began = self.clock(), None

    def _is_alive(self) -> bool:
        exit_codes = [process.poll() for process in self._processes]
        if any(exit_codes):
            sys.exit(f"{self._commands} ended with {exit_codes}:\n{''.join(line for *_, line in self._log[-40:])}")
        return None in exit_codes

    def _start(self) -> None:
        for index, command in enumerate(self._commands):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen(list(map(str, command)), cwd=self._cwd, start_new_session=True, **pipes)
            self._processes.append(process)
            threading.Thread(target=self._read, args=(index, process), daemon=True).start()

    def _read(self, index: int, process: subprocess.Popen[str]) -> None:
        for line in process.stdout:
            clock = self.clock()
            if re.search(self._epoch_line, line):
                self._on_epoch()
            self._log.append((index, clock, line))

    def clock(self) -> float:
        used, began = self._used, self._turn_began
        return used if began is None else used + time.perf_counter() - began


def take_turns(contenders: Mapping[str, Contender], *, first_until: str | None = None) -> dict[str, list[float]]:
    """Each contender's epoch times. With `first_until`, each runs alone until it has printed such a line."""
    running = list(contenders.values())
    with ExitStack() as stack:
        for place, contender in enumerate(running):
            stack.enter_context(contender)
            if first_until:
                contender.run_until(first_until, waiting=running[:place])
        while running:
            running = [contender for contender in running if contender.take_turn()]
    return {name: contender.epoch_seconds for name, contender in contenders.items()}
