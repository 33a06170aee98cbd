"""Checks of one host: the installation, its GPUs, the data and the disks."""

import platform
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path

from ps_trainer import __version__
from ps_trainer.cluster.ranks import listed_gpus
from ps_trainer.cluster.spec import CHIEF, Role
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.manifest import SPLITS, read_manifests
from ps_trainer.data.rows import Reading, Split
from ps_trainer.doctor.findings import Finding, failed, from_error, ok, warning
from ps_trainer.errors import BadInput, Failure
from ps_trainer.launch.resources import count_gpus
from ps_trainer.storage.paths import Location, ObjectPath, locate
from ps_trainer.terminal import console

_NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")
_CLIPS_TO_TRY = 200
# The default model's checkpoints take 4 GB.
_ENOUGH_BYTES, _LEAST_BYTES = 5e9, 1e8


def installation() -> Finding:
    try:
        count_gpus()  # in another process, because a TensorFlow that does not suit the CPU crashes on import
    except Failure as error:
        return failed("installation", str(error), "In a clone, delete .venv and run ./run-cluster.sh --help.")
    versions = f"ps-trainer {__version__}, TensorFlow {metadata.version('tensorflow')}"
    return ok("installation", f"{versions}, Python {platform.python_version()}")


def gpus(seen: int, environment: Mapping[str, str], driver: Path = _NVIDIA_DRIVER) -> Finding:
    """For a worker whose TensorFlow sees that many."""
    listed = listed_gpus(environment)
    wanted = int(driver.exists()) if listed is None else len(listed)
    if seen >= wanted:
        return ok("GPUs", console.count(seen, "GPU") if seen else "none, so it trains on the CPU")
    asked = "The NVIDIA driver is loaded" if listed is None else f"CUDA_VISIBLE_DEVICES lists {len(listed)}"
    return failed(
        "GPUs",
        f"{asked}, and TensorFlow sees {seen}",
        "Check nvidia-smi, and install the gpu extra. To train on the CPU, set CUDA_VISIBLE_DEVICES to nothing.",
    )


def data_and_disks(role: Role, settings: Settings) -> Iterator[Finding]:
    if role.job == "ps":
        return
    for split in SPLITS if role == CHIEF else SPLITS[:1]:
        if paths := getattr(settings, f"{split}_files"):
            yield _catching(
                "data", partial(_manifests, split, paths, Reading(settings.task == "asr", tuple(settings.tier)))
            )
    if settings.alphabet_config_path:
        yield _catching("data", partial(_alphabet, settings.alphabet_config_path))
    for name in ("cache_dir", "checkpoint_dir", "export_dir") if role == CHIEF else ("cache_dir",):
        if folder := getattr(settings, name):
            yield _catching("disk", partial(_disk, f"--{name}", folder))


def _catching(check: str, examine: Callable[[], Finding]) -> Finding:
    try:
        return examine()
    except Failure as error:
        return from_error(check, error)


def _manifests(split: Split, paths: list[Location], reading: Reading) -> Finding:
    flag = f"--{split}_files"
    checks.check_files(flag, paths)
    rows = [row for row in read_manifests(paths, split, reading) if not row.problem]
    if not rows:
        return failed("data", f"{flag} has no readable row", "Run `ps-trainer data check` on it to see why.")
    tried = rows[:: max(1, len(rows) // _CLIPS_TO_TRY)]
    if missing := [row for row in tried if not _can_read(row.audio)]:
        first = missing[0]
        return (failed if len(missing) > len(tried) / 10 else warning)(
            "data",
            f"{flag}: cannot read {len(missing)} of {len(tried)} clips tried, such as {first.audio} "
            f"({first.manifest}, line {first.line})",
            "Copy or mount the audio on this host. `ps-trainer data check` lists every unusable row.",
        )
    return ok("data", f"{flag}: {console.count(len(rows), 'row')}, and the {len(tried)} clips tried are there")


def _can_read(clip: str) -> bool:
    try:
        checks.check_files("", [locate(clip)])
    except BadInput:
        return False
    return True


def _alphabet(path: Location) -> Finding:
    return ok("data", f"--alphabet_config_path: {console.count(len(Alphabet.from_file(path).labels), 'label')}")


def _disk(flag: str, folder: Location) -> Finding:
    checks.check_writable_folder(flag, folder)
    if isinstance(folder, ObjectPath):
        return ok("disk", f"{flag}: {folder} can be written to")
    free = shutil.disk_usage(
        next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    ).free
    detail = f"{flag}: {free / 1e9:,.2f} GB free at {folder}"
    if free >= _ENOUGH_BYTES:
        return ok("disk", detail)
    return (warning if free >= _LEAST_BYTES else failed)("disk", detail, f"Make room, or put {flag} on another disk.")
