"""Time and peak memory of `data check` on up to a million rows. Linux only."""

import itertools
import json
from functools import partial
from pathlib import Path

from harness import PROGRAM, corpus, print_table, run_with_peak, stored

from ps_trainer.data.manifest import read_manifests

ROWS = (100_000, 1_000_000)


def check(count: int, folder: Path) -> list[str]:
    """Each row has a path and a sentence of its own, and its clip is opened and decoded."""
    clips = [row.audio for row in read_manifests([corpus("fsdd") / "train.csv"])]
    for copy in range(count // len(clips) + 1):
        (folder / f"speaker-{copy}").symlink_to(Path(clips[0]).parent)
    with (folder / "all.csv").open("w") as manifest:
        manifest.write("wav_filename,wav_filesize,transcript\n")
        for number, clip in zip(range(count), itertools.cycle(clips)):
            manifest.write(f"speaker-{number // len(clips)}/{Path(clip).name},0,{f'{number:07} ' * 10}\n")
    # Frames so close together that a spoken digit has room for a sentence.
    flags = ["--audio_sample_rate=8000", "--feature_win_step=1", "--json"]
    seconds, output, peak = run_with_peak([*PROGRAM, "data", "check", folder / "all.csv", *flags])
    return [f"{count:,}", f"{json.loads(output)['usable']:,}", f"{seconds:.0f}", f"{peak / 2**20:.0f}"]


print_table(["rows", "usable", "seconds", "MiB"], [stored(f"{count}-rows", partial(check, count)) for count in ROWS])
