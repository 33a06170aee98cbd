"""`ps-trainer train`."""

import os

from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.cli.using import finish, only_finishes
from ps_trainer.cluster.discovery import find_membership, with_platforms_folders
from ps_trainer.cluster.spec import CHIEF
from ps_trainer.config.settings import Settings
from ps_trainer.report import console
from ps_trainer.roles.supervisor import supervise


def train(arguments: Arguments, _options: CommandOptions) -> int:
    settings = arguments.settings()
    membership = find_membership(settings, os.environ)
    if not membership.roles:
        console.say("The chief evaluates, so this evaluator has nothing to do. It can be left out of the job.")
        return 0
    settings = with_platforms_folders(settings, membership.trial, os.environ)
    if CHIEF in membership.roles:
        if only_finishes(settings):
            return finish(settings)
        settings = _with_total_epochs(settings)
        _warn_of_idle_settings(settings)
    elif only_finishes(settings):
        console.say("There is no training to do, and the chief tests and exports alone.")
        return 0
    return supervise(membership, settings)


def _with_total_epochs(settings: Settings) -> Settings:
    """Settled before the chief's process starts, so that the total stays as it is when that starts again."""
    if not settings.more_epochs or not settings.checkpoint_dir:
        return settings
    latest = Checkpoints(settings.checkpoint_dir).latest
    return settings.model_copy(
        update={"epochs": settings.more_epochs + (latest.state.progress.epochs if latest else 0)}
    )


def _warn_of_idle_settings(settings: Settings) -> None:
    for name in ("early_stop", "reduce_lr_on_plateau"):
        if getattr(settings, name) and not (settings.dev_files and settings.validation_step):
            console.warn(f"--{name} watches the dev loss, so it does nothing without --dev_files and validation.")
