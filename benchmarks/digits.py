"""The digits recipe on one ps and two workers: accuracy and time, from an empty cache to the export."""

from functools import partial
from pathlib import Path

from harness import DIGITS_RECIPE, PROGRAM, corpus, own_folders, print_table, run, stored, summary

SEEDS = (4568, 1, 2)


def train(seed: int, folder: Path) -> list[object]:
    files = [f"--{split}_files={corpus('fsdd')}/{split}.csv" for split in ("train", "dev", "test")]
    options = [f"--config={DIGITS_RECIPE}", "--scheme=async", f"--random_seed={seed}", f"--export_dir={folder}/export"]
    seconds, _ = run([*PROGRAM, "launch", "1:2:0", *files, *options, *own_folders(folder)])
    result = summary(folder)
    rates = (result["dev"]["wer"], result["test"]["wer"], result["test"]["cer"])
    return [seed, *(f"{rate:.1%}" for rate in rates), len(result["skipped"]), f"{seconds / 60:.1f}"]


print_table(
    ["seed", "dev WER", "test WER", "test CER", "clips skipped", "minutes"],
    [stored(f"seed-{seed}", partial(train, seed)) for seed in SEEDS],
)
