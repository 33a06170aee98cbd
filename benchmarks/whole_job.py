"""The tutorial's job on Mboshi: from hour-long recordings with ELAN files to a language model and ELAN files again."""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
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
UNITS = ("word", "character")
DEV = harness.corpus("mboshi") / "dev.csv"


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


def swap_transcripts(manifest: Path) -> list[int]:
    """Returns their lines."""
    rows = read_manifests([manifest])
    chosen = random.Random(0).sample(range(len(rows)), SWAPPED)
    texts = [rows[index].text for index in chosen]
    for index, text in zip(chosen, texts[1:] + texts[:1], strict=True):
        rows[index] = replace(rows[index], text=text)
    manifest.write_text(manifest_text(rows, manifest.parent))
    return [rows[index].line for index in chosen]


def error_rate(pairs: list[tuple[str, str]]) -> float:
    return sum(Levenshtein.distance(*pair) for pair in pairs) / sum(len(said) for said, _ in pairs)


def prepare(folder: Path) -> dict[str, Any]:
    """The clips that `data check` is timed on are FLAC files, as the recordings are."""
    (recordings := folder / "recordings").mkdir()
    clips = read_manifests([harness.corpus("mboshi") / "train.csv"])
    rows = iter(clips)
    while taken := join(rows, path := recordings / f"day{len([*recordings.glob('*.eaf')])}.flac", 3600):
        annotate(taken, path)
    path.unlink()
    (folder / "clips").mkdir()
    same_format = [replace(row, audio=f"{folder}/clips/{row.line}.flac") for row in clips]
    for original, row in zip(clips, same_format, strict=True):
        soundfile.write(row.audio, load_audio(original.audio, RATE).clip(-1, 1), RATE)
    (folder / "clips.csv").write_text(manifest_text(same_format, folder))
    return {
        "check": [run("data", "check", each)[0] for each in (recordings, folder / "clips.csv")],
        "split": run("data", "split", recordings, f"--output_dir={folder}/data")[1],
        "swapped": swap_transcripts(folder / "data/train.csv"),
    }


def train(folder: Path, time_limit: str) -> None:
    sets = [f"--{split}_files={folder}/data" for split in ("train", "dev", "test")]
    folders = [*harness.own_folders(folder), f"--export_dir={folder}/export"]
    run("launch", "1:2:0", "--config=general", f"--time_limit={time_limit}", *sets, *folders)
    run("report", folder / "run", "--audio")


def most_doubtful(folder: Path) -> list[int]:
    ranked = json.loads(run("data", "rank", *harness.own_folders(folder), f"--rows={LISTED}", "--json")[1])
    return [row["line"] for row in ranked["rows"]]


def with_language_model(folder: Path, unit: str) -> dict[str, float]:
    """Its weights are tuned on the split's dev set, and Mboshi's own dev clips are scored."""
    own, model = harness.own_folders(folder), folder / f"{unit}.arpa"
    run("lm", "build", folder / "data/train.csv", own[0], f"--lm_unit={unit}", f"--output={model}")
    decoding = [f"--lm_binary_path={model}", f"--dev_files={folder}/data", f"--test_files={DEV}"]
    scores = json.loads(run("evaluate", *own, *decoding, "--json")[1])
    return {name: scores[name] for name in ("wer", "greedy_wer")}


def one_by_one(folder: Path) -> list[Any]:
    """The dev clips' transcriptions."""
    output = run("transcribe", f"--export_dir={folder}/export", DEV, "--json", "--word_times")[1]
    return list(map(json.loads, output.splitlines()))


def by_confidence(lines: list[Any]) -> dict[float, tuple[int, float]]:
    """For each least confidence, the number of dev clips that have it, and their CER."""
    pairs = [(row.text, line["text"]) for row, line in zip(read_manifests([DEV]), lines, strict=True)]
    confidences = [np.mean([word["confidence"] for word in line["words"]] or [0]) for line in lines]
    return {
        least: (len(kept), error_rate(kept))
        for least in (0, 0.5, 0.6, 0.7, 0.8, 0.9)
        if (kept := [pair for pair, confidence in zip(pairs, confidences, strict=True) if confidence >= least])
    }


def as_one_recording(folder: Path, apart: list[str]) -> dict[str, Any]:
    """The clips' texts are joined too, so that both rates count the same characters."""
    dev, export = read_manifests([DEV]), f"--export_dir={folder}/export"
    join(iter(dev), folder / "dev.flac", np.inf)
    run("transcribe", export, folder / "dev.flac", "--format=eaf", f"--output_dir={folder}/out")
    heard = sorted(pympi.Eaf(folder / "out/dev.eaf").get_annotation_data_for_tier("transcript"))
    said = " ".join(row.text for row in dev)
    join(iter(dev * 10), folder / "long.flac", 3 * 3600)
    command = [*harness.PROGRAM, "transcribe", export]
    return {
        "cers": [error_rate([(said, " ".join(texts))]) for texts in ([text for *_, text in heard], apart)],
        "peaks": [harness.run_with_peak([*command, folder / name])[2] / 1e6 for name in ("dev.flac", "long.flac")],
    }


def measure(time_limit: str, folder: Path) -> dict[str, Any]:
    found = prepare(folder)
    train(folder, time_limit)
    clips = one_by_one(folder)
    return {
        **found,
        "doubtful": most_doubtful(folder),
        **{unit: with_language_model(folder, unit) for unit in UNITS},
        "by confidence": by_confidence(clips),
        **as_one_recording(folder, [clip["text"] for clip in clips]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time_limit", default="20m")
    time_limit = parser.parse_args().time_limit
    found = harness.stored(time_limit, partial(measure, time_limit))
    print(found["split"])
    confident, caught = found["by confidence"], {*found["swapped"]} & {*found["doubtful"]}
    harness.print_table(
        ["", "measured"],
        [
            ("data check of the recordings, and of the clips", "{:.1f} s, {:.1f} s".format(*found["check"])),
            *(
                (f"WER with a {unit} model, and greedy", "{wer:.1%}, {greedy_wer:.1%}".format(**found[unit]))
                for unit in UNITS
            ),
            ("CER of dev as one recording, and as clips", "{:.2%}, {:.2%}".format(*found["cers"])),
            ("peak memory for that, and for 3 hours", "{:,.0f} MB, {:,.0f} MB".format(*found["peaks"])),
            (f"of {SWAPPED} swapped transcripts, in the first {LISTED}", len(caught)),
            *((f"clips of confidence {least} or more", f"{n}, CER {cer:.1%}") for least, (n, cer) in confident.items()),
        ],
    )


if __name__ == "__main__":
    main()
