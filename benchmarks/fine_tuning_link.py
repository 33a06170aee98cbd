"""Fine-tuning wav2vec2-base on two workers at 100 Mbit/s, in turns with the ideal: two processes with no cluster.

It needs root and iproute2.
"""

import argparse
import itertools
import statistics
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import harness
from hosts import role_commands, shaped_cluster
from turns import OUR_START_LINE, Contender

from ps_trainer.artifacts.record import STATUS
from ps_trainer.processes import usable_cores
from ps_trainer.telemetry.status import Status

RATE, CORES = "100mbit", usable_cores()[:2]
SECONDS = {"lora": 110, "all": 360}  # of training, after the first round. The rounds have their length by then
IDEAL_SECONDS, LAST_SECONDS = 120, 100
TURN_SECONDS = 8
Mark = tuple[float, float]  # a contender's own clock, and the audio that it had trained on by then


class Watched(Contender):
    """Notes when the audio in each run's status grows. Under `local`, that is at the end of a round."""

    def __init__(self, commands: list[list[Any]], folders: list[Path]) -> None:
        super().__init__(commands)
        self.marks: dict[Path, list[Mark]] = {folder: [] for folder in folders}

    def look(self) -> None:
        for folder, marks in self.marks.items():
            with suppress(FileNotFoundError):
                status = Status.model_validate_json((folder / "run" / STATUS).read_text())
                audio = status.time_split.of_all_workers.audio_seconds
                if audio > (marks[-1][1] if marks else 0):
                    marks.append((self.clock(), audio))


def command(tune: str, folder: Path) -> list[str]:
    model = ["--config=finetune", "--pretrained=facebook/wav2vec2-base-960h", f"--tune={tune}"]
    # The recipe's batch for half an hour, on both sides.
    batch = ["--train_batch_size=7", "--batch_frames=480"]
    files = [f"--train_files={harness.corpus('an4')}/train.csv", *harness.own_folders(folder)]
    return [*harness.PROGRAM, "train", *model, *batch, *files]


def measure(tune: str, folder: Path) -> dict[str, Any]:
    apart = [folder / str(core) for core in CORES]
    alone = [harness.on_cores([core], command(tune, each)) for core, each in zip(CORES, apart, strict=True)]
    with (
        shaped_cluster(1, 2, RATE) as hosts,
        Watched(role_commands(hosts, command(tune, folder)), [folder]) as ours,
        Watched(alone, apart) as ideal,
    ):
        ideal.run_until(OUR_START_LINE, lines=len(CORES))
        marks = ours.marks[folder]
        while not marks or marks[-1][0] - marks[0][0] < SECONDS[tune]:
            ours.take_turn(TURN_SECONDS)
            if marks:
                ideal.take_turn(TURN_SECONDS * IDEAL_SECONDS / SECONDS[tune])
        return {"ours": marks, "ideal": list(ideal.marks.values()), "choice": ours.lines("Chose ")}


def speed(marks: list[Mark]) -> float:
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def speed_without_stalls(marks: list[Mark]) -> float:
    """A shared machine can stand still for seconds, which must not count against the ideal."""
    spans = [(end[0] - start[0], end[1] - start[1]) for start, end in itertools.pairwise(marks)]
    usual = statistics.median(audio / seconds for seconds, audio in spans)
    seconds, audio = map(sum, zip(*(span for span in spans if span[1] / span[0] > 0.6 * usual), strict=True))
    return audio / seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tune", nargs="+", choices=SECONDS, default=list(SECONDS))
rows = []
for tune in parser.parse_args().tune:
    run = harness.stored(tune, partial(measure, tune))
    marks, ideal = run["ours"], sum(map(speed_without_stalls, run["ideal"]))
    last = marks[max(place for place, mark in enumerate(marks) if marks[-1][0] - mark[0] >= LAST_SECONDS) :]
    print(*run["choice"])
    shares = [f"{speed(span) / ideal:.1%} over {span[-1][0] - span[0][0]:.0f} s" for span in (marks, last)]
    rows.append((tune, f"{marks[0][0]:.0f}", f"{ideal:.2f}", *shares))
harness.print_table(["--tune", "seconds to start", "ideal", "share of it from then on", "in the last rounds"], rows)
