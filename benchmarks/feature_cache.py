"""How much of Mboshi each of four workers caches, and how fast the first epoch is with an empty cache."""

import argparse
import io
import tarfile
from functools import partial
from pathlib import Path

import harness
import paced
import pyarrow as pa
import pyarrow.parquet as pq
from roles import Roles

from ps_trainer.data.manifest import read_manifests
from ps_trainer.processes import usable_cores

TRAIN = harness.corpus("mboshi") / "train.csv"
WORKERS, EPOCHS, STEP_SECONDS, CLIPS_IN_A_GROUP = 4, 5, 0.05, 100


def megabytes(cache: Path) -> float:
    """What the files hold, without the room that they have reserved."""
    return sum(path.stat().st_blocks * 512 for path in cache.rglob("*") if path.is_file()) / 1e6


def shares(scheme: str, workers: int, folder: Path) -> list[float]:
    flags = [*paced.TINY, f"--train_files={TRAIN}", f"--epochs={EPOCHS if workers > 1 else 1}", f"--scheme={scheme}"]

    def with_its_own_cache(role: object) -> list[str]:
        return ["env", f"XDG_CACHE_HOME={folder}/{role}", *paced.program(STEP_SECONDS * (workers > 1), folder)]

    with Roles(folder, workers, flags, with_its_own_cache) as roles:
        roles.await_epoch(EPOCHS if workers > 1 else 1)
        return [megabytes(folder / str(role)) for role in roles.workers]


def packed(folder: Path) -> dict[str, Path]:
    rows = read_manifests([TRAIN])
    clips, texts = [Path(row.audio).read_bytes() for row in rows], [row.text for row in rows]
    table = pa.table({"audio": [{"bytes": clip} for clip in clips], "text": texts})
    pq.write_table(table, folder / "train.parquet", row_group_size=CLIPS_IN_A_GROUP)
    with tarfile.open(folder / "train.tar", "w") as archive:
        for number, pair in enumerate(zip(clips, map(str.encode, texts), strict=True)):
            for suffix, content in zip(("opus", "txt"), pair, strict=True):
                (entry := tarfile.TarInfo(f"{number}.{suffix}")).size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return {"files": TRAIN, "tar": folder / "train.tar", "parquet": folder / "train.parquet"}


def speeds(layout: str, step_seconds: float, folder: Path) -> list[float]:
    """Of the first epoch and of the second. The steps sleep, which leaves the process's one core to the decoding."""
    flags = [*paced.TINY, "--audio_sample_rate=16000", f"--train_files={packed(folder)[layout]}", "--epochs=2"]
    command = [*paced.program(step_seconds, folder), "train", *flags, *harness.own_folders(folder)]
    harness.run(harness.on_cores(usable_cores()[-1:], command))
    first, second = harness.events(folder, "epoch_end")
    audio, seconds = first["audio_seconds"], first["training_seconds"]
    return [audio / seconds, audio / (second["training_seconds"] - seconds)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--schemes", nargs="*", default=["local", "async", "sync"])
parser.add_argument("--layouts", nargs="*", default=["files", "tar", "parquet"])
parser.add_argument("--step_seconds", type=float, default=0.2, help="for 16 clips, or 46 s of audio")
asked = parser.parse_args()
rows = []
for scheme in asked.schemes:
    (whole,) = harness.stored("whole", partial(shares, "async", 1))
    rows.append([scheme, *(f"{size / whole:.0%}" for size in harness.stored(scheme, partial(shares, scheme, WORKERS)))])
harness.print_table(["scheme", *(f"worker {index}" for index in range(WORKERS))], rows)
pace = asked.step_seconds
runs = {layout: harness.stored(f"{layout}-{pace}", partial(speeds, layout, pace)) for layout in asked.layouts}
harness.print_table(
    ["layout", "audio seconds a second, cold", "warm", "ratio"],
    [(layout, f"{cold:.0f}", f"{warm:.0f}", f"{cold / warm:.0%}") for layout, (cold, warm) in runs.items()],
)
