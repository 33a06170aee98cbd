"""A batch script for SLURM, in which `srun` starts the same `train` command for every worker."""

import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from ps_trainer.errors import BadInput, Failure
from ps_trainer.launch.command import path_for_a_shell
from ps_trainer.launch.schemas import Slurm
from ps_trainer.launch.tools import GENERATED, run_tool, write_generated
from ps_trainer.report import console

_SBATCH_SECONDS = 120
_WARNING_MAY_COME_EARLY_SECONDS = 60


def batch_script(cluster: Slurm, options: Sequence[str]) -> str:
    workers = cluster.nodes * cluster.workers_per_node
    if cluster.ps > workers:
        raise BadInput(f"Each ps runs beside a worker, and there are {cluster.ps} for {workers}. Lower ps.")
    if cluster.time and 0 < seconds_of(cluster.time) <= cluster.warn_seconds + _WARNING_MAY_COME_EARLY_SECONDS:
        raise BadInput(
            f"With time: {cluster.time}, the warning {cluster.warn_seconds} s before the limit could come as the job "
            "starts. Raise time, or lower warn_seconds."
        )
    gpus = cluster.gpus_per_worker * cluster.workers_per_node
    values = {
        "job-name": cluster.name,
        "nodes": cluster.nodes,
        "ntasks-per-node": cluster.workers_per_node,
        "cpus-per-task": cluster.cpus_per_worker,
        "gres": gpus and f"gpu:{gpus}",
        "partition": cluster.partition,
        "account": cluster.account,
        "time": cluster.time,
        "signal": f"USR1@{cluster.warn_seconds}",
        "output": "%x-%j.log",
        "open-mode": "append",
    }
    directives = [*(f"--{name}={value}" for name, value in values.items() if value), "--requeue", *cluster.directives]
    ours = shlex.join([sys.executable, "-P", "-m", "ps_trainer"])
    program = path_for_a_shell(cluster.program) if cluster.program else ours
    # Some versions of srun do not inherit --cpus-per-task.
    srun = ["srun", "--kill-on-bad-exit=0", "--wait=0", "--unbuffered"]
    srun += [f"--cpus-per-task={cluster.cpus_per_worker}"] if cluster.cpus_per_worker else []
    may_requeue = f'[ "${{SLURM_RESTART_COUNT:-0}}" -lt {cluster.most_requeues} ]'
    return "\n".join(
        [
            "#!/bin/bash",
            GENERATED,
            *(f"#SBATCH {directive}" for directive in directives),
            *cluster.setup,
            "code=0",
            f"{shlex.join(srun)} {program} {shlex.join(['train', f'--num_ps={cluster.ps or 1}', *options])} || code=$?",
            "# The time limit is near, and the chief has saved a checkpoint.",
            f"if [ $code = {128 + signal.SIGUSR1} ] && {may_requeue}; then",
            '  scontrol requeue "$SLURM_JOB_ID"',
            "fi",
            "exit $code",
        ]
    )


def seconds_of(time: str) -> int:
    """SLURM reads M, M:S and H:M:S, but after days, H, H:M and H:M:S."""
    days, _, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def submit(cluster: Slurm, script: str) -> int:
    write_generated(path := Path(f"{cluster.name}.sbatch"), script)
    answer = run_tool(["sbatch", "--parsable", str(path)], _SBATCH_SECONDS)
    if answer.returncode:
        raise Failure(f"SLURM refused {path}. Correct the cluster file.\n{answer.stderr.strip()}")
    job = answer.stdout.split()[-1].partition(";")[0]
    console.say(f"Submitted {path} as job {job}. Its log is {cluster.name}-{job}.log, and `scancel {job}` stops it.")
    return 0
