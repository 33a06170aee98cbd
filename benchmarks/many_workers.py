"""Accuracy of the digits recipe on 4 and 12 real workers, beside one process, at equal epochs."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import harness

SEEDS = (4568, 1, 2)
WORKERS = (4, 12)


def train(command: list[str], seed: int, folder: Path) -> Any:
    files = [f"--{split}_files={harness.corpus('fsdd')}/{split}.csv" for split in ("train", "dev", "test")]
    options = [f"--config={harness.DIGITS_RECIPE}", f"--random_seed={seed}", f"--checkpoint_dir={folder}/run"]
    harness.run([*harness.PROGRAM, *command, *files, *options, f"--cache_dir={harness.RUNS}/cache"])
    return harness.summary(folder)


def alone(seed: int) -> Any:
    return harness.stored(f"one-process-{seed}", partial(train, ["train"], seed))


def cluster(scheme: str, workers: int, seed: int) -> Any:
    command = ["launch", f"1:{workers}:0", f"--scheme={scheme}"]
    return harness.stored(f"{scheme}-{workers}-{seed}", partial(train, command, seed))


def mean_wer(runs: list[Any], split: str) -> float:
    return statistics.mean(run[split]["wer"] for run in runs)


with ThreadPoolExecutor() as side_by_side:  # nothing here is timed
    results = {("one process", 1): list(side_by_side.map(alone, SEEDS))}
for scheme in ("local", "async", "sync", "allreduce"):
    for workers in WORKERS:
        results[scheme, workers] = [cluster(scheme, workers, seed) for seed in SEEDS[: 3 if scheme == "local" else 1]]

harness.print_table(
    ["scheme", "workers", "dev WER", "test WER by seed", "mean", "points over one process", "beside idle", "staleness"],
    [
        (
            scheme,
            workers,
            f"{mean_wer(runs, 'dev'):.1%}",
            ", ".join(f"{run['test']['wer']:.1%}" for run in runs),
            f"{mean_wer(runs, 'test'):.1%}",
            f"{100 * (mean_wer(runs, 'test') - mean_wer(results['one process', 1][: len(runs)], 'test')):+.1f}",
            f"{max(run['steps_beside_idle'] / run['steps'] for run in runs):.1%}",
            f"{runs[0]['staleness']['mean']:.1f}" if scheme == "async" else "",
        )
        for (scheme, workers), runs in results.items()
    ],
)
