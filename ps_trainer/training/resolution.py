"""The one place where a command's settings become final, and where its task is made from them.

The model settings of a checkpoint come first, then what the user gave, then what the export being replaced was made
with, and last the defaults.
"""

from typing import Any

from ps_trainer.artifacts.checkpoints import Checkpoint
from ps_trainer.compat import clients
from ps_trainer.config.model_options import with_flags_separated
from ps_trainer.config.settings import CardSettings, DecoderSettings, ModelSettings, Settings
from ps_trainer.errors import BadInput
from ps_trainer.export.folder import earlier_export
from ps_trainer.hub.base_model import STATE_KEY
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.registry import create_task, resolve_options
from ps_trainer.terminal import console

_MAY_DIFFER = ("letter_case", "punctuation", "language")  # they change the text, and not the weights' meaning


def resolve_settings(given: Settings, checkpoint: Checkpoint | None, *, exports: bool) -> Settings:
    """`checkpoint` is the one whose weights are taken. Only a process that `exports` looks at the earlier export."""
    given = with_flags_separated(given)
    stored = _model_settings(given, checkpoint) if checkpoint else {}
    inherited = _export_settings(given, stored.get("task", given.task)) if exports else {}
    return resolve_options(given.with_stored(inherited | given.given() | stored) if stored or inherited else given)


def with_stored_model(settings: Settings, stored: dict[str, Any]) -> Settings:
    """The settings with a checkpoint's model. An option that is newer than the checkpoint had its default there."""
    then = settings.with_stored({"model_settings": {}} | stored)
    is_same_code = (then.task, then.model) == (settings.task, settings.model)
    return resolve_options(then) if is_same_code else then  # which imports the code


def restore_task(settings: Settings, checkpoint: Checkpoint) -> Task:
    """The task with the checkpoint's own state, such as its alphabet."""
    path, state = checkpoint
    without_alphabet = {STATE_KEY: state.task[STATE_KEY]} if STATE_KEY in state.task else None
    if settings.alphabet_config_path and (reason := create_task(settings, without_alphabet).mismatch(state.task)):
        raise BadInput(
            f"The checkpoint {path} is of another model: {reason}. Leave out --alphabet_config_path, "
            "or train for the new alphabet with --drop_source_layers 1."
        )
    return create_task(settings, state.task)


def _model_settings(settings: Settings, checkpoint: Checkpoint) -> dict[str, Any]:
    path, state = checkpoint
    given = {name: getattr(settings, name) for name in settings.model_fields_set & ModelSettings.model_fields.keys()}
    for name in ("task", "model"):  # a checkpoint alone never makes us import code
        if ":" in (code := state.model.get(name, "")) and given.get(name) != code:
            raise BadInput(
                f"The checkpoint {path} was trained with its user's own code. To run it, give --{name} {code}."
            )
    stored: dict[str, Any] = state.model | {name: given[name] for name in _MAY_DIFFER if name in given}
    own, stored = given.pop("model_settings", {}), {"model_settings": {}} | stored
    changes = _changes(stored, given, "--")
    if not changes:  # so it is the same code, whose options can be compared
        then = resolve_options(settings.with_stored(stored))
        asked = resolve_options(then.with_stored({"model_settings": then.model_settings | own}))
        changes = _changes(then.model_settings, asked.model_settings, "--model_settings ")
    if changes:
        raise BadInput(f"The checkpoint {path} is of another model: {changes}. Leave out those flags.")
    return stored


def _changes(stored: dict[str, Any], given: dict[str, Any], prefix: str) -> str:
    changed = (name for name in stored if given.get(name, stored[name]) != stored[name])
    return "; ".join(f"{prefix}{name} is {stored[name]} there and {given[name]} here" for name in changed)


def _export_settings(given: Settings, task: str) -> dict[str, Any]:
    """An export passes its model card, its clients' settings and its language model on to the one that replaces it."""
    if not (folder := given.export_dir) or (earlier := earlier_export(folder)).get("task") != task:
        return {}
    found = {f"export_{name}": text for name, text in (earlier.get("card") or {}).items()}
    if (decoder := earlier.get("decoder")) and "lm_binary_path" not in given.model_fields_set:
        found |= decoder | {"lm_binary_path": folder / decoder["lm_binary_path"]}
        console.say(f"Keeping the language model of the export in {folder}. To drop it, give --lm_binary_path ''")
    known = found.keys() & {*CardSettings.model_fields, *DecoderSettings.model_fields}
    return {name: found[name] for name in known} | clients.inherited_settings(earlier)
