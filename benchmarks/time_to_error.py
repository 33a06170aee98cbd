"""How much sooner 2, 6 and 12 workers reach the dev CER of one process. It needs root and iproute2.

A run whose rate falls to its end has no meaningful error midway. So one process is run for several lengths of time,
each cluster is run once for each seed, and its error is looked up on the one process's curve.
"""

import argparse
import queue
import statistics
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import plots
import scaling_runs as runs
from peer_batches import PEERS, ddp_epoch_seconds, peer_arguments

from ps_trainer.config.settings import Settings
from ps_trainer.processes import usable_cores
from ps_trainer.schemes.auto import local_settings
from ps_trainer.telemetry.scaling import WORTHWHILE_GAIN, speed_up
from ps_trainer.training import sizing

SECONDS = {"mboshi": 1800, "an4": 600}
SHARES = (1, 1 / 3, 1 / 9)  # of those, for the curve
TWO_WORKERS_AIM = 1.75  # they are given this many times less time
SEEDS, CORES = (4568, 1, 2), usable_cores()[:2]
BEFORE_MUON = "61f281d"
Run = dict[str, Any]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", nargs="+", choices=SECONDS)
parser.add_argument("--seeds", type=int, default=1, choices=(1, 2, 3), help="for one process and two workers")
parser.add_argument("--modelled-seeds", type=int, default=1, choices=(1, 2, 3), help="for the larger clusters")
parser.add_argument("--workers", type=int, nargs="*", default=[6, 12], help="the clusters whose time is modelled")
parser.add_argument("--control", type=int, metavar="WORKERS", help="also run that many workers under sync")
parser.add_argument("--torch-python", help="also time PyTorch's DistributedDataParallel")
parser.add_argument("--before", type=int, metavar="EPOCHS", help=f"also run the an4 recipe of commit {BEFORE_MUON}")
arguments = parser.parse_args()
seeds, modelled_seeds = SEEDS[: arguments.seeds], SEEDS[: arguments.modelled_seeds]
free_cores = queue.SimpleQueue()
for each in CORES:
    free_cores.put(each)


def on_a_free_core(command: list[object], folder: Path) -> Run:
    core = free_cores.get()
    try:
        return runs.one_process(command, core, folder)
    finally:
        free_cores.put(core)


def mean(some: list[Run], name: str) -> float:
    return statistics.mean((run | run["dev"])[name] for run in some)


class Yardstick:
    """One corpus's runs. Those in one process are queued at once."""

    def __init__(self, corpus: str, pair: ThreadPoolExecutor) -> None:
        self.corpus, self.seconds = corpus, SECONDS[corpus]
        self._alone: dict[float, list[Future]] = {
            share: [
                pair.submit(self.stored, f"1-{share:.2f}-{seed}", partial(self.alone, share, seed)) for seed in seeds
            ]
            for share in SHARES
        }

    def stored(self, name: str, measure: Callable[[Path], Any]) -> Any:
        return harness.stored(f"{self.corpus}-{name}", measure)

    @property
    def curve(self) -> list[list[Run]]:
        """The runs in one process by seed, the longest first."""
        return [[each.result() for each in futures] for futures in self._alone.values()]

    @property
    def longest(self) -> Run:
        return self.curve[0][0]

    @property
    def shape(self) -> dict[str, int]:
        return {name: self.longest["settings"][name] for name in ("n_hidden", "n_layers")}

    def alone(self, share: float, seed: int, folder: Path) -> Run:
        flags = [f"--time_limit={share * self.seconds:.0f}s", f"--random_seed={seed}"]
        return on_a_free_core([*harness.PROGRAM, *runs.train_command(self.corpus, folder, flags)], folder)

    def before_muon(self) -> Run:
        def measure(folder: Path) -> Run:
            harness.unpack(BEFORE_MUON, folder)
            command = runs.train_command(self.corpus, folder, [f"--epochs={arguments.before}"], "an4")
            return on_a_free_core([*harness.program_in(folder), *command], folder)

        return self.stored(f"before-{arguments.before}", measure)

    def on_cluster(self, workers: int, rate: str | None, values: dict[str, Any], folder: Path) -> Run:
        flags = [f"--{name}={value}" for name, value in values.items()]
        return runs.cluster([*harness.PROGRAM, *runs.train_command(self.corpus, folder, flags)], workers, rate, folder)

    def real(self, seed: int) -> Run:
        values = self.shape | {"random_seed": seed, "time_limit": f"{self.seconds / TWO_WORKERS_AIM:.0f}s"}
        return self.stored(f"2-{seed}", partial(self.on_cluster, 2, runs.RATE, values))

    def modelled(self, workers: int, seed: int, scheme: str = "local") -> Run:
        """For one process's epochs, as the recipe and `auto` would run if each worker had a core and 100 Mbit/s."""
        two, epochs = self.real(SEEDS[0]), self.longest["epochs"]
        clips, audio_seconds = (two[name] / two["epochs"] for name in ("samples", "audio_seconds"))
        means = sizing.Means(round(clips), audio_seconds, workers, 1.0)
        speed = sizing.step_seconds(Settings(**two["settings"]), means, 1.0) / two["choice"]["measured"]["step_seconds"]
        given = Settings(model="glu", epochs=epochs, **self.shape)
        values = self.shape | sizing.sized(given, means._replace(multiplications_a_second=speed))
        costs = runs.costs_for(two, workers, values["train_batch_size"], epochs)
        costs = replace(costs, epochs_to_validate=values["validation_step"])
        local, costs = local_settings(costs, Settings(optimizer="muon"))
        values |= {"augment": ",".join(values["augment"]), "epochs": epochs, "random_seed": seed, "scheme": scheme}
        run = self.stored(f"{workers}-{scheme}-{seed}", partial(self.on_cluster, workers, None, values | local))
        return run | {"seconds": runs.modelled_seconds(run, costs, local["local_steps"])}

    def ddp_epoch(self, folder: Path) -> float:
        batches = peer_arguments(folder, 3, self.corpus, model="glu", **self.shape)
        command = [arguments.torch_python, PEERS / "pytorch_glu.py", *batches, self.shape["n_layers"]]
        return statistics.mean(ddp_epoch_seconds(command, runs.RATE, epochs=3))

    def seconds_alone(self, cer: float) -> float:
        """In which one process reaches that CER, but no more than its longest run took."""
        errors, times = (np.log([mean(each, name) for each in self.curve]) for name in ("cer", "seconds"))
        return float(np.exp(np.interp(np.log(cer), np.maximum.accumulate(errors), times)))

    def row(self, name: str, some: list[Run], *, is_timed: bool = True) -> list[object]:
        cer, time = mean(some, "cer"), mean(some, "seconds")
        best, worst = (mean(self.curve[end], "cer") for end in (0, -1))
        bound = "at least " if cer < best else "less than " if cer > worst else ""
        return [
            *(name, f"{mean(some, 'epochs'):.0f}", some[0]["settings"]["train_batch_size"]),
            *(", ".join(f"{run['dev']['cer']:.2%}" for run in some), f"{mean(some, 'wer'):.1%}"),
            *((f"{time:,.0f}", f"{bound}{self.seconds_alone(cer) / time:.2f}x") if is_timed else ("", "")),
        ]


