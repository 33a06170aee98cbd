"""The cost model against measurements: each scheme on two workers at three link speeds, and sync on two ps tasks.

It needs root and iproute2. The model's inputs are what `auto` measures at each speed.
"""

import dataclasses
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import harness
import plots
from hosts import role_commands, shaped_cluster
from turns import OUR_START_LINE, Contender

from ps_trainer.processes import usable_cores
from ps_trainer.schemes.cost_model import Costs

RATES = {"no limit": None, "1 Gbit/s": "1gbit", "100 Mbit/s": "100mbit"}
SLOWEST = "100 Mbit/s"
LOCAL_STEPS = 4  # which rounds reach within the first epoch
MODELS = {
    "async": Costs.asynchronous,
    "sync": Costs.synchronous,
    "local": lambda costs: costs.local(LOCAL_STEPS),
    "allreduce": Costs.all_reduce,
}


def train(folder: Path, *flags: str) -> list[object]:
    return [*harness.PROGRAM, "train", *harness.speed_flags(folder, 100), f"--cache_dir={harness.RUNS}/cache", *flags]


def choice(ps: int, rate: str, folder: Path) -> Any:
    with shaped_cluster(ps, 2, RATES[rate]) as hosts, Contender(role_commands(hosts, train(folder))) as cluster:
        cluster.run_until(OUR_START_LINE)
        cluster.take_turn(0.5)
    return harness.events(folder, "run_start")[0]["choice"]


def ideal_epoch_seconds(folder: Path) -> float:
    """For two processes together, from the second epoch of each."""
    commands = [harness.on_cores([core], train(folder / str(core))) for core in usable_cores()[:2]]
    with Contender(commands) as pair:
        pair.run_until(r"Epoch 2/", lines=2)
    return 1 / sum(1 / (ends[1] - ends[0]) for ends in (pair.times(command=index) for index in (0, 1)))


def epoch_seconds(scheme: str, ps: int, rates: list[str], folder: Path) -> dict[str, float]:
    """After an epoch to warm up, the links are changed under the running cluster for one epoch each."""
    command = train(folder, f"--scheme={scheme}", f"--local_steps={LOCAL_STEPS}")
    with shaped_cluster(ps, 2, None) as hosts, Contender(role_commands(hosts, command)) as cluster:
        cluster.run_until()
        for epoch, rate in enumerate(rates, start=2):
            for host in hosts.values():
                host.shape(RATES[rate])
            cluster.run_until(lines=epoch)
    return dict(zip(rates, cluster.epoch_seconds, strict=True))


clusters = [(scheme, int(scheme != "allreduce"), list(RATES)) for scheme in MODELS]
clusters.insert(2, ("sync", 2, [SLOWEST]))
choices = {
    (ps, rate): harness.stored(f"auto-{ps}-{RATES[rate]}", partial(choice, ps, rate))
    for ps, rate in [*((1, rate) for rate in RATES), (2, SLOWEST)]
}
ideals = [harness.stored("ideal-before", ideal_epoch_seconds)]
seconds = {
    cluster[:2]: harness.stored(f"{cluster[0]}-{cluster[1]}", partial(epoch_seconds, *cluster)) for cluster in clusters
}
ideals.append(harness.stored("ideal-after", ideal_epoch_seconds))


def costs_at(ps: int, rate: str) -> Costs:
    measured = choices[max(1, ps), rate]["measured"]
    return Costs(**{field.name: field.type(measured[field.name]) for field in dataclasses.fields(Costs)})


points = [
    (scheme, ps, rate, statistics.mean(ideals) / taken, MODELS[scheme](costs_at(ps, rate)))
    for (scheme, ps), epochs in seconds.items()
    for rate, taken in epochs.items()
]
harness.print_table(
    ["scheme", "ps tasks", "link", "measured", "model"],
    [(*point[:3], f"{point[3]:.0%}", f"{point[4]:.0%}") for point in points],
)
print(f"An ideal epoch took {ideals[0]:.1f} s before and {ideals[1]:.1f} s after.")
print(
    f"sync on two ps tasks: {seconds['sync', 1][SLOWEST] / seconds['sync', 2][SLOWEST]:.2f}x the steps a second of one."
)
for (ps, rate), each in choices.items():
    print(f"{ps} ps, {rate}: {each['why']}")

with plots.figure("link-speeds") as (axes,):
    megabits = {rate: 8e-6 * costs_at(1, rate).bandwidth for rate in RATES}
    sweep = [50 * 1.1**power for power in range(62)]
    for scheme, model in MODELS.items():
        curve = [100 * model(dataclasses.replace(costs_at(1, SLOWEST), bandwidth=speed / 8e-6)) for speed in sweep]
        label = f"local, K = {LOCAL_STEPS}" if scheme == "local" else scheme
        axes.plot(sweep, curve, color=plots.COLOURS[scheme], label=label)
        dots = [(megabits[rate], 100 * share) for name, ps, rate, share, _ in points if name == scheme and ps < 2]
        axes.scatter(*zip(*dots, strict=True), color=plots.COLOURS[scheme])
    axes.set(xscale="log", xlabel="link, Mbit/s", ylabel="% of ideal speed", ylim=(0, 100))
    axes.set_title("Two workers: the model (lines) and measurements (dots)")
    axes.legend(loc="lower right")
