"""The tutorial's job on Mboshi: from hour-long recordings with ELAN files to a language model and ELAN files again."""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pympi
import soundfile
from rapidfuzz.distance import Levenshtein

from ps_trainer.data.audio import load_audio
from ps_trainer.data.formats.writing import manifest_text
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.rows import Row

RATE, SWAPPED, LISTED = 16000, 20, 40
DEV = harness.corpus("mboshi") / "dev.csv"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--time_limit", default="30m")
time_limit = parser.parse_args().time_limit


def run(*words: object) -> tuple[float, str]:
    return harness.run([*harness.PROGRAM, *words])


def join(rows: Iterator[Row], path: Path, seconds: float) -> list[Row]:
    """Takes rows until the recording is so long. Pauses last 0.3 to 1.5 s, and are as loud as a clip's own start."""
    generator, taken = np.random.default_rng(0), []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        while file.frames < seconds * RATE and (row := next(rows, None)):
            clip, start = load_audio(row.audio, RATE), file.frames / RATE
            taken.append(replace(row, part=row.part._replace(start=start, end=start + len(clip) / RATE)))
            pause = generator.normal(0, clip[: RATE // 20].std(), round(generator.uniform(0.3, 1.5) * RATE))
            file.write(np.concatenate([clip, pause]).clip(-1, 1))
    return taken


def annotate(rows: Sequence[Row], recording: Path) -> None:
    document = pympi.Eaf()
    document.add_linked_file(f"file:///C:/Fieldwork/{recording.name}", mimetype="audio/*")
    for speaker in sorted({row.speaker for row in rows}):
        document.add_tier(f"tx@{speaker}", part=speaker)
    for row in rows:
        document.add_annotation(f"tx@{row.speaker}", round(1000 * row.part.start), round(1000 * row.part.end), row.text)
    document.to_file(recording.with_suffix(".eaf"))


def swap_transcripts(manifest: Path) -> set[int]:
    """Returns their lines."""
    rows = read_manifests([manifest])
    chosen = random.Random(0).sample(range(len(rows)), SWAPPED)
    texts = [rows[index].text for index in chosen]
    for index, text in zip(chosen, texts[1:] + texts[:1], strict=True):
        rows[index] = replace(rows[index], text=text)
    manifest.write_text(manifest_text(rows, manifest.parent))
    return {rows[index].line for index in chosen}


def error_rate(pairs: list[tuple[str, str]]) -> float:
    return sum(Levenshtein.distance(*pair) for pair in pairs) / sum(len(said) for said, _ in pairs)


def peak_megabytes(*words: object) -> float:
    command = [*harness.PROGRAM, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
            time.sleep(0.2)
    assert process.returncode == 0
    return peak / 1000


def measure(folder: Path) -> dict[str, Any]:
    (recordings := folder / "recordings").mkdir()
    clips, data, export = harness.corpus("mboshi") / "train.csv", folder / "data", f"--export_dir={folder}/export"
    rows = iter(read_manifests([clips]))
    while taken := join(rows, path := recordings / f"day{len([*recordings.glob('*.eaf')])}.flac", 3600):
        annotate(taken, path)
    path.unlink()
    (folder / "clips").mkdir()
    same_format = [replace(row, audio=f"{folder}/clips/{row.line}.flac") for row in read_manifests([clips])]
    for original, row in zip(read_manifests([clips]), same_format, strict=True):
        soundfile.write(row.audio, load_audio(original.audio, RATE).clip(-1, 1), RATE)
    (folder / "clips.csv").write_text(manifest_text(same_format, folder))
    found: dict[str, Any] = {"check": [run("data", "check", each)[0] for each in (recordings, folder / "clips.csv")]}
    found["split"] = run("data", "split", recordings, f"--output_dir={data}")[1]

    swapped, own = swap_transcripts(data / "train.csv"), harness.own_folders(folder)
    sets = [f"--{split}_files={data}" for split in ("train", "dev", "test")]
    run("launch", "1:2:0", "--config=general", f"--time_limit={time_limit}", *sets, *own, export)
    run("report", folder / "run", "--audio")
    ranked = json.loads(run("data", "rank", *own, f"--rows={LISTED}", "--json")[1])["rows"]
    found["swapped found"] = len(swapped & {row["line"] for row in ranked})

    for unit in ("word", "character"):
        run("lm", "build", data / "train.csv", own[0], f"--lm_unit={unit}", f"--output={folder}/lm.arpa")
        decoding = [f"--lm_binary_path={folder}/lm.arpa", f"--dev_files={data}", f"--test_files={DEV}"]
        scores = json.loads(run("evaluate", *own, *decoding, "--json")[1])
        found[unit] = {name: scores[name] for name in ("wer", "greedy_wer", "cer", "greedy_cer")}

    dev = read_manifests([DEV])
    alone = list(map(json.loads, run("transcribe", export, DEV, "--json", "--word_times")[1].splitlines()))
    pairs = [(row.text, line["text"]) for row, line in zip(dev, alone, strict=True)]
    confidences = [np.mean([word["confidence"] for word in line["words"]] or [0]) for line in alone]
    found["by confidence"] = {
        least: (len(kept), error_rate(kept))
        for least in (0, 0.6, 0.7, 0.8, 0.9)
        if (kept := [pair for pair, confidence in zip(pairs, confidences, strict=True) if confidence >= least])
    }
    join(iter(dev), folder / "dev.flac", np.inf)
    run("transcribe", export, folder / "dev.flac", "--format=eaf", f"--output_dir={folder}/out")
    heard = sorted(pympi.Eaf(folder / "out/dev.eaf").get_annotation_data_for_tier("transcript"))
    found["joined cer"] = error_rate([(" ".join(row.text for row in dev), " ".join(text for *_, text in heard))])
    join(iter(dev * 10), folder / "long.flac", 3 * 3600)
    found["peaks"] = [peak_megabytes("transcribe", export, folder / name) for name in ("dev.flac", "long.flac")]
    return found


found = harness.stored(time_limit, measure)
print(found["split"])
by_confidence = found["by confidence"]
harness.print_table(
    ["", "measured"],
    [
        ("data check of the recordings, and of the clips", "{:.1f} s, {:.1f} s".format(*found["check"])),
        *(
            (f"WER with a {unit} model, and greedy", "{wer:.1%}, {greedy_wer:.1%}".format(**found[unit]))
            for unit in ("word", "character")
        ),
        ("CER of dev as one recording, and as clips", f"{found['joined cer']:.2%}, {by_confidence['0'][1]:.2%}"),
        ("peak memory for that, and for 3 hours", "{:,.0f} MB, {:,.0f} MB".format(*found["peaks"])),
        (f"of {SWAPPED} swapped transcripts, in the first {LISTED}", found["swapped found"]),
        *(
            (f"clips with a confidence from {least}", f"{count}, CER {cer:.1%}")
            for least, (count, cer) in by_confidence.items()
        ),
    ],
)
