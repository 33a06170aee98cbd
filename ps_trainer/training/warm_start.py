"""Starting a new run from the weights of another run, ours or DeepSpeech's."""

from typing import Any, NamedTuple

from ps_trainer.artifacts.checkpoints import Checkpoints, Source
from ps_trainer.artifacts.choosing import Chooser
from ps_trainer.artifacts.reading import Unreadable
from ps_trainer.artifacts.state import Progress, Snapshot
from ps_trainer.compat import tf1_checkpoints
from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import describe
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.base import Task, initial_weights
from ps_trainer.tasks.registry import create_task
from ps_trainer.terminal import console
from ps_trainer.training.resolution import resolve_settings, restore_task


class WarmStart(NamedTuple):
    settings: Settings
    task: Task
    source: Source | None

    def resized(self, values: dict[str, Any]) -> "WarmStart":
        """With the settings that --auto_size chose."""
        settings = self.settings.with_stored(values)
        return WarmStart(settings, create_task(settings, self.task.state()), self.source) if values else self

    def first_snapshot(self) -> Snapshot:
        """Of a new run. DeepSpeech's state of Adam is taken too, if every layer is."""
        settings, source = self.settings, self.source
        weights = initial_weights(self.task.weight_specs, settings.random_seed)
        if source is None:
            return Snapshot(weights, {}, Progress())
        dropped = self.task.layers_from_last[: settings.drop_source_layers]
        weights |= {name: array for name, array in source.read("weights").items() if name.split("/")[0] not in dropped}
        console.say(f"Starting from {source.checkpoint.path}, {source.why}, with --n_hidden {settings.n_hidden}")
        if dropped:
            console.say(f"These layers start afresh: {', '.join(reversed(dropped))}")
        return Snapshot(weights, {} if dropped else source.read("optimiser"), Progress())


def resolve_warm_start(given: Settings, *, is_chief: bool, exports: bool = False) -> WarmStart:
    """The final settings and task of a training run, and the checkpoint of another run that it starts from, if any."""
    source = _source(given, is_chief)
    settings = resolve_settings(given, source.checkpoint if source else None, exports=exports)
    if source and not settings.drop_source_layers:
        task = restore_task(settings, source.checkpoint)
        if isinstance(task, SpeechRecognition):
            _check_it_can_spell(task, source.checkpoint.path)
    else:
        task = create_task(settings)
        if source and settings.drop_source_layers > (most := len(task.layers_from_last)):
            raise BadInput(f"--drop_source_layers can be at most {most} for this model. Lower it.")
    return WarmStart(settings, task, source)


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
