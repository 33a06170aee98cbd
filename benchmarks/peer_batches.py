"""Our features and batches in a file, so that a peer trains on exactly the same."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import harness
import numpy as np
from hosts import PORT, shaped_hosts
from turns import Contender

from ps_trainer.config.settings import Settings
from ps_trainer.processes import usable_cores
from ps_trainer.tf_setup import start_tensorflow

PEERS = Path(__file__).parent / "peers"
PEER_EPOCH_LINE = "Finished an epoch"


def peer_arguments(folder: Path, epochs: int, corpus: str = "an4", **model: Any) -> list[object]:
    """The file, the model's width, and its number of classes."""
    # In another process, because TensorFlow sets variables that the peers must not inherit.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as elsewhere:
        classes = elsewhere.submit(_write, folder, epochs, corpus, model).result()
    return [folder / "batches.npz", model.get("n_hidden", harness.N_HIDDEN), classes]


def ddp_epoch_seconds(command: Sequence[object], rate: str, epochs: int) -> list[float]:
    """Of a PyTorch peer on two hosts with a core each. The first epoch is not timed."""
    with shaped_hosts(2, rate) as hosts:
        group = ["WORLD_SIZE=2", f"MASTER_ADDR={hosts[0].address}", f"MASTER_PORT={PORT}", "GLOO_SOCKET_IFNAME=eth0"]
        commands = [
            host.command(harness.on_cores([usable_cores()[rank]], ["env", *group, f"RANK={rank}", *command]))
            for rank, host in enumerate(hosts)
        ]
        with Contender(commands, PEER_EPOCH_LINE) as peer:
            peer.run_until(lines=epochs)
    return peer.epoch_seconds


def torch_name(python: str) -> str:
    version = harness.run([python, "-c", "import torch; print(torch.__version__.split('+')[0])"])[1]
    return f"PyTorch {version.strip()}"


def _write(folder: Path, epochs: int, corpus: str, model: dict[str, Any]) -> int:
    start_tensorflow()
    from ps_trainer.tasks.registry import create_task

    manifest = harness.corpus(corpus) / "train.csv"
    task = create_task(Settings(train_files=[manifest], train_batch_size=harness.BATCH_SIZE, cache_dir=folder, **model))
    clips = task.corpus("train", quiet=True)
    arrays = {
        f"{epoch}/{number}/{part}": array
        for epoch in range(epochs)
        for number, indices in enumerate(task.plan(clips, epoch))
        for part, array in enumerate(task.collate(clips, indices))
    }
    np.savez(folder / "batches.npz", **arrays)
    return len(task.alphabet) + 1
