"""Checks that a role makes before it starts, so that no mistake waits for the end of training."""

import os
import secrets
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from pathlib import Path

from ps_trainer.config import augmentations
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput, missing_extra
from ps_trainer.files import is_folder, write_text
from ps_trainer.storage.paths import Location, ObjectPath


def check_for_worker(settings: Settings) -> None:
    require(settings, "train_files")
    check_files("--train_files", settings.train_files)
    if settings.alphabet_config_path:
        check_files("--alphabet_config_path", [settings.alphabet_config_path])
    check_writable_folder("--cache_dir", settings.cache_dir)
    check_writable_folder("--profile_dir", settings.profile_dir)
    if settings.auto_size and settings.model != "glu" and not settings.pretrained:
        raise BadInput(
            f"--auto_size is for --model glu or a --pretrained model, not for {settings.model}. "
            "Name one of those, or give --noauto_size."
        )
    has_no_total = settings.more_epochs or not settings.total_epochs
    if has_no_total and any(augmentations.parse(form).moves_over_the_run for form in settings.augment):
        fix = "Give --epochs for --more_epochs" if settings.more_epochs else "Give --epochs too, or use one value"
        raise BadInput(f"--augment has a START:END range, which needs the run's total. {fix}.")


def check_for_chief(settings: Settings) -> None:
    require(settings, "train_files", "checkpoint_dir")
    check_for_worker(settings)
    check_files("--metrics_files", settings.metrics_files)
    check_for_test_and_export(settings)
    check_writable_folder("--summary_dir", settings.summary_dir)
    try:
        check_writable_folder("--checkpoint_dir", settings.checkpoint_dir)
    except BadInput as error:
        if not isinstance(settings.checkpoint_dir, Path) or not any(settings.checkpoint_dir.glob("*.index")):
            raise
        raise BadInput(f"{error} To start from its weights, give this one as --load_checkpoint_dir.") from None
    if settings.load_evaluate == "best" and not settings.dev_files:
        raise BadInput("--load_evaluate best picks by dev score, and there is no dev set. Give --dev_files.")
    for name in ("early_stop", "reduce_lr_on_plateau"):
        if getattr(settings, name) and not (settings.dev_files and settings.validation_step):
            lacking = "a --validation_step above 0" if settings.dev_files else "--dev_files"
            raise BadInput(f"--{name} watches the dev loss, and there would be none. Give {lacking}, or --no{name}.")
    if settings.use_epoch and not settings.more_epochs and settings.use_epoch > settings.epoch_limit:
        raise BadInput(f"--use_epoch {settings.use_epoch} is past the run's {settings.epochs} --epochs. Lower it.")


def check_for_test_and_export(settings: Settings) -> None:
    for name in ("dev_files", "test_files", "dev_trials", "test_trials", "alphabet_config_path", "one_shot_infer"):
        paths = getattr(settings, name) or []
        check_files(f"--{name}", paths if isinstance(paths, list) else [paths])
    check_language_model(settings.lm_binary_path)
    check_writable_folder("--export_dir", settings.export_dir)
    if output := settings.test_output_file:
        if isinstance(output, Path) and output.is_dir():
            raise BadInput(f"--test_output_file: {output} is a folder. Name a file.")
        check_writable_folder("--test_output_file", output.parent)


def check_outputs_outlive(machine: str, settings: Settings, lasting: Collection[str], fix: str) -> None:
    """Refuses outputs that are outside `lasting`, the folders that outlive a container."""
    for name in ("checkpoint_dir", "export_dir", "test_output_file", "summary_dir", "profile_dir"):
        if isinstance(path := getattr(settings, name), Path) and not any(map(path.is_relative_to, lasting)):
            raise BadInput(f"--{name} {path} would vanish with its {machine}. {fix}")


def check_language_model(path: Location | None) -> None:
    if path:
        check_files("--lm_binary_path", [path])
        if not find_spec("kenlm"):
            raise missing_extra("lm", f"The language model {path}")


def require(settings: Settings, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(settings, name)]:
        raise BadInput(f"Missing {' and '.join(missing)}. See --help.")


def check_files(flag: str, paths: Iterable[Location]) -> None:
    for path in paths:
        try:
            if isinstance(path, ObjectPath):
                is_folder(path) or path.stat()
            else:
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # opening a pipe would wait for its writer
        except OSError as error:
            raise BadInput(f"{flag}: cannot read {path}: {error.strerror}. Check the path.") from None


def check_writable_folder(flag: str, folder: Location | None) -> None:
    """Checks that the folder is writable or can be made, and leaves nothing behind."""
    if folder is None:
        return
    if isinstance(folder, ObjectPath):
        _check_writable_bucket(flag, folder)
        return
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise BadInput(f"{flag}: cannot use {folder}, because {existing} is not a folder. Choose another path.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"{flag}: cannot write in {existing}. Choose another path, or change its permissions.")


def _check_writable_bucket(flag: str, folder: ObjectPath) -> None:
    probe = folder / f".probe-{secrets.token_hex(4)}"
    try:
        probe.names_below()  # resuming needs the right to list
        write_text(probe, "ps-trainer")
        probe.unlink()
    except OSError as error:
        fix = "Make the bucket first." if isinstance(error, FileNotFoundError) else "Check this machine's credentials."
        raise BadInput(f"{flag}: cannot write in {folder}: {error.strerror}. {fix}") from None
