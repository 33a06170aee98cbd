"""Training speed on one core, beside Coqui STT and PyTorch. docs/benchmarks.md shows how to install the peers."""

import argparse
import statistics
from pathlib import Path

import harness
import soundfile
from harness import BATCH_SIZE, N_HIDDEN, PROGRAM, on_cores
from peer_batches import PEER_EPOCH_LINE, PEERS, peer_arguments, torch_name
from turns import Contender, take_turns

from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.manifest import read_manifests
from ps_trainer.processes import usable_cores

EPOCHS = 3  # the first is not timed: it fills caches and warms up

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--coqui-python", required=True)
parser.add_argument("--torch-python", required=True)
peers = parser.parse_args()
core = usable_cores()[-1:]
manifest = harness.corpus("an4") / "train.csv"


def ours(folder: Path) -> Contender:
    return Contender([on_cores(core, [*PROGRAM, "train", *harness.speed_flags(folder, EPOCHS)])])


def coqui(folder: Path) -> Contender:
    rows, lines = read_manifests([manifest]), ["wav_filename,wav_filesize,transcript"]
    for number, row in enumerate(rows):
        wav = folder / f"{number}.wav"
        soundfile.write(wav, *soundfile.read(row.audio, dtype="int16"))
        lines.append(f"{wav},{wav.stat().st_size},{row.text}")
    (folder / "train.csv").write_text("\n".join(lines) + "\n")
    (folder / "alphabet.txt").write_text(Alphabet.from_texts(row.text for row in rows).as_file())
    options = f"""--train_files train.csv --alphabet_config_path alphabet.txt --n_hidden {N_HIDDEN} --epochs {EPOCHS}
        --train_batch_size {BATCH_SIZE} --checkpoint_dir coqui --feature_cache features --show_progressbar false
        --skip_batch_test true"""
    command = [peers.coqui_python, "-u", "-m", "coqui_stt_training.train", *options.split()]
    return Contender([on_cores(core, command)], "Finished training epoch", turn_seconds=4, cwd=folder)


def pytorch(folder: Path) -> Contender:
    command = [peers.torch_python, PEERS / "pytorch_deepspeech.py", *peer_arguments(folder, EPOCHS)]
    return Contender([on_cores(core, command)], PEER_EPOCH_LINE)


def measure(folder: Path) -> dict[str, list[float]]:
    return take_turns(
        {"ps-trainer": ours(folder), torch_name(peers.torch_python): pytorch(folder), "Coqui STT 1.4.0": coqui(folder)}
    )


audio = harness.audio_seconds(manifest)
speeds = {name: audio / statistics.mean(seconds) for name, seconds in harness.stored("epochs", measure).items()}
harness.print_table(
    ["trainer", "audio seconds a second", "ps-trainer's speed over it"],
    [(name, f"{speed:.1f}", f"{speeds['ps-trainer'] / speed:.2f}x") for name, speed in speeds.items()],
)
