"""Training speed on one core, beside Coqui STT and PyTorch. docs/benchmarks.md shows how to install the peers."""

import argparse
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import harness
import numpy as np
import soundfile
from harness import BATCH_SIZE, N_HIDDEN, PROGRAM, on_one_core, run

from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.manifest import read_manifests
from ps_trainer.tf_setup import start_tensorflow

EPOCHS = 3  # the first is not timed: it fills caches and warms up

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--coqui-python", required=True)
parser.add_argument("--torch-python", required=True)
peers = parser.parse_args()
manifest = harness.corpus("an4") / "train.csv"


def ours(folder: Path) -> list[float]:
    run(on_one_core([*PROGRAM, "train", *harness.speed_flags(folder, EPOCHS)]))
    return harness.epoch_seconds(folder)


def coqui(folder: Path) -> list[float]:
    rows, lines = read_manifests([manifest]), ["wav_filename,wav_filesize,transcript"]
    for number, row in enumerate(rows):
        wav = folder / f"{number}.wav"
        soundfile.write(wav, *soundfile.read(row.audio, dtype="int16"))
        lines.append(f"{wav},{wav.stat().st_size},{row.text}")
    (folder / "train.csv").write_text("\n".join(lines) + "\n")
    (folder / "alphabet.txt").write_text(Alphabet.from_texts(row.text for row in rows).as_file())
    options = f"""--train_files train.csv --alphabet_config_path alphabet.txt --n_hidden {N_HIDDEN} --epochs {EPOCHS}
        --train_batch_size {BATCH_SIZE} --checkpoint_dir run --feature_cache cache --show_progressbar false
        --skip_batch_test true"""
    command = on_one_core([peers.coqui_python, "-u", "-m", "coqui_stt_training.train", *options.split()])
    with subprocess.Popen(
        list(map(str, command)), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as peer:
        ends = [time.perf_counter() for line in peer.stdout if "Finished training epoch" in line]
    if len(ends) != EPOCHS:
        sys.exit(f"Coqui STT finished {len(ends)} of {EPOCHS} epochs: {command}")
    return [end - start for start, end in pairwise(ends)]


def pytorch(folder: Path) -> list[float]:
    start_tensorflow()
    from ps_trainer.tasks.registry import create_task

    task = create_task(Settings(train_files=[manifest], train_batch_size=BATCH_SIZE, cache_dir=folder))
    clips = task.corpus("train", quiet=True)
    arrays = {
        f"{epoch}/{number}/{part}": array
        for epoch in range(EPOCHS)
        for number, indices in enumerate(task.plan(clips, epoch))
        for part, array in enumerate(task.collate(clips, indices))
    }
    np.savez(folder / "batches.npz", **arrays)
    script = Path(__file__).parent / "peers/pytorch_deepspeech.py"
    _, output = run(on_one_core([peers.torch_python, script, folder / "batches.npz", N_HIDDEN, len(task.alphabet) + 1]))
    return list(map(float, output.split()))[1:]


torch_version = run([peers.torch_python, "-c", "import torch; print(torch.__version__.split('+')[0])"])[1].strip()
trainers = {"ps-trainer": ours, f"PyTorch {torch_version}": pytorch, "Coqui STT 1.4.0": coqui}
audio = harness.audio_seconds(manifest)
speeds = {name: audio / statistics.mean(harness.stored(name, measure)) for name, measure in trainers.items()}
harness.print_table(
    ["trainer", "audio seconds a second", "ps-trainer's speed over it"],
    [(name, f"{speed:.1f}", f"{speeds['ps-trainer'] / speed:.2f}x") for name, speed in speeds.items()],
)
