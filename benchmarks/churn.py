"""Three workers, of which one is killed and started again each minute for ten minutes."""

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
WORKLOADS = {
    "an4": [
        f"--train_files={harness.corpus('an4')}/train.csv",
        f"--n_hidden={harness.N_HIDDEN}",
        "--precision=float32",
    ],
    "digits": [f"--train_files={harness.corpus('fsdd')}/train.csv", f"--config={harness.DIGITS_RECIPE}"],
}
WORKLOAD = sys.argv[1] if sys.argv[1:] else "an4"


def train(minutes: float, kills: bool, folder: Path) -> Any:
    with Roles(folder, 3, [*WORKLOADS[WORKLOAD], f"--cache_dir={harness.RUNS}/cache", "--epochs=100000"]) as roles:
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
runs = {name: harness.stored(f"{WORKLOAD}-{name}", partial(train, *how)) for name, how in plan.items()}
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
