"""Opening a run from outside to test or export it, as `evaluate` and `export` do. Nothing is written to its folder."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ps_trainer.artifacts.calibration import read_calibration
from ps_trainer.artifacts.checkpoints import Checkpoints, ChosenWeights
from ps_trainer.artifacts.choosing import Chooser, DevSet
from ps_trainer.artifacts.history import read_events, settings_last_trained_with
from ps_trainer.artifacts.state import Epoch, State
from ps_trainer.compat import tf1_checkpoints
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.errors import BadInput
from ps_trainer.export.folder import weights_checksum
from ps_trainer.storage.paths import Location
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.registry import create_task
from ps_trainer.telemetry.run import epoch_ends
from ps_trainer.training.pretrained_start import untouched
from ps_trainer.training.resolution import resolve_settings, restore_task

_DEV_SET_SETTINGS = ("dev_files", "tier", "dev_trials", "limit_dev", "max_duration")


class StoredRun(NamedTuple):
    settings: Settings
    task: Task
    choice: ChosenWeights
    own_dev: Corpus | None = None  # the run's dev set, where none was given and its calibration must be repeated


def open_run(given: Settings) -> StoredRun:
    """The weights to test or export, with their final settings and task: ours, DeepSpeech's or pretrained ones."""
    if not (given.checkpoint_dir or given.load_checkpoint_dir):
        return StoredRun(*untouched(given))
    for folder in filter(None, (given.checkpoint_dir, given.load_checkpoint_dir)):
        if latest := (checkpoints := Checkpoints(folder)).latest:
            settings = resolve_settings(given, latest, exports=True)
            return _choose(folder, checkpoints, latest.state, settings, restore_task(settings, latest))
        if source := tf1_checkpoints.find(folder, given.load_evaluate, given):
            if given.use_epoch:
                raise BadInput(f"The checkpoints in {folder} are DeepSpeech's, with no epochs. Use --load_evaluate.")
            settings = resolve_settings(given, source.checkpoint, exports=True)
            choice = ChosenWeights(source.checkpoint, source.read("weights"), source.why)
            return StoredRun(settings, restore_task(settings, source.checkpoint), choice)
    raise checkpoints.refusal()


def _choose(folder: Location, checkpoints: Checkpoints, state: State, settings: Settings, task: Task) -> StoredRun:
    """Chooses by the run's own --best_by and --average_best, unless others are given."""
    own_dev = cache(lambda: None if settings.dev_files else _own_dev_set(folder, settings, state))
    asked = settings.model_dump(include={"best_by", "average_best"} & settings.model_fields_set)
    state = state.model_copy(update={"history": [*state.history, *_lost_epochs(folder, state)], **asked})
    which, dev = settings.use_epoch or settings.load_evaluate, None
    if which in ("auto", "best") and (settings.dev_files or Chooser(checkpoints, state).lacks_scores):
        corpus = task.corpus("dev", quiet=True) if settings.dev_files else own_dev()
        if corpus:
            dev = DevSet(corpus.digest, lambda weights: task.evaluate(weights, corpus, settings.dev_batch_size).scores)
    choice = Chooser(checkpoints, state, dev).choose(which)
    # A speaker threshold holds only for the weights that it was measured on.
    measured_on = read_calibration(folder, has_dev_set=bool(settings.dev_files)).get("weights_checksum")
    is_stale = settings.export_dir and measured_on and measured_on != weights_checksum(choice.weights)
    return StoredRun(settings, task, choice, own_dev() if is_stale else None)


def _lost_epochs(folder: Location, state: State) -> list[Epoch]:
    """The epochs after the latest checkpoint. Their own checkpoints have vanished, but the event log has them."""
    return [
        Epoch(epoch=end.epoch, train_loss=end.train_loss, dev=end.dev, dev_digest=state.deciding_dev_set)
        for end in epoch_ends(read_events(folder))
        if end.epoch > len(state.history)
    ]


def _own_dev_set(folder: Location, settings: Settings, state: State) -> Corpus | None:
    """The dev set that the run was trained with, if it is still in its place and unchanged."""
    if (recorded := settings_last_trained_with(folder)).get("dev_files"):
        with suppress(BadInput, OSError):
            own = ((name, value) for name, value in recorded.items() if name in _DEV_SET_SETTINGS)
            reader = create_task(settings.with_stored(dict(own)), state.task)
            if (corpus := reader.corpus("dev", quiet=True)).digest == state.deciding_dev_set:
                return corpus
    return None
