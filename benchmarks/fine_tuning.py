"""The finetune recipe on `1:2:0` with the default scheme settings, from the command to the export."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import harness
from scaling_runs import train_command

WAV2VEC2, WHISPER = "--pretrained=facebook/wav2vec2-base-960h", "--pretrained=openai/whisper-tiny"
CASES = {
    "an4-wav2vec2": ("an4", "finetune", [WAV2VEC2, "--time_limit=30m"]),
    "an4-whisper": ("an4", "finetune", [WHISPER, "--tune=lora", "--time_limit=15m"]),
    "mboshi-wav2vec2": ("mboshi", "finetune", [WAV2VEC2, "--time_limit=30m"]),
    "mboshi-whisper": ("mboshi", "finetune", [WHISPER, "--time_limit=30m"]),
    "mboshi-scratch": ("mboshi", "general", ["--time_limit=30m"]),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))


def measure(corpus: str, recipe: str, flags: list[str], folder: Path) -> dict[str, Any]:
    seconds, _ = harness.run([*harness.PROGRAM, "launch", "1:2:0", *train_command(corpus, folder, flags, recipe)[1:]])
    starts = [event["dev"] for event in harness.events(folder, "start_scored")]
    return harness.summary(folder) | {"seconds": seconds, "start": starts[0] if starts else None}


def rates(scores: dict[str, float] | None) -> str:
    return f"{scores['wer']:.1%}, {scores['cer']:.1%}" if scores else ""


runs = {name: harness.stored(name, partial(measure, *CASES[name])) for name in parser.parse_args().cases}
harness.print_table(
    ["case", "seconds", "scheme", "clips trained on", "dev WER, CER before", "after"],
    [
        (name, f"{run['seconds']:,.0f}", run["scheme"], f"{run['samples']:,}", rates(run["start"]), rates(run["dev"]))
        for name, run in runs.items()
    ],
)
