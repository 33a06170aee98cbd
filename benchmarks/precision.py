"""How long an epoch takes on one core in each 16-bit precision, relative to float32."""

import statistics
from functools import partial
from pathlib import Path

import harness
from turns import Contender, take_turns

from ps_trainer.processes import usable_cores

EPOCHS, CLIPS = 4, 160  # the first epoch is not timed: it fills caches and warms up
MODELS, PRECISIONS = ("deepspeech", "bilstm", "conv"), ("float32", "bfloat16", "float16")


def measure(model: str, folder: Path) -> dict[str, list[float]]:
    def contender(precision: str) -> Contender:
        flags = [*harness.speed_flags(folder / precision, EPOCHS), f"--limit_train={CLIPS}"]
        command = [*harness.PROGRAM, "train", *flags, f"--model={model}", f"--precision={precision}"]
        return Contender([harness.on_cores(usable_cores()[-1:], command)])

    return take_turns({precision: contender(precision) for precision in PRECISIONS})


def row(model: str) -> list[str]:
    epochs = harness.stored(model, partial(measure, model))
    full, *halves = (statistics.mean(epochs[precision]) for precision in PRECISIONS)
    return [f"`{model}`", f"{full:.1f}", *(f"{seconds / full:.2f}x" for seconds in halves)]


harness.print_table(["model", "seconds an epoch in float32", *PRECISIONS[1:]], list(map(row, MODELS)))
