"""Training steps on the simulated GPU, and what one of them copies between host and device.

python -m tests.placement.steps process|cluster SETTINGS...

Each SETTINGS is a JSON object, and gets a line of JSON in answer.
"""

import json
import os
import re
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ps_trainer import demo
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.terminal import console
from tests.placement.simulated_gpu import SimulatedGpu

# Two calls differ by whole steps alone, whatever it takes to begin and end a call or a `local` round.
SHORT, LONG = 2, 6
LATE_EPOCH = 50  # by which rounds have their full length
_NOISE_IN_A_NAME = re.compile(r"^.*?edge_\d+_|;.*|\b(while|body|_\d+)/")


def start_cluster(scheme, hardware):
    """A worker with the GPU and a ps without, each behind a server of its own. This process is their chief."""
    import tensorflow as tf

    from ps_trainer.engine.backend import connect

    tf.config.set_visible_devices([], "GPU")
    addresses, servers = {}, []
    for role in (Role("ps"), Role("worker"), CHIEF):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            addresses[role] = Address(*probe.getsockname())
        if role != CHIEF:
            config = tf.compat.v1.ConfigProto(device_count={"GPU": int(role.job == "worker")})
            servers.append(tf.distribute.Server({role.job: [str(addresses[role])]}, config=config))
    return connect(Cluster(addresses), scheme, hardware, lambda: 1), servers


def measure(gpu, backend, settings):
    from ps_trainer.artifacts.state import Progress, Snapshot
    from ps_trainer.engine.feed import Feed
    from ps_trainer.engine.step import Stepper
    from ps_trainer.schemes.registry import SCHEMES
    from ps_trainer.tasks.base import initial_weights
    from ps_trainer.training.warm_start import resolve_warm_start

    settings, task, _ = resolve_warm_start(settings, is_chief=True)
    corpus = task.corpus("train", quiet=True)
    clips = task.plan(corpus, 0)[0]  # the longest
    batch = task.collate(corpus, clips, 0)
    task.plan, task.collate = lambda *_: [clips] * LONG, lambda *_: batch
    Feed(task, corpus, worker=0, ahead=2)
    weights = initial_weights(task.weight_specs, settings.random_seed)
    scheme = SCHEMES[settings.scheme](
        Stepper(settings, task, backend, LONG, {}, None, weights), Snapshot(weights, {}, Progress())
    )

    calls, reports = [], []
    for epoch, steps in enumerate([SHORT, SHORT, SHORT, LONG], LATE_EPOCH):  # two calls set everything up
        gpu.take_copies()
        scheme.train(epoch, range(LONG - steps, LONG), lambda: False, reports.append)
        calls.append(Counter(copy._replace(name=_NOISE_IN_A_NAME.sub("", copy.name)) for copy in gpu.take_copies()))
    calls[-1].subtract(calls[-2])
    counts = {copy: count / (LONG - SHORT) for copy, count in calls[-1].items() if count}
    return {
        "copies": sum(counts.values()),
        "bytes": sum(copy.size * count for copy, count in counts.items()),
        "what": [
            f"{counts[copy]:g} x {copy.kind} {copy.direction}: {copy.name}"
            for copy in sorted(counts, key=lambda copy: copy.size * counts[copy], reverse=True)
        ],
        "weights": sum(array.size for array in weights.values()),
        "batch_bytes": sum(array.nbytes for array in batch),
        "frames": len(batch[0]),
        "losses": [report.loss for report in reports],
    }


def main(place, *cases):
    console.reserve_output_for_data()
    gpu, backend = SimulatedGpu(), None
    from ps_trainer.engine.backend import SingleProcessBackend

    with tempfile.TemporaryDirectory() as cache:
        usual = {"train_files": [demo.CORPUS / "train.csv"], "cache_dir": Path(cache), "epochs": 2 * LATE_EPOCH}
        for case in cases:
            settings = Settings(**{**usual, "precision": "float16", **json.loads(case)})
            hardware = Hardware(kind="GPU", devices=1, precision=settings.precision)
            if place == "process":
                backend = SingleProcessBackend(hardware)
            elif not backend:
                backend, _servers = start_cluster(settings.scheme, hardware)
            backend.hardware = hardware
            with backend.on_chief():
                print(json.dumps(measure(gpu, backend, settings)), flush=True)
    os._exit(0)  # TensorFlow's servers cannot be stopped


if __name__ == "__main__":
    main(*sys.argv[1:])
