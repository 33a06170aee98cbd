"""How much sooner 2, 6 and 12 workers reach the dev CER of one process. It needs root and iproute2.

A run whose rate falls to its end has no meaningful error midway. So one process is run for several lengths of time,
each cluster is run once for each seed, and its error is looked up on the one process's curve.
"""

import argparse
import queue
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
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
AIMS = {2: 1.75, 6: 4.6, 12: 7.2}  # each cluster is given about this many times less time
SEEDS, CORES = (4568, 1, 2), usable_cores()[:2]
BEFORE_MUON = "61f281d"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", choices=SECONDS)
parser.add_argument("--seeds", type=int, default=1, choices=(1, 2, 3))
parser.add_argument("--torch-python", help="also time PyTorch's DistributedDataParallel")
parser.add_argument("--before", action="store_true", help=f"also run the an4 recipe of commit {BEFORE_MUON}")
parser.add_argument("--one-process", action="store_true", help="stop after the runs in one process")
arguments = parser.parse_args()
corpus, seeds, seconds = arguments.corpus, SEEDS[: arguments.seeds], SECONDS[arguments.corpus]
free_cores = queue.SimpleQueue()
for each in CORES:
    free_cores.put(each)


def stored(name: str, measure: Any) -> Any:
    return harness.stored(f"{corpus}-{name}", measure)


def on_a_free_core(command: list[object], folder: Path) -> dict[str, Any]:
    core = free_cores.get()
    try:
        return runs.one_process(command, core, folder)
    finally:
        free_cores.put(core)


def alone(share: float, seed: int, folder: Path) -> dict[str, Any]:
    flags = [f"--time_limit={share * seconds:.0f}s", f"--random_seed={seed}"]
    return on_a_free_core([*harness.PROGRAM, *runs.train_command(corpus, folder, flags)], folder)


def before_muon(folder: Path) -> dict[str, Any]:
    harness.unpack(BEFORE_MUON, folder)
    program = harness.program_in(folder)
    return on_a_free_core([*program, *runs.train_command(corpus, folder, [], "an4")], folder)


def on_cluster(workers: int, rate: str | None, flags: list[str], folder: Path) -> dict[str, Any]:
    return runs.cluster([*harness.PROGRAM, *runs.train_command(corpus, folder, flags)], workers, rate, folder)


def real(seed: int) -> dict[str, Any]:
    flags = [*(f"--{name}={value}" for name, value in shape.items()), f"--random_seed={seed}"]
    flags += [f"--time_limit={seconds / AIMS[2]:.0f}s"]
    return stored(f"2-{seed}", partial(on_cluster, 2, runs.RATE, flags))


def modelled(workers: int, seed: int, *, scheme: str = "local", epochs: int | None = None) -> dict[str, Any]:
    """With the settings that the recipe and `auto` would choose if each worker had a core and a link of 100 Mbit/s."""
    two, limit = real(SEEDS[0]), seconds / AIMS[workers]
    clips, audio_seconds = (two[name] / two["epochs"] for name in ("samples", "audio_seconds"))
    one_core = sizing.Means(round(clips), audio_seconds, workers, 1.0)
    speed = sizing.step_seconds(Settings(**two["settings"]), one_core, 1.0) / two["choice"]["measured"]["step_seconds"]
    ends = {"epochs": epochs} if epochs else {"time_limit": limit}
    values = shape | sizing.sized(
        Settings(model="glu", **shape, **ends), one_core._replace(multiplications_a_second=speed)
    )
    epoch_cpu = max(two["cpu_in_training"].values()) * 2 / two["epochs"] / workers
    epochs = epochs or round(0.9 * (limit - two["start"] - two["ending"]) / epoch_cpu)
    costs = runs.costs_for(two, workers, values["train_batch_size"], epochs)
    costs = replace(costs, epochs_to_validate=values["validation_step"])
    values |= {"augment": ",".join(values["augment"]), "epochs": epochs, "random_seed": seed, "scheme": scheme}
    local, costs = local_settings(costs, Settings(optimizer="muon"))
    values |= local
    flags = [f"--{name}={value}" for name, value in values.items()]
    run = stored(f"{workers}-{scheme}-{epochs}-{seed}", partial(on_cluster, workers, None, flags))
    return run | {"seconds": runs.modelled_seconds(run, costs, local["local_steps"])}


def ddp_epoch(folder: Path) -> float:
    batches = peer_arguments(folder, 3, corpus, model="glu", **shape)
    command = [arguments.torch_python, PEERS / "pytorch_glu.py", *batches, shape["n_layers"]]
    return statistics.mean(ddp_epoch_seconds(command, runs.RATE, epochs=3))


