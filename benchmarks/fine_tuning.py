"""The finetune recipe with the default scheme settings, from the command to the export."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
from peer_batches import PEERS
from scaling_runs import train_command

from ps_trainer.data.audio import load_audio

WAV2VEC2, WHISPER = "--pretrained=facebook/wav2vec2-base-960h", "--pretrained=openai/whisper-tiny"
CASES = {
    "an4-wav2vec2": ("an4", "finetune", [WAV2VEC2, "--time_limit=30m"]),
    "an4-whisper": ("an4", "finetune", [WHISPER, "--tune=lora", "--time_limit=15m"]),
    "mboshi-wav2vec2": ("mboshi", "finetune", [WAV2VEC2, "--time_limit=30m"]),
    "mboshi-whisper": ("mboshi", "finetune", [WHISPER, "--time_limit=30m"]),
    "mboshi-scratch": ("mboshi", "general", ["--time_limit=30m"]),
}


def measure(corpus: str, recipe: str, flags: list[str], torch_python: str | None, folder: Path) -> dict[str, Any]:
    command = train_command(corpus, folder, flags, recipe)
    seconds, _ = harness.run([*harness.PROGRAM, "launch", "1:2:0", *command[1:]])
    starts = [event["dev"] for event in harness.events(folder, "start_scored")]
    same = same_in_transformers(corpus, folder, torch_python) if torch_python and starts else ""
    return harness.summary(folder) | {"seconds": seconds, "start": starts[0] if starts else None, "same": same}


def same_in_transformers(corpus: str, folder: Path, torch_python: str) -> str:
    """For how many dev clips it gives the text that `evaluate` scored."""
    own, results = harness.own_folders(folder), folder / "results.json"
    harness.run([*harness.PROGRAM, "export", *own, f"--export_dir={folder}/export", "--format=transformers"])
    dev = f"--test_files={harness.corpus(corpus)}/dev.csv"
    harness.run([*harness.PROGRAM, "evaluate", *own, dev, f"--test_output_file={results}"])
    ours = json.loads(results.read_text())
    np.savez(folder / "clips.npz", *(load_audio(each["wav_filename"], 16000) for each in ours))
    peer = [torch_python, PEERS / "transformers_texts.py", folder / "export/transformers", folder / "clips.npz"]
    theirs = json.loads(harness.run(peer)[1])
    return f"{sum(each['res'] == text for each, text in zip(ours, theirs, strict=True))} of {len(ours)}"


def cells(run: dict[str, Any]) -> list[str]:
    rates = (f"{scores['wer']:.1%}, {scores['cer']:.1%}" if scores else "" for scores in (run["start"], run["dev"]))
    return [f"{run['seconds']:,.0f}", run["scheme"], f"{run['samples']:,}", *rates, run["same"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--torch-python", help="with transformers, to transcribe the dev set with each export")
    asked = parser.parse_args()
    runs = {name: harness.stored(name, partial(measure, *CASES[name], asked.torch_python)) for name in asked.cases}
    harness.print_table(
        ["case", "seconds", "scheme", "clips trained on", "dev WER, CER before", "after", "the same in transformers"],
        [(name, *cells(run)) for name, run in runs.items()],
    )
