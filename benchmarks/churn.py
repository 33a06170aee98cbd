"""Three workers, of which one is killed and started again each minute for ten minutes. Options go to `train`."""

import signal
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import harness
from roles import Roles

MINUTES, UNDISTURBED_MINUTES = 10, 1.5
OPTIONS = sys.argv[1:]


def train(minutes: float, kills: bool, folder: Path) -> Any:
    data = [f"--train_files={harness.corpus('fsdd')}/train.csv", f"--cache_dir={harness.RUNS}/cache"]
    with Roles(folder, 3, [f"--config={harness.DIGITS_RECIPE}", *data, "--epochs=100000", *OPTIONS]) as roles:
        began, killed_at = roles.await_epoch(1)["time"], []
        for minute in range(int(minutes) if kills else 0):
            time.sleep(max(0, began + 60 * minute + 15 - time.time()))
            victim = roles.workers[minute % 3]
            killed_at.append(time.time())
            roles.send(victim, signal.SIGKILL)
            roles.commands[victim].wait()
            roles.start(victim)
        time.sleep(began + 60 * minutes - time.time())
        summary = roles.stop()
        named = [event["time"] - then for event, then in zip(roles.events("worker_lost"), killed_at, strict=True)]
        return {**summary, "throughput": roles.throughput(), "named": named, "regroups": len(roles.events("regroup"))}


# The undisturbed runs stand on both sides, because a shared machine's speed drifts.
plan = {"before": (UNDISTURBED_MINUTES, False), "killed": (MINUTES, True), "after": (UNDISTURBED_MINUTES, False)}
runs = {name: harness.stored(" ".join([name, *OPTIONS]), partial(train, *how)) for name, how in plan.items()}
undisturbed = statistics.mean(runs[name]["throughput"] for name in ("before", "after"))
harness.print_table(
    ["run", "scheme", "goodput", "throughput", "workers lost", "named within", "regroupings"],
    [
        (
            name,
            run["scheme"],
            f"{run['goodput']:.1%}",
            f"{run['throughput'] / undisturbed:.1%}",
            len(run["named"]),
            f"{max(run['named']):.1f} s" if run["named"] else "",
            run["regroups"],
        )
        for name, run in runs.items()
    ],
)
