"""The conv model's training speed on one core, beside the same model in PyTorch; and what augmentation adds."""

import argparse
import statistics
from pathlib import Path

import harness
import yaml
from harness import PROGRAM, on_cores
from peer_batches import PEER_EPOCH_LINE, PEERS, peer_arguments, torch_name
from turns import Contender, take_turns

from ps_trainer.processes import usable_cores

EPOCHS = 4  # the first is not timed: it fills caches and warms up
SHAPE = ("n_layers", "kernel_size", "frame_stride", "dropout_rate")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch-python", required=True)
torch_python = parser.parse_args().torch_python
recipe = yaml.safe_load((harness.RECIPES / "an4.yaml").read_text())
model = {name: recipe[name] for name in ("model", "n_hidden", "feature_win_len", "feature_win_step", *SHAPE)}
core = usable_cores()[-1:]


def ours(folder: Path, *more: str) -> Contender:
    flags = [*harness.speed_flags(folder, EPOCHS), *(f"--{name}={value}" for name, value in model.items()), *more]
    return Contender([on_cores(core, [*PROGRAM, "train", *flags])])


def measure(folder: Path) -> dict[str, list[float]]:
    peer = [torch_python, PEERS / "pytorch_conv.py", *peer_arguments(folder, EPOCHS, **model), *map(model.get, SHAPE)]
    # Speed is left out: over a whole run its features are read from the cache, like any others.
    augment = ",".join(form for form in recipe["augment"] if not form.startswith("speed"))
    return take_turns(
        {
            "ps-trainer": ours(folder / "plain"),
            "with the recipe's augmentation": ours(folder / "augmented", f"--augment={augment}"),
            torch_name(torch_python): Contender([on_cores(core, peer)], PEER_EPOCH_LINE),
        }
    )


audio = harness.audio_seconds(harness.corpus("an4") / "train.csv")
speeds = {name: audio / statistics.mean(seconds) for name, seconds in harness.stored("epochs", measure).items()}
harness.print_table(
    ["trainer", "audio seconds a second", "ps-trainer's speed over it"],
    [(name, f"{speed:.0f}", f"{speeds['ps-trainer'] / speed:.2f}x") for name, speed in speeds.items()],
)
