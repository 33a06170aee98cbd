"""Two workers with a core each, against one such worker. The ps and the chief run on whichever core is free."""

import statistics
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness

from ps_trainer.launch.job import run_job
from ps_trainer.launch.local import local_commands
from ps_trainer.launch.topology import Topology
from ps_trainer.processes import usable_cores

EPOCHS = 4


def train(workers: int, folder: Path) -> list[float]:
    cores = usable_cores()[:2]
    flags = harness.speed_flags(folder, EPOCHS)
    commands = [
        replace(
            command,
            cores=[cores[command.role.index]] if command.role.job == "worker" else cores,
            environment={**command.environment, "TF_NUM_INTRAOP_THREADS": "1"},
        )
        for command in local_commands(Topology(workers=workers), flags, chief_gpu=False, dry_run=False)
    ]
    with redirect_stdout(sys.stderr):
        if exit_code := run_job(commands):
            sys.exit(exit_code)
    return harness.epoch_seconds(folder)


audio = harness.audio_seconds(harness.corpus("an4") / "train.csv")
speeds = {count: audio / statistics.mean(harness.stored(f"{count}-workers", partial(train, count))) for count in (1, 2)}
harness.print_table(
    ["workers", "audio seconds a second", "over one worker"],
    [(count, f"{speed:.1f}", f"{speed / speeds[1]:.2f}x") for count, speed in speeds.items()],
)
