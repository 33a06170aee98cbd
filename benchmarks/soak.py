"""Hours of training on three workers and one that joins, with a fault every few minutes."""

import argparse
import random
import statistics
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import harness
import paced
import psutil
from random_faults import KINDS, Ordeal
from roles import Roles

from ps_trainer.cluster.spec import Role

STEP_SECONDS = 0.5
# A worker's machine fails far more often than the two that a run is started on.
WORKER_FAULTS_FOR_ANOTHER = 10


def measure(folder: Path) -> dict[str, Any]:
    data = [f"--train_files={harness.corpus('fsdd')}/train.csv", f"--cache_dir={harness.RUNS}/cache"]
    flags = [f"--config={harness.DIGITS_RECIPE}", "--n_hidden=32", "--epochs=100000", "--scheme=local", *data]
    flags += [f"--dev_files={harness.corpus('fsdd')}/dev.csv", "--checkpoint_secs=60"]
    chance, memory = random.Random(0), dict[int, tuple[str, list[float]]]()
    with Roles(folder, 3, flags, lambda _: paced.program(STEP_SECONDS, folder)) as roles:
        roles.join(guest := Role("worker", 3), data)
        ordeal, end = Ordeal(roles, 0), time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            ordeal.await_checkpoint()
            ordeal.wait(max(0, min(chance.uniform(calm, 2 * calm), end - time.monotonic())))
            for role in roles.commands:
                with suppress(psutil.NoSuchProcess):
                    if process := roles.tensorflow_process(role):
                        # Without the libraries' pages, which the kernel may drop and read again at any time.
                        own = (sizes := process.memory_info()).rss - sizes.shared
                        memory.setdefault(process.pid, (str(role), []))[1].append(own / 1e6)
            is_rare = len(ordeal.dealt) % (WORKER_FAULTS_FOR_ANOTHER + 1) == WORKER_FAULTS_FOR_ANOTHER
            ordeal.deal(chance.choice(roles.all[:2] if is_rare else [*roles.workers, guest]), chance.choice(KINDS))
        ordeal.await_checkpoint()
        summary = roles.stop()
        ordeal.check_the_record()
        return summary | {
            "faults": ordeal.dealt,
            "memory": list(memory.values()),
            "regroups": len(roles.events("regroup")),
        }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=int, default=180)
parser.add_argument("--calm", type=int, default=120, help="the least seconds between faults, and half the most")
asked = parser.parse_args()
minutes, calm = asked.minutes, asked.calm
run = harness.stored(f"{minutes}-minutes-{calm}", measure)
print(f"Goodput {run['goodput']:.1%} over {run['epochs']} epochs, with {run['regroups']} regroupings")
print(", ".join(f"{count} x {job} {kind}" for (job, kind), count in Counter(map(tuple, run["faults"])).most_common()))
rows = []
for job in ("chief", "ps", "worker"):
    lives = [sizes for role, sizes in run["memory"] if role.startswith(job)]
    growth = max(max(sizes) / sizes[0] - 1 for sizes in lives)
    rows.append([job, len(lives), f"{statistics.median(sizes[0] for sizes in lives):.0f}", f"{growth:.1%}"])
harness.print_table(["role", "processes", "MB at first", "most growth of one"], rows)
