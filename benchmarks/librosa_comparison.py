"""Our mel filters and pause finding beside librosa's: time to first use, agreement, and cuts. It needs librosa."""

import itertools
import os
import resource
import sys
import tempfile

import harness
import librosa
import numpy as np

from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.segmentation import Pacing, split_at_pauses
from ps_trainer.tf_setup import start_tensorflow

RATE, CLIPS, PAUSE = 16000, 100, 9600  # the pause is in samples
FIRST_USES = {
    "librosa.filters.mel": "librosa.filters.mel(sr=16000, n_fft=512, n_mels=40)",
    "librosa.effects.split": "librosa.effects.split(numpy.ones(16000, 'f4'))",
}


def cpu_seconds(code: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    harness.run([sys.executable, "-c", f"import numpy; {code}"])
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def first_use(code: str) -> list[str]:
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        return [f"{cpu_seconds(f'import librosa; {code}') - cpu_seconds(''):.1f}" for _ in ("cold", "cached")]


def ours(samples: np.ndarray) -> list[tuple[int, int]]:
    segments = split_at_pauses([samples], RATE, Pacing(6, long_pause=0.3))
    return [(round(start * RATE), round(start * RATE) + len(part)) for start, part in segments]


def theirs(samples: np.ndarray, top_db: int) -> list[tuple[int, int]]:
    """With our shortest pause, 0.3 s, and our margins, 0.25 s."""
    spans: list[list[int]] = []
    for start, end in librosa.effects.split(samples, top_db=top_db, frame_length=160, hop_length=160):
        if spans and start - spans[-1][1] <= 0.3 * RATE:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    return [(max(0, start - RATE // 4), end + RATE // 4) for start, end in spans]


def judged(spans: list[tuple[int, int]], clean: np.ndarray, pauses: np.ndarray) -> str:
    kept = np.zeros(len(clean), bool)
    for start, end in spans:
        kept[start:end] = True
    return f"{1 - kept[pauses].mean():.0%}, {np.square(clean[~kept]).sum() / np.square(clean).sum():.2%}"


rows = [(name, *first_use(code)) for name, code in FIRST_USES.items()]
del os.environ["NUMBA_CACHE_DIR"]
harness.print_table(["CPU seconds to import and first use", "on a new machine", "with numba's cache"], rows)

rows = []
for corpus, (snr, quieter) in itertools.product(("an4", "mboshi"), [(60, 0), (30, 0), (15, 0), (60, 20)]):
    clips = [load_audio(row.audio, RATE) for row in read_manifests([harness.corpus(corpus) / "dev.csv"])[:CLIPS]]
    clean = np.concatenate([np.pad(clip, (0, PAUSE)) for clip in clips])
    gains = np.repeat(np.resize([1, 10 ** (-quieter / 20)], len(clips)), [len(clip) + PAUSE for clip in clips])
    pauses = np.cumsum([len(clip) + PAUSE for clip in clips]) - PAUSE // 2
    noisy = np.float32(gains * clean + np.random.default_rng(0).normal(0, clean.std() * 10 ** (-snr / 20), len(clean)))
    each = [ours(noisy), *(theirs(noisy, top_db) for top_db in (60, 40, 25))]
    name = f"{corpus}, SNR {snr} dB" + f", every other clip {quieter} dB quieter" * bool(quieter)
    rows.append((name, *(judged(spans, clean, pauses) for spans in each)))
print()
harness.print_table(["pauses found, speech energy lost", "ours", "top_db 60 (default)", "top_db 40", "top_db 25"], rows)

start_tensorflow(gpus=False)
from ps_trainer.tasks.features import LOG_MEL, power_spectrogram  # noqa: E402

framing, differences = Framing(RATE, 512, 320), []
filters = librosa.filters.mel(sr=RATE, n_fft=512, n_mels=LOG_MEL.width, fmin=20, htk=True, norm=None)
for clip in clips:
    energies = power_spectrogram(clip, framing)[0].numpy() @ filters.T
    bands = np.log(energies + 1e-6 * energies.mean() + 1e-12)
    differences.append(np.abs(bands - LOG_MEL.compute(clip, framing).numpy()).ravel())
difference = np.concatenate(differences)
print(f"\nWith librosa's filters, log-mel bands differ by {difference.mean():.2g}, and at most {difference.max():.2g}")
