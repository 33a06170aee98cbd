"""How long the demo, --help and a mistake take."""

from pathlib import Path

from harness import PROGRAM, own_folders, print_table, run, stored, summary

QUICK = {
    "train --help": 0,
    "train --exprot_dir e": 2,
    "launch --train_files missing.csv --checkpoint_dir d": 2,
}


def demo(folder: Path) -> list[float]:
    return [run([*PROGRAM, "demo", *own_folders(folder)])[0], summary(folder)["test"]["wer"]]


def slowest_answers(_folder: Path) -> dict[str, float]:
    return {words: max(run([*PROGRAM, *words.split()], code)[0] for _ in range(10)) for words, code in QUICK.items()}


seconds, wer = stored("demo", demo)
rows = [(f"`{words}`", f"{slowest:.2f}") for words, slowest in stored("answers", slowest_answers).items()]
print_table(["command", "seconds"], [(f"`demo`, which reached {wer:.1%} test WER", f"{seconds:.0f}"), *rows])
