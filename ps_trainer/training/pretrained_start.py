"""--pretrained: the settings that follow from the model, and from the way in which the user's text is written."""

import itertools
import re
from contextlib import suppress
from typing import Any

import numpy as np

from ps_trainer.artifacts.checkpoints import Checkpoint, ChosenWeights
from ps_trainer.artifacts.state import Progress, State
from ps_trainer.config.settings import ModelSettings, Settings
from ps_trainer.data.audio import Floats, UnusableAudio, load_audio
from ps_trainer.data.folding import Folding
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Reading, Row, Split
from ps_trainer.errors import BadInput
from ps_trainer.hub import fetching
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.storage.paths import locate
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.pretrained import ctc_head
from ps_trainer.tasks.pretrained.fine_tuning import FineTuning
from ps_trainer.tasks.pretrained.whisper_task import WhisperRecognition
from ps_trainer.tasks.registry import create_task, resolve_options
from ps_trainer.terminal import console
from ps_trainer.training.memory_needs import check_memory

_SAMPLED_ROWS, _CLIPS_TO_LISTEN_TO = 1000, 20
# For all the weights of a model of this width. A wider one takes a rate that is lower in proportion.
_RATES = {"wav2vec2": (7e-5, 768), "whisper": (1e-4, 384)}
_LORA_RATE = 10
_SENTENCE_MARKS = re.compile("[.,?!\u3002\uff0c\u060c\u0964]")


def fetch_base(settings: Settings) -> BaseModel:
    """For a new run, with the language that its adapter or its prompt is to have."""
    assert settings.pretrained
    base = fetching.describe(settings.pretrained)
    if base.family == "wav2vec2":
        return base.model_copy(update={"language": ctc_head.adapter_language(base, settings.language)})
    task = create_task(following(base, settings), base.as_state())
    assert isinstance(task, WhisperRecognition)
    if not task.tokens.languages or task.tokens.known(settings.language):
        return base.model_copy(update={"language": task.tokens.language})
    language = "en"
    if len(samples := _some_audio(task.settings)):
        check_memory(task.settings, task, ["scorer"])
        language = task.language_of(task.pretrained_weights(), samples)
    reason = (
        f"Whisper has no token for --language {settings.language}" if settings.language else "No --language was given"
    )
    console.say(f"{reason}, so it takes {language}{', which the audio sounds most like' * bool(len(samples))}")
    return base.model_copy(update={"language": language})


def following(base: BaseModel, settings: Settings) -> Settings:
    """Fills in what the model decides, and what suits it where the user has said nothing."""
    architecture, given = base.architecture, settings.given()
    fixed = {"task": "asr", "model": base.family, "n_hidden": architecture.width, "n_layers": architecture.layers}
    fixed["audio_sample_rate"] = base.preprocessing.sampling_rate
    for name in (name for name in fixed if given.get(name, fixed[name]) != fixed[name]):
        raise BadInput(
            f"--{name} is {given[name]}, and --pretrained {base.name} has {fixed[name]}. Leave it out. "
            "If a recipe sets it, use --config finetune."
        )
    rate, width = _RATES[base.family]
    rate *= min(1.0, width / architecture.width) * (_LORA_RATE if settings.tune == "lora" else 1)
    usual = {"learning_rate": float(f"{rate:.2g}"), **_text_settings(base, settings)}
    return settings.with_stored(usual | given | fixed)


def untouched(given: Settings) -> tuple[Settings, Task, ChosenWeights]:
    """The model as it was published, to test or export."""
    base = fetch_base(given)
    settings, state = resolve_options(following(base, given)), base.as_state()
    if base.family == "wav2vec2":
        if not (labels := ctc_head.own_labels(base)):
            raise BadInput(f"--pretrained {base.name} has no CTC head, so it writes no text yet. Fine-tune it first.")
        fold = Folding(settings.model_copy(update={"punctuation": "keep"}))
        state["alphabet"] = sorted({fold(label) if len(fold(label)) == 1 else label for label in labels})
    task = create_task(settings, state)
    assert isinstance(task, FineTuning)
    check_memory(settings, task, ["scorer"])
    model = settings.values_of(ModelSettings)
    stored = State(model=model, task=task.state(), best_by="loss", scheme="", plan="", progress=Progress(), history=[])
    return (
        settings,
        task,
        ChosenWeights(Checkpoint(locate(base.name), stored), task.pretrained_weights(), "as published"),
    )


def _text_settings(base: BaseModel, settings: Settings) -> dict[str, Any]:
    """Text in one case keeps it. Other text is folded as far as a CTC head lacks its capitals or its marks.

    Whisper writes both, so they are folded out of its text if the user's has none.
    """
    text = " ".join(row.text for row in _first_rows(settings))
    case = "keep" if text.lower() == text.upper() else {text.lower(): "lower", text.upper(): "upper"}.get(text, "keep")
    if base.family == "whisper":
        plain = Folding(ModelSettings(punctuation="remove"))(text) == " ".join(text.split())
        return {"letter_case": case, "punctuation": "remove" if text and plain else "keep"}
    own = "".join(ctc_head.own_labels(base))
    if case == "keep" and text.lower() != text.upper():
        case = {own.upper(): "upper", own.lower(): "lower"}.get(own, "keep")
    drops_marks = _SENTENCE_MARKS.search(text) and not _SENTENCE_MARKS.search(own)
    return {"letter_case": case, "punctuation": "remove" if drops_marks else "keep"}


def _first_rows(settings: Settings) -> list[Row]:
    splits: tuple[Split, ...] = ("train", "test", "dev")
    for split in splits:
        if paths := getattr(settings, f"{split}_files"):
            reading = Reading(needs_text=True, tiers=tuple(settings.tier))
            each = (itertools.islice(read_corpus(path, split, reading), _SAMPLED_ROWS) for path in paths)
            return [row for rows in each for row in rows if not row.problem]
    return []


def _some_audio(settings: Settings) -> Floats:
    rows, clips = _first_rows(settings), [np.zeros(0, np.float32)]
    for row in rows[:: 1 + len(rows) // _CLIPS_TO_LISTEN_TO]:
        with suppress(UnusableAudio):
            clips.append(load_audio(row.audio, settings.audio_sample_rate, row.part, settings.max_duration))
    return np.concatenate(clips)
