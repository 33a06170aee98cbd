"""Each role's resident memory over twenty minutes of training, with validation and a checkpoint at every epoch."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import harness
from roles import Roles

MINUTES, FIRST_EPOCHS = 20, 3
SCHEMES = ("async", "sync", "local")


def watch(scheme: str, folder: Path) -> Any:
    files = [f"--{split}_files={harness.corpus('fsdd')}/{split}.csv" for split in ("train", "dev")]
    options = [f"--config={harness.DIGITS_RECIPE}", "--n_hidden=32", "--epochs=100000", f"--scheme={scheme}"]
    with Roles(folder, 2, [*files, *options, f"--cache_dir={harness.RUNS}/cache"]) as roles:
        roles.await_epoch(FIRST_EPOCHS)
        processes = {str(role): roles.tensorflow_process(role) for role in roles.all}  # a restart would raise below
        megabytes = {name: [] for name in processes}
        for minute in range(MINUTES + 1):
            time.sleep(60 if minute else 0)
            for name, process in processes.items():
                megabytes[name].append(process.memory_info().rss / 1e6)
        return {"epochs": roles.stop()["epochs"], "megabytes": megabytes}


with ThreadPoolExecutor() as side_by_side:  # nothing here is timed
    runs = list(side_by_side.map(lambda scheme: harness.stored(scheme, partial(watch, scheme)), SCHEMES))
harness.print_table(
    ["scheme", "epochs", *runs[0]["megabytes"]],
    [
        (
            scheme,
            run["epochs"],
            *(", ".join(f"{each[at]:.0f}" for at in (0, MINUTES // 2, MINUTES)) for each in run["megabytes"].values()),
        )
        for scheme, run in zip(SCHEMES, runs, strict=True)
    ],
)
