"""Two workers with a core each, against one such worker. The ps and the chief run on whichever core is free."""

import statistics
from pathlib import Path

import harness
from turns import Contender, take_turns

from ps_trainer.launch.local import local_commands
from ps_trainer.launch.topology import Topology
from ps_trainer.processes import usable_cores

EPOCHS = 4


def cluster(workers: int, folder: Path) -> Contender:
    cores, commands = usable_cores()[:2], []
    flags = harness.speed_flags(folder / str(workers), EPOCHS)
    for command in local_commands(Topology(workers=workers), flags, chief_gpu=False, dry_run=False):
        own = [cores[command.role.index]] if command.role.job == "worker" else cores
        variables = {**command.environment, "TF_NUM_INTRAOP_THREADS": "1"}
        commands.append(harness.on_cores(own, ["env", *map("=".join, variables.items()), *command.arguments]))
    return Contender(commands, turn_seconds=4 / workers)


def measure(folder: Path) -> dict[str, list[float]]:
    return take_turns({str(workers): cluster(workers, folder) for workers in (1, 2)})


audio = harness.audio_seconds(harness.corpus("an4") / "train.csv")
speeds = {name: audio / statistics.mean(seconds) for name, seconds in harness.stored("epochs", measure).items()}
harness.print_table(
    ["workers", "audio seconds a second", "over one worker"],
    [(name, f"{speed:.1f}", f"{speed / speeds['1']:.2f}x") for name, speed in speeds.items()],
)
