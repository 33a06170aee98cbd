"""The cost model against measurements: each scheme on two workers at three link speeds, and sync on two ps tasks.

It needs root and iproute2. The model's inputs are what `auto` measures at each speed.
"""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import harness
import plots
from hosts import role_commands, shaped_cluster
from turns import OUR_START_LINE, Contender

from ps_trainer.cluster.spec import JOBS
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


def epoch_seconds(
    scheme: str, ps: int, workers: int, rates: list[str], folder: Path, shaped: tuple[str, ...] = JOBS
) -> dict[str, float]:
    """After an epoch to warm up, the links are changed under the running cluster for one epoch each."""
    command = train(folder, f"--scheme={scheme}", f"--local_steps={LOCAL_STEPS}")
    with shaped_cluster(ps, workers, None) as hosts, Contender(role_commands(hosts, command)) as cluster:
        cluster.run_until()
        for epoch, rate in enumerate(rates, start=2):
            for role, host in hosts.items():
                host.shape(RATES[rate] if role.job in shaped else None)
            cluster.run_until(lines=epoch)
    return dict(zip(rates, cluster.epoch_seconds, strict=True))


clusters = [(scheme, int(scheme != "allreduce"), 2, list(RATES)) for scheme in MODELS]
clusters += [("sync", ps, workers, [SLOWEST]) for ps, workers in [(2, 2), (1, 4), (2, 4)]]
choices = {
    (ps, rate): harness.stored(f"auto-{ps}-{RATES[rate]}", partial(choice, ps, rate))
    for ps, rate in [*((1, rate) for rate in RATES), (2, SLOWEST)]
}
seconds = {
    cluster[:3]: harness.stored("-".join(map(str, cluster[:3])), partial(epoch_seconds, *cluster))
    for cluster in clusters
}


def costs_at(ps: int, rate: str) -> Costs:
    measured = choices[max(1, ps), rate]["measured"]
    return Costs(**{field.name: field.type(measured[field.name]) for field in dataclasses.fields(Costs)})


def predicted_seconds(scheme: str, costs: Costs) -> float:
    return costs.epoch_steps * costs.step_seconds / MODELS[scheme](costs)


points = [
    (scheme, ps, rate, taken, predicted_seconds(scheme, costs_at(ps, rate)))
    for (scheme, ps, workers), epochs in seconds.items()
    for rate, taken in epochs.items()
    if workers == 2
]
harness.print_table(
    ["scheme", "ps tasks", "link", "seconds an epoch", "the model's", "its error"],
    [(*point, f"{taken:.1f}", f"{model:.1f}", f"{model / taken - 1:+.0%}") for *point, taken, model in points],
)
pairs = {(workers, "all"): [seconds["sync", ps, workers][SLOWEST] for ps in (1, 2)] for workers in (2, 4)}
pairs[2, "the ps tasks'"] = [
    harness.stored(f"ps-links-{ps}", partial(epoch_seconds, "sync", ps, 2, [SLOWEST], shaped=("ps",)))[SLOWEST]
    for ps in (1, 2)
]
harness.print_table(
    ["workers", "shaped links", "seconds an epoch, one ps", "two", "steps a second, two over one"],
    [(*setup, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x") for setup, (one, two) in pairs.items()],
)
for (ps, rate), each in choices.items():
    print(f"{ps} ps, {rate}: {each['why']}")

with plots.figure("link-speeds") as (axes,):
    megabits = {rate: 8e-6 * costs_at(1, rate).bandwidth for rate in RATES}
    sweep = [80 * 1.1**power for power in range(53)]
    links = [dataclasses.replace(costs_at(1, SLOWEST), bandwidth=speed / 8e-6) for speed in sweep]
    for scheme, colour in plots.COLOURS.items():
        label = f"local, K = {LOCAL_STEPS}" if scheme == "local" else scheme
        axes.plot(sweep, [predicted_seconds(scheme, costs) for costs in links], color=colour, label=label)
        dots = [(megabits[rate], taken) for name, ps, rate, taken, _ in points if name == scheme and ps < 2]
        axes.scatter(*zip(*dots, strict=True), color=colour)
    axes.set(xscale="log", xlabel="link, Mbit/s", ylabel="seconds an epoch", ylim=(0, None))
    axes.set_title("Two workers: the model (lines) and measurements (dots)")
    axes.legend()
