"""The time from the command to the first step on a large training set, at a first and a second start."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path
from typing import Any

import harness
import paced
import psutil
from roles import Roles

from ps_trainer.data.manifest import read_manifests

MBOSHI = harness.corpus("mboshi")


def enlarged(rows: int, folder: Path) -> Path:
    """Each row has a path of its own, through a link to the folder of clips."""
    originals = read_manifests([MBOSHI / "train.csv"])
    for copy in range(rows // len(originals) + 1):
        (folder / f"copy-{copy}").symlink_to(MBOSHI / "clips")
    with (folder / "train.csv").open("w") as manifest:
        manifest.write("wav_filename,transcript,speaker\n")
        for number, row in zip(range(rows), itertools.cycle(originals)):
            copy = number // len(originals)
            manifest.write(f"copy-{copy}/{Path(row.audio).name},{row.text},{row.speaker}-{copy}\n")
    return folder / "train.csv"


def start(manifest: Path, folder: Path) -> list[float]:
    """Its seconds, and the peak resident MB of the largest task."""
    folder.mkdir()
    files = [f"--train_files={manifest}", f"--dev_files={MBOSHI}/dev.csv", f"--cache_dir={folder.parent}/cache"]
    began, flags = time.time(), ["--config=general", "--time_limit=1h", "--noauto_size", *files]
    with Roles(folder, 2, flags, lambda _: paced.program(0, folder)) as roles:
        # A worker's second batch shows that its first step has ended.
        roles.await_that(lambda: any(times[1:] for times in paced.step_times(folder).values()), "The first step")
        seconds = min(times[1] for times in paced.step_times(folder).values() if times[1:]) - began
        return [seconds, max(map(peak_megabytes, roles.processes()))]


def peak_megabytes(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def measure(rows: int, folder: Path) -> dict[str, Any]:
    (corpus := folder / "corpus").mkdir()
    manifest = enlarged(rows, corpus)
    starts = [start(manifest, folder / name) for name in ("first", "second")]
    return {"starts": starts, "index": sum(path.stat().st_size for path in folder.glob("cache/*/*.index")) / 1e6}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
runs = {rows: harness.stored(f"{rows}-rows", partial(measure, rows)) for rows in parser.parse_args().rows}
harness.print_table(
    ["rows", "first start, s", "peak MB", "second start, s", "peak MB", "index, MB"],
    [
        (f"{rows:,}", *(f"{figure:,.0f}" for figure in (*itertools.chain(*run["starts"]), run["index"])))
        for rows, run in runs.items()
    ],
)
