"""Small corpora, and the settings of a model that trains on them in moments."""

import csv
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import soundfile

from ps_trainer import demo
from ps_trainer.config.settings import Settings

PEER_PYTHON = Path(__file__).parents[1] / ".clients/transformers/bin/python"  # with PyTorch and what needs it
TRAIN_CLIPS = 46
BATCHES = 12  # the last has two clips
TINY = {"model": "bilstm", "n_hidden": 16, "n_layers": 1, "train_batch_size": 4, "learning_rate": 0.01}


def copy_demo(folder, splits=("train", "dev", "test")):
    (folder / "clips").mkdir(parents=True)
    for split in splits:
        lines = (demo.CORPUS / f"{split}.csv").read_text().splitlines()[: 1 + (TRAIN_CLIPS if split == "train" else 6)]
        (folder / f"{split}.csv").write_text("\n".join(lines) + "\n")
        for line in lines[1:]:
            shutil.copy(demo.CORPUS / line.split(",")[0], folder / "clips")
    return folder


def tiny_settings(speech, **changes):
    files = {f"{split}_files": [speech / f"{split}.csv"] for split in ("train", "dev", "test")}
    return Settings(**{**TINY, **files, **changes})


def tiny_flags(speech, **changes):
    """A change to None leaves that flag out. The precision and scheme are named, because `auto` goes by the machine."""
    files = {f"{split}_files": f"{speech}/{split}.csv" for split in ("train", "dev", "test")}
    values = {**TINY, **files, "epochs": 2, "precision": "float32", "scheme": "async", **changes}
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def tone(seconds=0.5, rate=16000, pitch=440):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_tone(path, seconds=0.5, rate=16000, pitch=440):
    soundfile.write(path, tone(seconds, rate, pitch), rate)
    return path


def write_manifest(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("wav_filename", "wav_filesize", "transcript"), *((a, 0, b) for a, b in rows)])
    return path


def encoded(samples, container):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=container)
    return file.getvalue()


def tar_file(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            entry, content = tarfile.TarInfo(name), content if isinstance(content, bytes) else content.encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()
