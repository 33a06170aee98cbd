"""Training speed beside that of an earlier commit, on one core and on limited links. It needs root and iproute2."""

import argparse
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import harness
from hosts import role_commands, shaped_cluster
from turns import OUR_START_LINE, Contender, take_turns

from ps_trainer.processes import usable_cores

# The link, the epochs of which the first is not timed, and flags.
CASES = {
    "`deepspeech` on one core": (None, 3, []),
    "`conv` on one core": (None, 5, ["--model=conv", "--n_hidden=160", "--n_layers=8", "--frame_stride=2"]),
    "`local`, two workers, 100 Mbit/s": ("100mbit", 5, ["--scheme=local", "--local_steps=26"]),
    "`sync`, two workers, 1 Gbit/s": ("1gbit", 3, ["--scheme=sync"]),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commit")
commit = parser.parse_args().commit


def epoch_seconds(rate: str | None, epochs: int, flags: list[str], folder: Path) -> dict[str, list[float]]:
    harness.unpack(commit, folder)
    with ExitStack() as clusters:
        contenders = {}
        for name, checkout in (("then", folder), ("now", harness.ROOT)):
            program = harness.program_in(checkout)
            command = [*program, "train", *harness.speed_flags(folder / name, epochs), *flags]
            if rate:
                contenders[name] = Contender(role_commands(clusters.enter_context(shaped_cluster(1, 2, rate)), command))
            else:
                contenders[name] = Contender([harness.on_cores(usable_cores()[-1:], command)], turn_seconds=1)
        return take_turns(contenders, first_until=OUR_START_LINE)


rows = []
for number, (name, case) in enumerate(CASES.items()):
    seconds = harness.stored(f"{commit}-{number}", partial(epoch_seconds, *case))
    then, now = (statistics.mean(seconds[side]) for side in ("then", "now"))
    rows.append((name, f"{then:.2f}", f"{now:.2f}", f"{then / now:.2f}x"))
harness.print_table(["run", f"seconds an epoch at {commit}", "now", "speed"], rows)