def mean(some: list[Any], name: str) -> float:
    return statistics.mean((run | run["dev"])[name] for run in some)


def seconds_alone(cer: float) -> float:
    """In which one process reaches that CER, but no more than its longest run took."""
    errors, times = (np.log([mean(each, name) for each in curve.values()]) for name in ("cer", "seconds"))
    return float(np.exp(np.interp(np.log(cer), np.maximum.accumulate(errors), times)))


def row(name: str, some: list[Any], *, is_timed: bool = True) -> list[object]:
    cer, time = mean(some, "cer"), mean(some, "seconds")
    bound = "at least " if cer < target else "less than " if cer > mean(curve[SHARES[-1]], "cer") else ""
    return [
        *(name, f"{mean(some, 'epochs'):.0f}", some[0]["settings"]["train_batch_size"]),
        *(", ".join(f"{run['dev']['cer']:.2%}" for run in some), f"{mean(some, 'wer'):.1%}"),
        *((f"{time:,.0f}", f"{bound}{seconds_alone(cer) / time:.2f}x") if is_timed else ("", "")),
    ]


# Two at a time, so that both cores are as busy as they are under a cluster.
with ThreadPoolExecutor(len(CORES)) as pair:
    before = pair.submit(stored, "before", before_muon) if arguments.before else None
    curve = {
        share: [pair.submit(stored, f"1-{share:.2f}-{seed}", partial(alone, share, seed)) for seed in seeds]
        for share in SHARES
    }
    curve = {share: [each.result() for each in futures] for share, futures in curve.items()}
if arguments.one_process:
    sys.exit()
shape = {name: curve[1][0]["settings"][name] for name in ("n_hidden", "n_layers")}
target, equal_epochs = mean(curve[1], "cer"), curve[1][0]["epochs"]
clusters = {2: list(map(real, seeds))} | {workers: [modelled(workers, seed) for seed in seeds] for workers in (6, 12)}
many = 12 if corpus == "mboshi" else 6
rows = [row("One process", each) for each in curve.values()]
rows += [row(f"One process, an4 recipe of {BEFORE_MUON}", [before.result()])] if before else []
rows += [row(f"{workers} workers{', time modelled' * (workers > 2)}", each) for workers, each in clusters.items()]
for scheme in ("local", "sync"):
    each = [modelled(many, seed, scheme=scheme, epochs=equal_epochs) for seed in seeds]
    rows.append(row(f"{many} workers, `{scheme}`, equal epochs", each, is_timed=False))
harness.print_table(
    ["run", "epochs", "batch", "dev CER by seed", "dev WER", "seconds", "sooner than one process"], rows
)

for two in clusters[2]:
    _, costs = local_settings(runs.Costs(**two["choice"]["measured"]), Settings(optimizer="muon"))
    cpu = two["cpu_in_training"]
    model, shared = runs.modelled_seconds(two, costs, two["choice"]["local_steps"]), (cpu["chief"] + cpu["ps 0"]) / 2
    print(
        f"Two workers took {two['seconds']:.0f} s. The model gives {model:.0f} s, and {shared:.0f} s more for", end=" "
    )
    print("the chief and the ps, which share their cores here.")
if arguments.torch_python:
    ddp = equal_epochs * stored("ddp", ddp_epoch)
    print(f"DDP takes {ddp:.0f} s for one process's {equal_epochs} epochs: at best {seconds / ddp:.2f}x sooner.")

with plots.figure(f"speed-up-{corpus}") as (axes,):
    counts, steps = np.arange(1, 65), curve[1][0]["steps"]
    expected = np.array([speed_up("local", count, steps) for count in counts])
    last = next(
        count for count in counts if speed_up("local", 2 * count, steps) < WORTHWHILE_GAIN * expected[count - 1]
    )
    axes.plot(counts, counts, ":", color="grey", label="ideal")
    axes.plot(counts, expected, color=plots.COLOURS["local"], label="expected, if start-up and the link cost nothing")
    axes.axvline(last, color="grey", linewidth=0.7, label=f"from {last} workers, twice as many gain under 30%")
    for workers, some in clusters.items():
        gains = [seconds_alone(run["dev"]["cer"]) / run["seconds"] for run in some]
        label = {2: "measured", 6: "measured error, modelled time"}.get(workers)
        axes.plot(
            [workers] * len(some), gains, "o", color="black", fillstyle="full" if workers == 2 else "none", label=label
        )
    axes.set(xscale="log", yscale="log", xlabel="workers", ylabel="times sooner than one process", title=corpus)
    ticks = [1, 2, 6, 12, 24, 64]
    axes.set_xticks(ticks, ticks), axes.set_yticks(ticks, ticks), axes.minorticks_off(), axes.legend()
