"""The an4 and speaker recipes on one ps and two workers: accuracy and time, from an empty cache to the export."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from harness import PROGRAM, RECIPES, corpus, own_folders, print_table, run, stored, summary

AN4 = corpus("an4")
# The paper's network, narrowed for this small corpus. At the recipe's rate all its embeddings collapse into one.
GE2E = ["--model=ge2e", "--n_hidden=128", "--embedding_size=64", "--n_layers=3"]
GE2E += ["--learning_rate=0.001", "--weight_decay=0.01"]


def train(recipe: str, flags: list[str], folder: Path) -> dict[str, Any]:
    files = [f"--train_files={AN4}/train.csv", f"--dev_files={AN4}/dev.csv", f"--export_dir={folder}/export"]
    seconds, _ = run(
        [*PROGRAM, "launch", "1:2:0", f"--config={RECIPES / recipe}.yaml", *files, *flags, *own_folders(folder)]
    )
    result = summary(folder)
    return {"how": [result["scheme"], result["precision"], f"{seconds / 60:.1f}"], **result["dev"]}


def recognise(folder: Path) -> dict[str, Any]:
    result = train("an4", [], folder)
    files = [f"--{split}_files={AN4}/dev.csv" for split in ("dev", "test")]
    _, scores = run([*PROGRAM, "evaluate", *own_folders(folder), *files, f"--lm_binary_path={AN4}/an4.arpa", "--json"])
    return result | {"with_lm": json.loads(scores)}


an4 = stored("an4", recognise)
print_table(
    ["scheme", "precision", "minutes", "dev WER", "dev CER", "dev WER with `an4.arpa`", "dev CER with it"],
    [[*an4["how"], *(f"{scores[name]:.1%}" for scores in (an4, an4["with_lm"]) for name in ("wer", "cer"))]],
)
encoders = {name: stored(name, partial(train, "speaker", flags)) for name, flags in (("conv", []), ("ge2e", GE2E))}
print_table(
    ["`--model`", "scheme", "precision", "minutes", "dev EER"],
    [[f"`{name}`", *result["how"], f"{result['eer']:.1%}"] for name, result in encoders.items()],
)
