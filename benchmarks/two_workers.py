"""Two workers with a core each, against one such worker. The ps and the chief run on whichever core is free.

A virtual machine's cores can differ by a quarter, so the lone worker is timed on each.
"""

import statistics
from pathlib import Path

import harness
from turns import OUR_EPOCH_LINE, Contender, take_turns

from ps_trainer.launch.local import local_commands
from ps_trainer.launch.schemas import OneHost
from ps_trainer.processes import usable_cores

TIMED_EPOCHS_A_WORKER = 2  # so that all are timed over the same minutes
CORES = usable_cores()[:2]
WORKER_CORES = {"one, on the first core": CORES[:1], "one, on the second core": CORES[1:], "two": CORES}


def cluster(worker_cores: list[int], folder: Path) -> Contender:
    topology, commands = OneHost(workers=len(worker_cores)), []
    flags = [*harness.speed_flags(folder, 1 + TIMED_EPOCHS_A_WORKER * topology.workers), "--scheme=async"]
    for command in local_commands(topology, flags, chief_gpu=False, dry_run=False):
        cores = [worker_cores[command.role.index]] if command.role.job == "worker" else CORES
        variables = {name: value for name, value in command.environment.items() if "THREADS" not in name}
        commands.append(harness.on_cores(cores, ["env", *map("=".join, variables.items()), *command.arguments]))
    return Contender(commands, turn_seconds=4)


def measure(folder: Path) -> dict[str, list[float]]:
    clusters = {name: cluster(cores, folder / name) for name, cores in WORKER_CORES.items()}
    return take_turns(clusters, first_until=OUR_EPOCH_LINE)


audio = harness.audio_seconds(harness.corpus("an4") / "train.csv")
speeds = {name: audio / statistics.mean(seconds) for name, seconds in harness.stored("epochs", measure).items()}
alone = statistics.mean(speed for name, speed in speeds.items() if name != "two")
harness.print_table(
    ["workers", "audio seconds a second", "over the mean of the lone workers"],
    [(name, f"{speed:.1f}", f"{speed / alone:.2f}x") for name, speed in speeds.items()],
)
