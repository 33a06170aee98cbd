"""Synthesise the demo corpus with espeak-ng: `python scripts/make_demo_corpus.py`.

Each set has voices of its own, so the test measures more than memory.
"""

import csv
import io
import random
import shutil
import subprocess
from pathlib import Path

import soundfile
import soxr

FOLDER = Path(__file__).parent.parent / "ps_trainer/demo/corpus"
SAMPLE_RATE = 16000
ACCENTS = ["en-us", "en", "en-gb-x-rp"]
VOICES = {
    "train": ["m1", "m2", "m4", "m5", "m7", "f1", "f2", "f5", "klatt", "klatt3", "Andy", "Annie", "linda", "paul"],
    "dev": ["m6", "f4"],
    "test": ["m3", "f3"],
}
CLIPS = {"train": 476, "dev": 48, "test": 60}
VERBS = ["go", "turn", "look", "move", "jump"]
WAYS = ["left", "right", "up", "down", "back"]
COUNTS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "now"]


def speak(text: str, voice: str, chance: random.Random) -> bytes:
    style = ["-v", f"{chance.choice(ACCENTS)}+{voice}", "-s", str(chance.randint(150, 200))]
    command = ["espeak-ng", *style, "-p", str(chance.randint(30, 70)), "-z", "--stdout", text]
    samples, rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    # Opus: a tenth of FLAC's size, and without Vorbis's large header on every clip.
    encoded = io.BytesIO()
    samples = 0.8 * soxr.resample(samples, rate, SAMPLE_RATE)
    soundfile.write(encoded, samples, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=0.96)
    return encoded.getvalue()


def main() -> None:
    chance = random.Random(1)
    shutil.rmtree(FOLDER / "clips", ignore_errors=True)
    (FOLDER / "clips").mkdir(parents=True)
    for split, voices in VOICES.items():
        with (FOLDER / f"{split}.csv").open("w", newline="") as manifest:
            rows = csv.writer(manifest, lineterminator="\n")
            rows.writerow(["wav_filename", "wav_filesize", "transcript", "speaker"])
            for number in range(CLIPS[split]):
                text = " ".join(chance.choice(words) for words in (VERBS, WAYS, COUNTS))
                voice, name = voices[number % len(voices)], f"clips/{split}-{number:03d}.ogg"
                size = (FOLDER / name).write_bytes(speak(text, voice, chance))
                rows.writerow([name, size, text, f"synthetic-{voice.lower()}"])


if __name__ == "__main__":
    main()
