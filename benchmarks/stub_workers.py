"""The chief's and the ps's cost with many workers under local. A stub worker has a tiny model, and its step sleeps."""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import harness
import paced
import psutil

from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.tf_setup import start_tensorflow

STEP_SECONDS, ROUND_STEPS, ROUNDS, HANG_SECONDS = 0.5, 50, 3, 240


def fork(role: Role, cluster: Cluster, flags: list[str], folder: Path) -> psutil.Process:
    """From a process that has loaded TensorFlow, so that the tasks share that memory."""
    if pid := os.fork():
        return psutil.Process(pid)
    os.setpgrp()
    os.nice(19 * (role.job == "worker"))  # or their start would starve the chief and the ps, which have no such sharers
    os.environ["TF_CONFIG"] = cluster.tf_config(role)
    log = os.open(folder / f"{role}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    from ps_trainer.cli.main import main
    from ps_trainer.schemes.local import rounds

    # Rounds have their full length, as they do later in a run.
    rounds.round_batches = lambda left, abreast, _: min(left, abreast * ROUND_STEPS)
    paced.pace(STEP_SECONDS, folder)
    os._exit(main(["train", *flags]))


def cpu_seconds(command: psutil.Process) -> float:
    """With its gateway's."""
    return sum(sum(each.cpu_times()[:2]) for each in (command, *command.children(recursive=True)))


def measure(workers: int, folder: Path) -> dict[str, Any]:
    def has_failed() -> bool:
        return commands[0].status() == psutil.STATUS_ZOMBIE or "Lost " in (folder / "chief.log").read_text()

    def await_round(number: int) -> list[float]:
        """Returns the time at which it began, and the CPU time so far."""
        deadline, first = time.monotonic() + HANG_SECONDS, number * ROUND_STEPS * workers
        while len(times := sorted(at for each in paced.step_times(folder).values() for at in each)) <= first:
            if time.monotonic() > deadline or has_failed():
                sys.exit((folder / "chief.log").read_text())
            time.sleep(0.5)
        return [times[first], time.time(), *map(cpu_seconds, commands[:2]), sum(map(cpu_seconds, commands[2:]))]

    roles = [CHIEF, Role("ps"), *(Role("worker", index) for index in range(workers))]
    cluster = Cluster(
        {role: Address("127.0.0.1", port) for role, port in zip(roles, free_ports(len(roles)), strict=True)}
    )
    flags = [
        "--task=stub_task:Stub",
        "--audio_sample_rate=8000",
        f"--train_files={harness.corpus('fsdd')}/train.csv",
        "--train_batch_size=1",
        "--epochs=10000",
    ]
    flags += ["--scheme=local", f"--local_steps={ROUND_STEPS}", "--validation_step=0", "--startup_timeout=900"]
    flags += [f"--checkpoint_dir={folder}/run", f"--cache_dir={harness.RUNS}/cache"]
    available, commands = psutil.virtual_memory().available, [fork(role, cluster, flags, folder) for role in roles]
    try:
        first, last = await_round(1), await_round(1 + ROUNDS)
        seconds, watched, *cpu = (after - before for before, after in zip(first, last, strict=True))
        return {
            "share": ROUNDS * ROUND_STEPS * STEP_SECONDS / seconds,
            "cores": [each / watched for each in cpu],
            "threads": commands[0].children()[0].num_threads(),
            "gigabytes": (available - psutil.virtual_memory().available) / 1e9,
        }
    finally:
        for command in commands:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
        psutil.wait_procs(commands)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, nargs="+", default=[16, 64, 96])
counts = parser.parse_args().workers
start_tensorflow(gpus=False, keepalive=False)
import ps_trainer.roles.chief  # noqa: E402, F401

runs = {count: harness.stored(f"{count}-workers", partial(measure, count)) for count in counts}
harness.print_table(
    ["workers", "share of ideal", "cores: chief", "ps", "all workers", "chief's threads", "GB in all"],
    [
        (
            count,
            f"{run['share']:.1%}",
            *(f"{each:.2f}" for each in run["cores"]),
            run["threads"],
            f"{run['gigabytes']:.1f}",
        )
        for count, run in runs.items()
    ],
)
