"""Peak memory of each role, and wall time, on a corpus and on one ten times as large. Linux only."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from harness import DIGITS_RECIPE, PROGRAM, corpus, own_folders, print_table, stored

from ps_trainer.cluster.spec import Role
from ps_trainer.data.manifest import read_manifests

EPOCHS = 2


def enlarged(copies: int, folder: Path) -> Path:
    """Real copies, so that each has features of its own to compute and read."""
    lines = ["wav_filename,transcript"]
    for copy in range(copies):
        (folder / str(copy)).mkdir()
        for row in read_manifests([corpus("fsdd") / "train.csv"]):
            lines.append(f"{shutil.copy(row.audio, folder / str(copy))},{row.text}")
    (folder / "train.csv").write_text("\n".join(lines) + "\n")
    return folder / "train.csv"


def note_peaks(launcher: psutil.Process, peaks: dict[str, dict[int, float]]) -> None:
    with suppress(psutil.Error, OSError, KeyError):  # a process that is just starting or ending
        for process in launcher.children(recursive=True):
            task = json.loads(process.environ()["TF_CONFIG"])["task"]
            if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peaks.setdefault(str(Role(task["type"], task["index"])), {})[process.pid] = int(peak[1]) / 1024


def train(copies: int, folder: Path) -> dict[str, float]:
    options = [
        f"--config={DIGITS_RECIPE}",
        f"--epochs={EPOCHS}",
        "--scheme=async",
        f"--train_files={enlarged(copies, folder)}",
    ]
    peaks: dict[str, dict[int, float]] = {}
    start = time.perf_counter()
    with subprocess.Popen([*PROGRAM, "launch", "1:2:0", *options, *own_folders(folder)], stdout=sys.stderr) as launcher:
        while launcher.poll() is None:
            note_peaks(psutil.Process(launcher.pid), peaks)
            time.sleep(0.25)
    if launcher.returncode:
        sys.exit(launcher.returncode)
    memory = {f"{role}, MiB": max(peaks[role].values()) for role in sorted(peaks)}
    return {**memory, "wall time, seconds": time.perf_counter() - start}


small, large = (stored(f"{copies}-copies", partial(train, copies)) for copies in (1, 10))
print_table(
    ["", "2,400 clips", "24,000 clips", "ratio"],
    [(name, f"{small[name]:.0f}", f"{large[name]:.0f}", f"{large[name] / small[name]:.2f}x") for name in small],
)
