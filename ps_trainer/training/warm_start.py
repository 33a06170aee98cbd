"""Starting a new run from the weights of another run, ours or DeepSpeech's."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ps_trainer.artifacts.checkpoints import Checkpoints, Source
from ps_trainer.artifacts.choosing import Chooser
from ps_trainer.artifacts.reading import Unreadable
from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.compat import tf1_checkpoints
from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import describe
from ps_trainer.errors import BadInput
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.storage.paths import Location
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.base import Task, initial_weights
from ps_trainer.tasks.pretrained.fine_tuning import FineTuning
from ps_trainer.tasks.registry import create_task, resized_task
from ps_trainer.terminal import console
from ps_trainer.training.pretrained_start import fetch_base, following
from ps_trainer.training.resolution import resolve_settings, restore_task


class WarmStart(NamedTuple):
    settings: Settings
    task: Task
    source: Source | None

    def resized(self, values: dict[str, Any]) -> "WarmStart":
        """With the settings that --auto_size chose."""
        settings = self.settings.with_stored(values)
        return WarmStart(settings, resized_task(self.task, settings), self.source) if values else self

    @property
    def briefing(self) -> dict[str, Any]:
        """What a worker cannot find out for itself."""
        return self.task.base.as_state() if isinstance(self.task, FineTuning) else {}

    @property
    def state_from_a_file(self) -> dict[str, Any] | None:
        """The task's, if a worker would need the alphabet's file or the checkpoint to make the same."""
        is_restored = self.source and not self.settings.drop_source_layers
        return self.task.state() if is_restored or self.settings.alphabet_config_path else None

    def first_snapshot(self) -> Snapshot:
        """Of a new run. DeepSpeech's state of Adam is taken too, if every layer is."""
        settings, source = self.settings, self.source
        if source is None and isinstance(self.task, FineTuning):
            text = f"--letter_case {settings.letter_case} --punctuation {settings.punctuation}"
            console.say(f"Starting from {self.task.base.name}, with the transcripts read as by {text}")
            return Snapshot(self.task.pretrained_weights(), {}, Progress())
        weights = initial_weights(self.task.weight_specs, settings.random_seed)
        if source is None:
            return Snapshot(weights, {}, Progress())
        dropped = self.task.layers_from_last[: settings.drop_source_layers]
        weights |= {name: array for name, array in source.read("weights").items() if name.split("/")[0] not in dropped}
        console.say(f"Starting from {source.checkpoint.path}, {source.why}, with --n_hidden {settings.n_hidden}")
        if dropped:
            console.say(f"These layers start afresh: {', '.join(reversed(dropped))}")
        return Snapshot(weights, {} if dropped else source.read("optimiser"), Progress())


def resolve_warm_start(
    given: Settings,
    *,
    is_chief: bool,
    exports: bool = False,
    briefing: Callable[[], dict[str, Any]] = dict,
    state: dict[str, Any] | None = None,
) -> WarmStart:
    """The final settings and task of a training run, and the checkpoint of another run that it starts from, if any.

    A worker calls `briefing` to wait for the chief's account of a pretrained model. One that joins may be given the
    task's `state`.
    """
    source = _source(given, is_chief)
    if source:
        base = BaseModel.if_in(source.checkpoint.state.task)
        settings = resolve_settings(given, source.checkpoint, exports=exports)
        settings = following(base, settings) if base else settings
    else:
        base = (_own_base(given) if is_chief else _chiefs_base(briefing())) if given.pretrained else None
        settings = resolve_settings(following(base, given) if base else given, None, exports=exports)
    if source and not settings.drop_source_layers:
        task = restore_task(settings, source.checkpoint)
        if isinstance(task, SpeechRecognition):
            _check_it_can_spell(task, source.checkpoint.path)
    else:
        task = create_task(settings, state or (base.as_state() if base else None))
        if source and settings.drop_source_layers > (most := len(task.layers_from_last)):
            raise BadInput(f"--drop_source_layers can be at most {most} for this model. Lower it.")
    return WarmStart(settings, task, source)


def _own_base(settings: Settings) -> BaseModel:
    """A run that resumes has it in its checkpoints, and needs neither the hub nor the model's folder."""
    latest = Checkpoints(settings.checkpoint_dir).latest if settings.checkpoint_dir else None
    return (BaseModel.if_in(latest.state.task) if latest else None) or fetch_base(settings)


def _chiefs_base(briefing: dict[str, Any]) -> BaseModel:
    if not (base := BaseModel.if_in(briefing)):
        raise BadInput("It was given --pretrained, and the chief was not. Give every task the same settings.")
    return base


def _source(settings: Settings, is_chief: bool) -> Source | None:
    which = "last" if settings.load_train == "auto" else settings.load_train
    folder = settings.load_checkpoint_dir or settings.checkpoint_dir
    if which == "init" or folder is None:
        return None
    try:
        # A checkpoint of ours in the run's own folder is resumed, which is no warm start.
        if folder != settings.checkpoint_dir and (latest := (checkpoints := Checkpoints(folder)).latest):
            chooser = Chooser(checkpoints, latest.state)
            checkpoint, _, why, *_ = chooser.choose(which)
            # The source lasts as long as the run, so it reads the weights again and does not hold them.
            return Source(checkpoint, why, lambda group: chooser.choose(which).weights if group == "weights" else {})
        return tf1_checkpoints.find(folder, which, settings, needs_alphabet=not settings.drop_source_layers)
    except (OSError, Unreadable):
        if is_chief:
            raise
        return None  # a worker need not be able to read it


def _check_it_can_spell(task: SpeechRecognition, path: Location) -> None:
    """When so many rows cannot be spelt that the run would stop, the cause is another alphabet and not bad data."""
    rows, alphabet = task.training_rows, task.alphabet
    lacking = [row.text for row in rows if alphabet.unknown_in(row.text)]
    if len(lacking) > (0 if task.settings.strict else len(rows) / 10):
        unknown = list(dict.fromkeys(character for text in lacking for character in alphabet.unknown_in(text)))
        folded = [case for case in ("lower", "upper") if not alphabet.unknown_in(getattr("".join(unknown), case)())]
        raise BadInput(
            f"The checkpoint {path} has another alphabet, which cannot spell {len(lacking):,} of the {len(rows):,} "
            f"training rows: it lacks {', '.join(map(describe, unknown[:5]))}{' and more' * bool(unknown[5:])}. "
            "To learn the new alphabet, give --drop_source_layers 1. To fold the text into the checkpoint's, try "
            f"{f'--letter_case {folded[0]}' if folded else '--letter_case and --punctuation'}."
        )