def report(yardstick: Yardstick) -> None:
    clusters = {2: list(map(yardstick.real, seeds))}
    clusters |= {count: [yardstick.modelled(count, seed) for seed in modelled_seeds] for count in arguments.workers}
    rows = [yardstick.row("One process", each) for each in yardstick.curve]
    if arguments.before:
        rows.append(yardstick.row(f"One process, an4 recipe of {BEFORE_MUON}", [yardstick.before_muon()]))
    rows += [yardstick.row(f"{count} workers{', time modelled' * (count > 2)}", clusters[count]) for count in clusters]
    if arguments.control:
        control = [yardstick.modelled(arguments.control, seed, "sync") for seed in modelled_seeds]
        rows.append(yardstick.row(f"{arguments.control} workers, `sync`", control, is_timed=False))
    header = [yardstick.corpus, "epochs", "batch", "dev CER by seed", "dev WER", "seconds", "sooner than one process"]
    harness.print_table(header, rows)

    for two in clusters[2]:
        _, costs = local_settings(runs.Costs(**two["choice"]["measured"]), Settings(optimizer="muon"))
        model, cpu = runs.modelled_seconds(two, costs, two["choice"]["local_steps"]), two["cpu_in_training"]
        print(
            f"Two workers took {two['seconds']:.0f} s. The model gives {model:.0f} s, and "
            f"{(cpu['chief'] + cpu['ps 0']) / 2:.0f} s more for the chief and the ps, which share their cores here."
        )
    if arguments.torch_python:
        epochs = yardstick.longest["epochs"]
        ddp = epochs * yardstick.stored("ddp", yardstick.ddp_epoch)
        print(
            f"DDP takes {ddp:.0f} s for one process's {epochs} epochs: at best {yardstick.seconds / ddp:.2f}x sooner."
        )
    plot(yardstick, clusters)


def plot(yardstick: Yardstick, clusters: dict[int, list[Run]]) -> None:
    counts, expected = np.arange(1, 65), partial(speed_up, "local", steps=yardstick.longest["steps"])
    gains = {
        workers: [yardstick.seconds_alone(run["dev"]["cer"]) / run["seconds"] for run in some]
        for workers, some in clusters.items()
    }

    def stops_paying(count: int) -> bool:
        """By the runs, where there are some."""
        if {count, 2 * count} <= gains.keys():
            return statistics.mean(gains[2 * count]) < WORTHWHILE_GAIN * statistics.mean(gains[count])
        return expected(2 * count) < WORTHWHILE_GAIN * expected(count)

    last = next(filter(stops_paying, range(1, 1000)))
    basis = "in these runs" if 2 * last in gains else "as expected"
    with plots.figure(f"speed-up-{yardstick.corpus}") as (axes,):
        axes.plot(counts, counts, ":", color="grey", label="ideal")
        label = "expected, if start-up and the link cost nothing"
        axes.plot(counts, list(map(expected, counts)), color=plots.COLOURS["local"], label=label)
        axes.axvline(last, color="grey", linewidth=0.7, label=f"twice {last} workers gain under 30%, {basis}")
        for workers, some in gains.items():
            label, fill = {2: "measured", 6: "measured error, modelled time"}.get(workers), "none" * (workers > 2)
            axes.plot([workers] * len(some), some, "o", color="black", fillstyle=fill or "full", label=label)
        axes.set(xscale="log", yscale="log", xlabel="workers", ylabel="times sooner than one process")
        ticks = [1, 2, 6, 12, 24, 64]
        axes.set_xticks(ticks, ticks), axes.set_yticks(ticks, ticks), axes.minorticks_off()
        axes.set_title(yardstick.corpus), axes.legend()


# Two at a time, so that both cores are as busy as they are under a cluster.
with ThreadPoolExecutor(len(CORES)) as pair:
    yardsticks = [Yardstick(corpus, pair) for corpus in arguments.corpora]
    for yardstick in yardsticks if arguments.before else ():
        pair.submit(yardstick.before_muon)
for yardstick in yardsticks:
    report(yardstick)
