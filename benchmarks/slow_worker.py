"""Three workers beside the same three and a fourth that is five times slower, in each scheme.

Two cores cannot hold four machines, so a tiny model's step also sleeps, as it would while it waited for a GPU.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import paced
from roles import Roles

STEP_SECONDS, TIMES_SLOWER, EPOCHS = 0.2, 5, 5


def throughput(folder: Path, workers: int, options: list[str]) -> float:
    def program(role):
        return paced.program(STEP_SECONDS * (TIMES_SLOWER if role.index == 3 else 1), folder)

    data = [f"--train_files={harness.corpus('fsdd')}/train.csv", f"--cache_dir={harness.RUNS}/cache"]
    (folder := folder / str(workers)).mkdir()
    with Roles(folder, workers, [*paced.TINY, *data, f"--epochs={EPOCHS}", *options], program) as roles:
        roles.await_epoch(EPOCHS)
        return roles.throughput()


def side_by_side(options: list[str], with_slow: list[str], folder: Path) -> list[float]:
    with ThreadPoolExecutor() as pair:
        return list(pair.map(partial(throughput, folder), (3, 4), (options, options + with_slow)))


CASES = {
    "async": (["--scheme=async"], []),
    "sync, one backup": (["--scheme=sync"], ["--backup_workers=1"]),
    "local, growing rounds": (["--scheme=local"], []),
    "local, rounds of 2": (["--scheme=local", "--local_steps=2"], []),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", default="", help="the start of a case's name")
only = parser.parse_args().only
results = {
    name: harness.stored(name, partial(side_by_side, *case)) for name, case in CASES.items() if name.startswith(only)
}
harness.print_table(
    ["scheme", "speed with the slow worker, over the speed without it"],
    [(name, f"{with_slow / without:.2f}") for name, (without, with_slow) in results.items()],
)
