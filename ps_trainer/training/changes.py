"""What differs between a checkpoint and the command that resumes from it."""

import shlex
from typing import Any

from ps_trainer.artifacts.history import settings_last_trained_with
from ps_trainer.artifacts.record import FolderRefused
from ps_trainer.artifacts.state import CorpusIdentity, State
from ps_trainer.config.settings import SchemeSettings, Settings, TrainingSettings
from ps_trainer.storage.paths import Location
from ps_trainer.telemetry.run import Change

_TRAINING_SET = "the training set"


def training_settings(settings: Settings) -> dict[str, Any]:
    return settings.values_of(TrainingSettings, SchemeSettings) | {"augment": settings.augment}


def corpus_of(state: State) -> CorpusIdentity:
    return state.corpus or CorpusIdentity(digest=state.plan.partition(",")[0])


def since(state: State, folder: Location, settings: Settings, corpus: CorpusIdentity, dev: str | None) -> list[Change]:
    then = settings_last_trained_with(folder) if state.training is None else state.training
    pairs = {f"--{name}": (then.get(name, now), now) for name, now in training_settings(settings).items()}
    # The first release took the first rows for --limit_train, so the same files give another checksum.
    is_comparable = state.corpus or not settings.limit_train or then.get("limit_train") != settings.limit_train
    if is_comparable and corpus_of(state).differs_from(corpus):
        pairs[_TRAINING_SET] = str(corpus_of(state)), str(corpus)
    if corpus.is_examined:
        pairs["the number of dev and test clips left out of training"] = corpus_of(state).left_out, corpus.left_out
    if state.history:
        pairs["the dev set"] = _checksum(state.deciding_dev_set), _checksum(dev)
    step = state.progress.steps
    return [Change(step=step, what=what, was=was, now=now) for what, (was, now) in pairs.items() if was != now]


def refuse_new_data(changes: list[Change], folder: Location, state: State, *, has_stalled: bool) -> None:
    """Refuses a new training set for a run that has ended, which would export weights that never saw that data."""
    if change := next((change for change in changes if change.what == _TRAINING_SET), None):
        done = state.progress.epochs
        more = (
            "a longer --time_limit" if state.progress.ended_by_limit else f"--more_epochs N, or --epochs above {done}"
        )
        raise FolderRefused(
            f"The run in {folder} ended after epoch {done}, so it would learn nothing from this training set, which "
            f"is another: it had {change.was}, and this has {change.now}. To train on, give "
            f"{'--noearly_stop and ' * has_stalled}{more}. To start a new run from "
            f"its weights, give another --checkpoint_dir and --load_checkpoint_dir {shlex.quote(str(folder))}. "
            "To export them as they are, run `ps-trainer export`."
        )


def _checksum(digest: str | None) -> str | None:
    return digest and str(CorpusIdentity(digest=digest))
