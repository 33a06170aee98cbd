"""Accuracy of bilstm on AN4 at 100 Mbit/s with default scheme settings, and the time that it takes to get there.

It needs root and iproute2. One worker and two workers take turns, with a core a worker. The others are not timed.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import harness
import plots
from hosts import role_commands, shaped_cluster
from turns import OUR_START_LINE, Contender, take_turns

RATE, EPOCHS, MARGIN = "100mbit", 30, 0.02
ALONE, SIX = "one process", "6 workers"
TIMED = {"1 worker": 1, "2 workers": 2}


def train(folder: Path) -> list[object]:
    """The digits recipe's model and training settings, at this corpus's sample rate."""
    files = [f"--{split}_files={harness.corpus('an4')}/{split}.csv" for split in ("train", "dev")]
    changes = ["--audio_sample_rate=16000", f"--epochs={EPOCHS}", "--best_by=cer"]
    return [
        *harness.PROGRAM,
        "train",
        f"--config={harness.DIGITS_RECIPE}",
        *files,
        *changes,
        *harness.own_folders(folder),
    ]


def course(folder: Path) -> dict[str, Any]:
    cers = [event["dev"]["cer"] for event in harness.events(folder, "epoch_end")]
    return {"cer": cers, "choice": harness.summary(folder)["choice"]}


def timed(folder: Path) -> dict[str, Any]:
    contenders = {}
    with ExitStack() as stack:
        for name, workers in TIMED.items():
            hosts = stack.enter_context(shaped_cluster(1, workers, RATE))
            contenders[name] = Contender(role_commands(hosts, train(folder / name)), turn_seconds=4 / workers)
        take_turns(contenders, first_until=OUR_START_LINE)
    return {
        name: {**course(folder / name), "start": contender.times(OUR_START_LINE)[0], "seconds": contender.times()}
        for name, contender in contenders.items()
    }


def untimed(folder: Path) -> dict[str, Any]:
    with shaped_cluster(1, 6, RATE) as hosts:
        take_turns({"all": Contender([*role_commands(hosts, train(folder / SIX)), train(folder / ALONE)])})
    return {name: course(folder / name) for name in (ALONE, SIX)}


runs = harness.stored("timed", timed) | harness.stored("untimed", untimed)
runs = {name: runs[name] for name in (ALONE, *TIMED, SIX)}
best = min(runs[ALONE]["cer"])


def row(name: str, run: dict[str, Any]) -> list[object]:
    choice = f"{run['choice']['scheme']}, K = {run['choice']['local_steps']}" if run["choice"] else ""
    reached = next((index for index, cer in enumerate(run["cer"]) if cer <= best + MARGIN), None)
    is_timed = reached is not None and name in TIMED
    return [
        *(name, choice, f"{min(run['cer']):.1%}", 1 + run["cer"].index(min(run["cer"])), f"{run['cer'][-1]:.1%}"),
        "never" if reached is None else reached + 1,
        f"{run['seconds'][reached]:.0f}" if is_timed else "",
        f"{run['start']:.0f}" if is_timed else "",
    ]


harness.print_table(
    [
        "",
        "auto chose",
        "best dev CER",
        "in epoch",
        "last",
        f"epochs to {best + MARGIN:.1%}",
        "seconds",
        "of them, start-up",
    ],
    [row(name, run) for name, run in runs.items()],
)
with plots.figure("continuous-speech", panels=2) as (by_epoch, by_time):
    for name, run in runs.items():
        percents = [100 * cer for cer in run["cer"]]
        (line,) = by_epoch.plot(range(1, EPOCHS + 1), percents, label=name)
        if name in TIMED:
            by_time.plot(run["seconds"], percents, color=line.get_color())
    for axes in (by_epoch, by_time):
        axes.axhline(100 * (best + MARGIN), color="grey", linestyle=":")
    by_epoch.set(xlabel="epoch", ylabel="dev CER, %", ylim=(0, 40))
    by_epoch.legend()
    by_time.set(xlabel="seconds from the command")
