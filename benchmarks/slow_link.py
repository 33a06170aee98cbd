"""Two workers at 100 Mbit/s with default settings, beside the ideal, PyTorch's DDP and the stock strategy.

It needs root and iproute2. Ours and the ideal take turns. The peers wait on the network, so each runs in one go.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import harness
from hosts import role_commands, shaped_cluster
from peer_batches import PEER_EPOCH_LINE, PEERS, ddp_epoch_seconds, peer_arguments, torch_name
from turns import OUR_START_LINE, Contender, take_turns

from ps_trainer.cluster.spec import Role
from ps_trainer.data.manifest import read_manifests
from ps_trainer.processes import usable_cores

RATE, CORES = "100mbit", usable_cores()[:2]
# From the end of one epoch to the end of another. Epoch 0 ends when training starts.
SPANS = {"epochs 9 to 14": (8, 14), "epochs 1 to 14": (0, 14)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch-python", required=True)
torch_python = parser.parse_args().torch_python
manifest = harness.corpus("an4") / "train.csv"


def ours_and_ideal(folder: Path) -> dict[str, Any]:
    """Each trains one epoch more than counts, so that the last one that counts ends with the next under way."""
    alone = [[*harness.PROGRAM, "train", *harness.speed_flags(folder / str(core), 8)] for core in CORES]
    ideal = Contender(
        [harness.on_cores([core], words) for core, words in zip(CORES, alone, strict=True)], turn_seconds=4
    )
    with shaped_cluster(1, 2, RATE) as hosts:
        counts = [0]
        ours = Contender(
            role_commands(hosts, [*harness.PROGRAM, "train", *harness.speed_flags(folder, 15)]),
            turn_seconds=4,
            on_epoch=lambda: counts.append(hosts[Role("ps")].bytes_on_the_wire()),
        )
        take_turns({"ideal": ideal, "ours": ours}, first_until=OUR_START_LINE)
    return {
        "choice": harness.summary(folder)["choice"],
        "ends": ours.times(OUR_START_LINE) + ours.times(),
        "bytes": counts,
        "ideal ends": [ideal.times(OUR_START_LINE, index) + ideal.times(command=index) for index in range(len(CORES))],
    }


def ddp(folder: Path) -> dict[str, Any]:
    command = [torch_python, PEERS / "pytorch_deepspeech.py", *peer_arguments(folder, epochs=2)]
    return {"seconds": ddp_epoch_seconds(command, RATE, epochs=2)[0]}


def stock(folder: Path) -> dict[str, Any]:
    command = [sys.executable, PEERS / "stock_strategy.py", *peer_arguments(folder, epochs=1)]
    with shaped_cluster(1, 2, RATE) as hosts:
        counts = []
        with Contender(
            role_commands(hosts, command),
            PEER_EPOCH_LINE,
            on_epoch=lambda: counts.append(hosts[Role("ps")].bytes_on_the_wire()),
        ) as peer:
            peer.run_until(lines=2)
    return {"seconds": peer.epoch_seconds[0], "bytes": counts[1] - counts[0]}


ours, ddp_epoch, stock_epoch = (harness.stored(each.__name__, each) for each in (ours_and_ideal, ddp, stock))
audio, batches = harness.audio_seconds(manifest), math.ceil(len(read_manifests([manifest])) / harness.BATCH_SIZE)
print(ours["choice"]["why"])
columns = {}
for name, (first, last) in SPANS.items():
    speed = audio * (last - first) / (ours["ends"][last] - ours["ends"][first])
    # In the same minutes, each of the ideal's two processes trains half as many epochs.
    ideal = sum(audio * (last - first) / 2 / (ends[last // 2] - ends[first // 2]) for ends in ours["ideal ends"])
    epoch_bytes = (ours["bytes"][last] - ours["bytes"][first]) / (last - first)
    ddp_speed, stock_speed = audio / ddp_epoch["seconds"], audio / stock_epoch["seconds"]
    columns[name] = {
        "ps-trainer, audio seconds a second": f"{speed:.1f}",
        "share of ideal": f"{speed / ideal:.1%} of {ideal:.1f}",
        f"over {torch_name(torch_python)} DDP": f"{speed / ddp_speed:.2f}x {ddp_speed:.1f}",
        "over the stock strategy": f"{speed / stock_speed:.2f}x {stock_speed:.1f}",
        "kB a step at the ps": f"{epoch_bytes / batches / 1000:,.0f}",
        "times fewer than the stock strategy's": (
            f"{stock_epoch['bytes'] / epoch_bytes:.0f}x fewer than {stock_epoch['bytes'] / batches / 1000:,.0f}"
        ),
    }
harness.print_table(["", *columns], [(row, *(column[row] for column in columns.values())) for row in columns[name]])
