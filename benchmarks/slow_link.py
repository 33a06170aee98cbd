"""Bytes and speed of the schemes on two workers at 100 Mbit/s. It needs root and iproute2.

The ps has a host of its own, and worker 0 runs the chief, so the chief's snapshots cross the network too.
"""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import harness
from hosts import shaped_hosts

from ps_trainer.processes import usable_cores

RATE = "100mbit"
# The epochs that count: rounds have grown to their length by the ninth, and async is the same in every epoch.
EPOCHS = {"local": range(9, 15), "async": range(2, 3)}


def train(scheme: str, folder: Path) -> dict[str, float]:
    epochs, cores = EPOCHS[scheme], usable_cores()[:2]
    with shaped_hosts(3, RATE) as (ps, *workers):
        hosts = [f"--ps_hosts={ps.address}:2222", f"--worker_hosts={','.join(f'{w.address}:2222' for w in workers)}"]
        # One epoch more, so that the last one that counts ends as the others do, with the next under way.
        train = [*harness.PROGRAM, "train", *hosts, *harness.speed_flags(folder, epochs.stop), f"--scheme={scheme}"]
        commands = [ps.command([*train, "--job_name=ps"])] + [
            host.command(harness.on_cores([cores[index]], [*train, "--job_name=worker", f"--task_index={index}"]))
            for index, host in enumerate(workers)
        ]
        roles = [subprocess.Popen(command, stdout=sys.stderr) for command in commands]
        try:
            first, last = (
                (wait_for(epoch, folder, roles), ps.bytes_on_the_wire()) for epoch in (epochs[0] - 1, epochs[-1])
            )
        finally:
            for role in roles:
                role.terminate()
            for role in roles:
                role.wait()
    gained = {name: last[0][name] - first[0][name] for name in ("time", "steps", "audio_seconds")}
    return {"bytes": (last[1] - first[1]) / gained["steps"], "speed": gained["audio_seconds"] / gained["time"]}


def wait_for(epoch: int, folder: Path, roles: list[subprocess.Popen[bytes]]) -> dict[str, float]:
    path = folder / "run/events.jsonl"
    while all(role.poll() is None for role in roles):
        for event in map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else []):
            if event["event"] == "epoch_end" and event["epoch"] == epoch:
                return event
        time.sleep(0.2)
    sys.exit(f"A role ended before epoch {epoch}.")


results = {scheme: harness.stored(scheme, partial(train, scheme)) for scheme in EPOCHS}
base = results["async"]
harness.print_table(
    ["scheme", "kB a step at the ps", "times fewer than async", "audio seconds a second", "over async"],
    [
        (
            scheme,
            f"{each['bytes'] / 1000:,.0f}",
            f"{base['bytes'] / each['bytes']:.0f}x",
            f"{each['speed']:.1f}",
            f"{each['speed'] / base['speed']:.1f}x",
        )
        for scheme, each in results.items()
    ],
)
