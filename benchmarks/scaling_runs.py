"""The runs of time_to_error.py, and the model of time for more workers than there are cores."""

import math
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import psutil
from hosts import role_commands, shaped_cluster

from ps_trainer.schemes.cost_model import Costs

RATE = "100mbit"
_SAMPLE_SECONDS = 0.5


def train_command(corpus: str, folder: Path, flags: Sequence[object], recipe: str = "general") -> list[object]:
    files = [f"--{split}_files={harness.corpus(corpus)}/{split}.csv" for split in ("train", "dev")]
    return [
        "train",
        f"--config={recipe}",
        *files,
        *flags,
        *harness.own_folders(folder),
        f"--export_dir={folder}/export",
    ]


def one_process(command: Sequence[object], core: int, folder: Path) -> dict[str, Any]:
    return _timed({"chief": harness.on_cores([core], command)}, folder)


def cluster(command: Sequence[object], workers: int, rate: str | None, folder: Path) -> dict[str, Any]:
    """Each task on a host of its own. They share the feature cache, as they do on one host or a shared disk."""
    with shaped_cluster(1, workers, rate) as hosts:
        return _timed(dict(zip(map(str, hosts), role_commands(hosts, command), strict=True)), folder)


def costs_for(two_workers: dict[str, Any], workers: int, batch_size: int, epochs: int) -> Costs:
    """For the same model and link as the real run of two workers, in which `auto` measured them."""
    costs = Costs(**two_workers["choice"]["measured"])
    smaller = batch_size / two_workers["settings"]["train_batch_size"]
    epoch_steps, seconds = costs.epoch_steps * 2 / workers / smaller, costs.step_seconds * smaller
    times = {"step_seconds": seconds, "slowest_seconds": seconds}
    return replace(costs, workers=workers, epoch_steps=epoch_steps, run_steps=epochs * epoch_steps, **times)


def modelled_seconds(run: dict[str, Any], costs: Costs, round_steps: int) -> float:
    """With a core for each task: the slowest start, the busiest worker's CPU time, its waits, and the chief's ending.

    The waits for the link, the ps and the other workers are the cost model's. None of Muon's time is among them.
    """
    busiest = max(seconds for role, seconds in run["cpu_in_training"].items() if role.startswith("worker"))
    share = replace(costs, orthogonalising=0).local_from_the_start(round_steps)
    return max(run["cpu_at_start"].values()) + busiest / share + run["ending"]


def _timed(commands: dict[str, Sequence[object]], folder: Path) -> dict[str, Any]:
    samples, cpu, began = [], {role: {} for role in commands}, time.time()
    with ExitStack() as stack:
        processes = {}
        for role, command in commands.items():
            log = stack.enter_context((folder / f"{role}.log").open("w"))
            processes[role] = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT)
            stack.callback(_end, processes[role])
        while processes["chief"].poll() is None:
            time.sleep(_SAMPLE_SECONDS)
            for role, process in processes.items():
                with suppress(psutil.Error, OSError):
                    cpu[role] |= {each.pid: sum(each.cpu_times()[:2]) for each in (process, *_descendants(process))}
            samples.append((time.time(), {role: sum(each.values()) for role, each in cpu.items()}))
        if processes["chief"].returncode:
            raise RuntimeError((folder / "chief.log").read_text())
    ended, (start,), result = time.time(), harness.events(folder, "run_start"), harness.summary(folder)
    last_epoch, (export,) = harness.events(folder, "epoch_end")[-1], harness.events(folder, "export")

    def cpu_at(moment: float) -> dict[str, float]:
        return min(samples, key=lambda sample: math.fabs(sample[0] - moment))[1]

    before, after = cpu_at(start["time"]), cpu_at(last_epoch["time"])
    return {
        **{name: result[name] for name in ("dev", "epochs", "steps", "samples", "choice", "time_split", "time")},
        "settings": start["settings"],
        "audio_seconds": last_epoch["audio_seconds"],
        "seconds": ended - began,
        "start": start["time"] - began,
        # The last epoch's validation takes as long as the one that follows the export.
        "ending": ended - last_epoch["time"] + result["time"] - export["time"],
        "cpu_at_start": before,
        "cpu_in_training": {role: after[role] - before[role] for role in commands},
    }


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """psutil would list every process of the machine at each sample."""
    pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [each for pid in pids for child in [psutil.Process(int(pid))] for each in (child, *_descendants(child))]


def _end(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        process.terminate()
    process.wait()
