"""Time and peak memory of `data check` on up to a million rows, and of `transcribe` on up to an hour. Linux only."""

import itertools
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from harness import DIGITS_RECIPE, PROGRAM, corpus, own_folders, print_table, run, stored
from rapidfuzz.distance import Levenshtein

from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests

ROWS, MINUTES, RATE = (100_000, 1_000_000), (6, 60), 8000
# A process of its own, whose only child is the command.
WITH_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def measured(*words: object) -> tuple[list[str], dict]:
    seconds, output = run([sys.executable, "-c", WITH_PEAK, *PROGRAM, *words, "--json"])
    result, peak = output.splitlines()
    return [f"{seconds:.0f}", f"{float(peak):.0f}"], json.loads(result)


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
    figures, result = measured("data", "check", folder / "all.csv", "--audio_sample_rate=8000", "--feature_win_step=1")
    return [f"{count:,}", f"{result['usable']:,}", *figures]


def transcribe(folder: Path) -> list[list[object]]:
    """The test set's digits, over and over, with half a second between them."""
    files = [f"--train_files={corpus('fsdd')}/train.csv", export := f"--export_dir={folder}/export"]
    run([*PROGRAM, "train", f"--config={DIGITS_RECIPE}", "--epochs=8", *files, *own_folders(folder)])
    rows, table = read_manifests([corpus("fsdd") / "test.csv"]), []
    apart = run([*PROGRAM, "transcribe", export, *(row.audio for row in rows)])[1].splitlines()
    wrong_apart = np.mean([text != row.text for text, row in zip(apart, rows, strict=True)])
    for minutes in MINUTES:
        words, unspoken = [], itertools.cycle(rows)
        with soundfile.SoundFile(folder / "long.wav", "w", RATE, 1) as recording:
            while recording.frames < minutes * 60 * RATE:
                words.append((row := next(unspoken)).text)
                recording.write(np.pad(load_audio(row.audio, RATE), (0, RATE // 2)))
        figures, result = measured("transcribe", export, "--word_times", folder / "long.wav")
        wer = Levenshtein.distance(words, result["text"].split()) / len(words)
        table.append([minutes, *figures, f"{wer:.1%}", f"{wrong_apart:.1%}"])
    return table


print_table(["rows", "usable", "seconds", "MiB"], [stored(f"{count}-rows", partial(check, count)) for count in ROWS])
print_table(["minutes of audio", "seconds", "MiB", "WER", "WER on the clips apart"], stored("long", transcribe))
