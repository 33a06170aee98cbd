"""A third worker joins two that train the general recipe's model on Mboshi, and leaves again."""

import signal
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import paced
from roles import Roles

from ps_trainer.cluster.spec import Role

TRAIN = f"--train_files={harness.corpus('mboshi')}/train.csv"
STEP_SECONDS, WATCHED_SECONDS = 0.2, 10  # the sleep leaves the third a part of the two cores, as its machine would


def measure(scheme: str, folder: Path) -> list[float]:
    def longest_pause(since: float) -> float:
        """Between two steps of either of the first two workers."""
        time.sleep(WATCHED_SECONDS)
        each = (np.array([*paced.step_times(folder)[worker], time.time()]) for worker in (0, 1))
        return max(np.diff(times)[times[1:] > since].max() for times in each)

    flags = ["--config=general", "--noauto_size", TRAIN, f"--scheme={scheme}", f"--cache_dir={harness.RUNS}/cache"]
    with Roles(folder, 2, flags, lambda _: paced.program(STEP_SECONDS, folder)) as roles:
        roles.await_that(lambda: len(paced.step_times(folder).get(1, ())) > 20, "Training")
        usual, began = longest_pause(time.time()), time.time()
        roles.join(guest := Role("worker", 2), [TRAIN, f"--cache_dir={folder}/its-own"])
        # Under sync, its first batch is only a trial.
        roles.await_that(lambda: paced.step_times(folder).get(2, [])[1:], "Its first step")
        joined, on_joining = paced.step_times(folder)[2][1] - began, longest_pause(began)
        left = time.time()
        roles.send(guest, signal.SIGINT)
        on_leaving = longest_pause(left)
        roles.stop()
        assert not roles.events("regroup")
        return [joined, usual, on_joining, on_leaving]


harness.print_table(
    ["scheme", "seconds until it trains", "longest gap between the others' steps: before", "joining", "leaving"],
    [
        (scheme, *(f"{seconds:.1f}" for seconds in harness.stored(scheme, partial(measure, scheme))))
        for scheme in ("local", "async", "sync")
    ],
)
