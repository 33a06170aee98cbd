"""--auto_size: the model's size, the batch and the augmentation, from the corpus and the computing that is at hand.

The constants are fitted to runs of up to half an hour on up to four hours of speech. docs/training.md has the rules.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.tasks.pretrained.fine_tuning import Effort

# The width and depth of glu, in order of size. Each has about 1.6 times the weights of the one before.
_SHAPES = (
    *((64, 4), (80, 5), (96, 6), (128, 6), (144, 8), (176, 9), (208, 10), (256, 11)),
    *((304, 12), (384, 13), (448, 15), (544, 16), (640, 18), (768, 20), (896, 24)),
)
_WEIGHTS_FOR_AN_HOUR = 1e6  # the most that an hour of speech bears. It grows with the root of the hours
_AUDIO_FOR_A_WEIGHT = 2.0  # seconds to train on, with repeats. Time is best spent on growing both alike
# For a weight and a second of audio: 25 frames, forwards and twice backwards, at 40% of a plain product's speed.
_MULTIPLICATIONS = 25 * 3 / 0.4
_WORKERS_EXPONENT = 0.8  # W workers learn about as fast as one that is W to this power times as fast
_GOOD_STEPS = 20_000  # with more, a larger batch is better. It grows with the root of the excess
_FEW_STEPS = 2000  # with fewer, a smaller batch is worth its slower steps
_VALIDATIONS = 25
_TRANSFORMER_EFFICIENCY = 0.7  # of a plain product's speed
_ROOT_OVER_BATCH = 6.0  # an hour of audio is trained on in batches of 10 s, and a hundred in batches of 100 s
_ACTIVATION_BYTES = 4e9
_TRAINING_OVER_SCORING = 8
_LIGHT = ["tempo[factor=1~0.12]", "frequency_mask[n=2,size=3~3]", "time_mask[per_second=1,size=40~40]"]
_HEAVY = [
    *("tempo[factor=1~0.15]", "pitch[pitch=1~0.1]", "noise[p=0.2,snr=25~10]"),
    *("frequency_mask[n=2,size=4~4]", "time_mask[per_second=1.5,size=50~50]"),
]


class Means(NamedTuple):
    """What a run has to work with."""

    clips: int
    audio_seconds: float
    devices: int  # of all the workers
    multiplications_a_second: float  # of each, in a large matrix product


def sized(settings: Settings, means: Means) -> dict[str, Any]:
    """Values for the settings that the user has left out."""
    given = settings.given()
    weights = _WEIGHTS_FOR_AN_HOUR * math.sqrt(means.audio_seconds / 3600)
    work = (settings.time_limit or math.inf) * means.multiplications_a_second / _MULTIPLICATIONS  # weights x audio
    most_audio = settings.epoch_limit * means.audio_seconds
    affordable = math.sqrt(work * means.devices**_WORKERS_EXPONENT / _AUDIO_FOR_A_WEIGHT)
    weights = min(weights, affordable, most_audio / _AUDIO_FOR_A_WEIGHT)
    width, depth = min(_SHAPES, key=lambda shape: abs(math.log(_weights(*shape) / weights)))
    width, depth = given.get("n_hidden", width), given.get("n_layers", depth)

    epochs = min(most_audio, work * means.devices / _weights(width, depth)) / means.audio_seconds
    steps = epochs * means.clips / means.devices / 16
    doublings = round(math.log2(steps / _GOOD_STEPS) / 2) if steps > _GOOD_STEPS else -(steps < _FEW_STEPS)
    values = {
        "n_hidden": width,
        "n_layers": depth,
        "train_batch_size": int(16 * 2 ** min(doublings, 3)),
        "augment": [] if epochs < 5 else _LIGHT if epochs < 100 else _HEAVY,
        "validation_step": max(1, round(epochs / _VALIDATIONS)),
    }
    return {name: value for name, value in values.items() if name not in given}


def sized_for_fine_tuning(settings: Settings, means: Means, effort: Effort, dev: Corpus | None) -> dict[str, Any]:
    """A batch of so many seconds, which grows with the root of the run as far as memory allows."""
    given, speed = settings.given(), means.multiplications_a_second * _TRANSFORMER_EFFICIENCY
    in_time = (settings.time_limit or math.inf) * speed / effort.training
    audio = min(in_time, settings.epoch_limit * means.audio_seconds / means.devices)  # on each device
    seconds = min(math.sqrt(audio) / _ROOT_OVER_BATCH, _ACTIVATION_BYTES / effort.activation_bytes)
    if effort.window_seconds:
        seconds = effort.window_seconds * max(1, seconds // effort.window_seconds)
    values: dict[str, Any] = {}
    if not given.keys() & {"train_batch_size", "batch_frames"}:
        values["train_batch_size"] = max(1, round(2 * seconds * means.clips / means.audio_seconds))
        values["batch_frames"] = max(1, round(1000 * seconds / settings.feature_win_step))
    if dev and "validation_step" not in given:
        scoring = effort.scoring * np.maximum(dev.seconds, effort.window_seconds).sum()
        epochs = max(_TRAINING_OVER_SCORING, means.devices) * scoring / (effort.training * means.audio_seconds)
        values["validation_step"] = math.ceil(epochs)
    return values


def fine_tuning_step(effort: Effort, audio_seconds: float) -> float:
    """As the multiplications of a plain product that takes as long."""
    return float(effort.training * audio_seconds / _TRANSFORMER_EFFICIENCY)


def step_seconds(settings: Settings, means: Means, multiplications_a_second: float) -> float:
    """On a device of that speed. The workers cannot time a step before the model has its size."""
    audio_seconds = settings.train_batch_size * means.audio_seconds / means.clips
    return _weights(settings.n_hidden, settings.n_layers) * audio_seconds * _MULTIPLICATIONS / multiplications_a_second


def describe(values: dict[str, Any]) -> str:
    flags = [f"--{name} {value}" for name, value in values.items() if name != "augment"]
    strength = {0: "no", len(_LIGHT): "light", len(_HEAVY): "heavy"}
    return ", ".join([*flags, *([f"{strength[len(values['augment'])]} augmentation"] if "augment" in values else [])])


def _weights(width: int, depth: int) -> float:
    return (3 * depth + 3) * width**2
