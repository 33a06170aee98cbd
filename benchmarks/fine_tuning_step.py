"""A fine-tuning step on one core, beside transformers on PyTorch, with the same model, clips and trained weights."""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import harness
from peer_batches import PEER_EPOCH_LINE, PEERS
from turns import Contender, take_turns

from ps_trainer.processes import usable_cores

WAV2VEC2 = {"pretrained": "facebook/wav2vec2-base-960h", "precision": "float32"}
WHISPER = WAV2VEC2 | {"pretrained": "openai/whisper-tiny"}
CASES: dict[str, dict[str, Any]] = {
    "wav2vec2": WAV2VEC2,
    "wav2vec2-bfloat16": WAV2VEC2 | {"precision": "bfloat16"},
    "wav2vec2-frozen-6": WAV2VEC2 | {"frozen_layers": 6},
    "wav2vec2-lora": WAV2VEC2 | {"tune": "lora"},
    "wav2vec2-recompute": WAV2VEC2 | {"recompute": True},  # the peer does not recompute
    "whisper-unpacked": WHISPER | {"model_settings": {"pack": False}},
    "whisper": WHISPER,
    "whisper-lora": WHISPER | {"tune": "lora"},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch-python", required=True, help="with transformers and peft")
# On a CPU without bfloat16 instructions, PyTorch takes many minutes for a step in that precision.
in_float32 = [name for name, case in CASES.items() if case["precision"] == "float32"]
parser.add_argument("--cases", nargs="+", choices=CASES, default=in_float32, help="by default, those in float32")
arguments = parser.parse_args()


def measure(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    def on_one_core(*command: object) -> Contender:
        return Contender([harness.on_cores(usable_cores()[-1:], command)], PEER_EPOCH_LINE)

    ours = on_one_core(sys.executable, Path(__file__).with_name("our_tuning_step.py"), folder, json.dumps(case))
    ours.run_until("Wrote the batches")
    tuning = case["pretrained"], case.get("tune", "all"), case.get("frozen_layers", 0), case["precision"]
    peer = [arguments.torch_python, PEERS / "transformers_step.py", folder / "batches.npz", *tuning, folder / "peak"]
    seconds = take_turns({"ours": ours, "theirs": on_one_core(*peer)})
    return seconds | json.loads((folder / "ours.json").read_text()) | {"their peak": int((folder / "peak").read_text())}


rows = []
for name in arguments.cases:
    run = harness.stored(name, partial(measure, CASES[name]))
    ours, theirs = (run["audio"] / statistics.mean(run[side]) for side in ("ours", "theirs"))
    peaks = (f"{run[side] / 1e9:.2f}" for side in ("peak", "their peak"))
    rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}x", *peaks])
harness.print_table(["case", "audio seconds a second", "in transformers", "ratio", "peak GB", "in transformers"], rows)
