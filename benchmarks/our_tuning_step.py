"""Our side of fine_tuning_step.py: the product's step, without a run around it. FOLDER SETTINGS_AS_JSON."""

import json
import resource
import sys
from pathlib import Path

import harness
import numpy as np

from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.tf_setup import start_tensorflow

BATCHES, BATCH_SIZE, EPOCHS = 2, 4, 3


def main(folder: Path, values: dict[str, object]) -> None:
    start_tensorflow(fine_tunes=True)
    from ps_trainer.cluster.hardware import Hardware
    from ps_trainer.engine.backend import SingleProcessBackend
    from ps_trainer.engine.feed import start_feeding
    from ps_trainer.engine.step import Stepper
    from ps_trainer.schemes.registry import SCHEMES
    from ps_trainer.training.warm_start import resolve_warm_start

    files = {"train_files": [harness.corpus("an4") / "train.csv"], "cache_dir": folder}
    usual = {"train_batch_size": BATCH_SIZE, "clip_norm": 1, "dropout_rate": 0, "learning_rate": 1e-5, "language": "en"}
    warm_start = resolve_warm_start(Settings(**files, **usual, **values, scheme="async"), is_chief=True)
    settings, task, _ = warm_start
    corpus, hardware = task.corpus("train", quiet=True), Hardware(kind="CPU", devices=1, precision=settings.precision)
    plan, arrays = task.plan(corpus, 0)[:BATCHES], {}
    for number, indices in enumerate(plan):
        clips = [load_audio(corpus.rows[index].audio, 16000) for index in indices]
        arrays |= {f"{number}/audio": np.concatenate(clips), f"{number}/ends": np.cumsum(list(map(len, clips)))}
        arrays[f"{number}/texts"] = np.array([corpus.rows[index].text for index in indices])
    np.savez(folder / "batches.npz", **arrays)
    print("Wrote the batches", flush=True)

    task.plan = lambda *_: plan
    start_feeding(settings, task, corpus, 0, hardware)
    start = warm_start.first_snapshot()
    stepper = Stepper(settings, task, SingleProcessBackend(hardware), len(plan), {}, weights=start.weights)
    scheme = SCHEMES["async"](stepper, start)
    del start
    for epoch in range(EPOCHS):
        scheme.train(epoch, range(len(plan)), lambda: False, lambda _: None)
        print("Finished an epoch", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    audio = sum(float(corpus.seconds[indices].sum()) for indices in plan)
    (folder / "ours.json").write_text(json.dumps({"peak": peak, "audio": audio}))


main(Path(sys.argv[1]), json.loads(sys.argv[2]))
