"""Accuracy on 4 and 12 real workers, beside one process, at equal epochs."""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import harness

SEEDS = (4568, 1, 2, 3, 4, 5, 6, 7)
WORKERS = (4, 12)
CONV = ("--model=conv", "--n_layers=8", "--kernel_size=7", "--dropout_rate=0.1")


class Workload(NamedTuple):
    recipe: str
    corpus: str
    scored_on: str
    score: str
    seeds: dict[str, int]  # how many, by scheme
    flags: tuple[str, ...] = ()


WORKLOADS = {
    "bilstm": Workload("digits", "fsdd", "test", "wer", {"local": 8, "async": 1, "sync": 1, "allreduce": 1}),
    "conv": Workload("digits", "fsdd", "test", "wer", {"local": 1}, CONV),
    "speaker": Workload("speaker", "an4", "dev", "eer", {"local": 1}),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="bilstm")
name = parser.parse_args().workload
work = WORKLOADS[name]


def train(command: list[str], seed: int, folder: Path) -> Any:
    files = [f"--{split}_files={harness.corpus(work.corpus)}/{split}.csv" for split in {"train", "dev", work.scored_on}]
    options = [f"--config={harness.RECIPES / work.recipe}.yaml", *work.flags, f"--random_seed={seed}"]
    folders = [f"--checkpoint_dir={folder}/run", f"--cache_dir={harness.RUNS}/cache"]
    harness.run([*harness.PROGRAM, *command, *files, *options, *folders])
    return harness.summary(folder)


def alone(seed: int) -> Any:
    return harness.stored(f"{name}-one-process-{seed}", partial(train, ["train"], seed))


def cluster(scheme: str, workers: int, seed: int) -> Any:
    command = ["launch", f"1:{workers}:0", f"--scheme={scheme}"]
    return harness.stored(f"{name}-{scheme}-{workers}-{seed}", partial(train, command, seed))


def mean(runs: list[Any], split: str = work.scored_on) -> float:
    return statistics.mean(run[split][work.score] for run in runs)


with ThreadPoolExecutor() as side_by_side:  # nothing here is timed
    results = {("one process", 1): list(side_by_side.map(alone, SEEDS[: max(work.seeds.values())]))}
for scheme, count in work.seeds.items():
    for workers in WORKERS:
        results[scheme, workers] = [cluster(scheme, workers, seed) for seed in SEEDS[:count]]

by_seed = f"{work.scored_on} {work.score.upper()} by seed"
harness.print_table(
    ["scheme", "workers", "dev", by_seed, "mean", "points over one process", "beside idle", "staleness"],
    [
        (
            scheme,
            workers,
            f"{mean(runs, 'dev'):.1%}",
            ", ".join(f"{mean([run]):.1%}" for run in runs),
            f"{mean(runs):.1%}",
            f"{100 * (mean(runs) - mean(results['one process', 1][: len(runs)])):+.1f}",
            f"{max(run['steps_beside_idle'] / run['steps'] for run in runs):.1%}",
            f"{runs[0]['staleness']['mean']:.1f}" if scheme == "async" else "",
        )
        for (scheme, workers), runs in results.items()
    ],
)
