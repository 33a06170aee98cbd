"""What the benchmarks share: the corpora, running ps-trainer, stored runs, and tables."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "benchmarks/runs"
PROGRAM = [sys.executable, "-m", "ps_trainer"]
RECIPES = ROOT / "cluster_configs/recipes"
DIGITS_RECIPE = RECIPES / "digits.yaml"
# The model and batch size at which speeds are compared.
N_HIDDEN, BATCH_SIZE = 375, 16
# A process of its own, whose only child is the command.
_WITH_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def corpus(name: str) -> Path:
    if not os.environ.get("PS_TRAINER_CORPORA"):
        sys.exit("Set PS_TRAINER_CORPORA to the folder that holds fsdd/, an4/ and mboshi/. See docs/benchmarks.md.")
    return Path(os.environ["PS_TRAINER_CORPORA"], name).resolve()


def speed_flags(folder: Path, epochs: int) -> list[str]:
    return [
        f"--train_files={corpus('an4')}/train.csv",
        *(f"--n_hidden={N_HIDDEN}", f"--train_batch_size={BATCH_SIZE}", "--precision=float32", f"--epochs={epochs}"),
        *own_folders(folder),
    ]


def own_folders(folder: Path) -> list[str]:
    """A new run with an empty cache."""
    return [f"--checkpoint_dir={folder}/run", f"--cache_dir={folder}/cache"]


def stored(name: str, measure: Callable[[Path], Any]) -> Any:
    """Measure in a scratch folder, unless this code has been measured before. Delete benchmarks/runs to repeat."""
    script = Path(sys.argv[0]).resolve()
    sources = sorted(
        [*ROOT.glob("ps_trainer/**/*.py"), *ROOT.glob("ps_trainer/demo/*.yaml"), *RECIPES.glob("*"), script]
    )
    version = hashlib.blake2b(b"".join(path.read_bytes() for path in sources), digest_size=4).hexdigest()
    path = RUNS / f"{script.stem}-{version}" / f"{name}.json"
    if not path.exists():
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            result = measure(Path(folder))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def unpack(commit: str, folder: Path) -> None:
    source = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=source, check=True)


def program_in(checkout: Path) -> list[str]:
    return ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "ps_trainer"]


def on_cores(cores: Sequence[int], command: Sequence[object]) -> list[object]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def run(command: Sequence[object], exit_code: int = 0) -> tuple[float, str]:
    """Its wall time and standard output."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != exit_code:
        sys.exit(f"{command} ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    return time.perf_counter() - start, result.stdout


def run_with_peak(command: Sequence[object]) -> tuple[float, str, int]:
    """As `run`, and the peak resident bytes of its largest process. Linux only."""
    seconds, output = run([sys.executable, "-c", _WITH_PEAK, *command])
    *lines, peak = output.splitlines(keepends=True)
    return seconds, "".join(lines), 1024 * int(peak)


def summary(folder: Path) -> Any:
    return json.loads((folder / "run/summary.json").read_text())


def events(folder: Path, kind: str) -> list[Any]:
    whole_lines = (folder / "run/events.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, whole_lines) if event["event"] == kind]


def audio_seconds(manifest: Path) -> float:
    return json.loads(run([*PROGRAM, "data", "check", manifest, "--json"])[1])["seconds"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
