"""Checks that a role makes before it starts, so that no mistake waits for the end of training."""

import io
import os
import secrets
from collections.abc import Iterable

from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location, ObjectPath


def check_for_worker(settings: Settings) -> None:
    require(settings, "train_files")
    check_files("--train_files", settings.train_files)
    if settings.alphabet_config_path:
        check_files("--alphabet_config_path", [settings.alphabet_config_path])
    check_writable_folder("--cache_dir", settings.cache_dir)


def check_for_chief(settings: Settings) -> None:
    require(settings, "train_files", "checkpoint_dir")
    check_for_worker(settings)
    check_files("--dev_files", settings.dev_files)
    check_files("--test_files", settings.test_files)
    check_writable_folder("--checkpoint_dir", settings.checkpoint_dir)
    check_writable_folder("--export_dir", settings.export_dir)
    if settings.early_stop and not settings.dev_files:
        raise BadInput("--early_stop watches the dev loss, and there is no dev set. Give --dev_files.")
    if settings.load_evaluate == "best" and not settings.dev_files:
        raise BadInput("--load_evaluate best picks by dev score, and there is no dev set. Give --dev_files.")


def require(settings: Settings, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(settings, name)]:
        raise BadInput(f"Missing {' and '.join(missing)}. See --help.")


def check_files(flag: str, paths: Iterable[Location]) -> None:
    for path in paths:
        try:
            if isinstance(path, ObjectPath):
                path.stat()
            else:
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # opening a pipe would wait for its writer
        except OSError as error:
            raise BadInput(f"{flag}: cannot read {path}: {error.strerror}. Check the path.") from None


def check_writable_folder(flag: str, folder: Location | None) -> None:
    """The folder exists or can be made. Nothing is left there."""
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
        probe.upload(io.BytesIO(b"ps-trainer"))
        probe.unlink()
    except OSError as error:
        fix = "Make the bucket first." if isinstance(error, FileNotFoundError) else "Check this machine's credentials."
        raise BadInput(f"{flag}: cannot write in {folder}: {error.strerror}. {fix}") from None
