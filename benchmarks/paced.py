"""ps-trainer with steps that also sleep, as they would while they waited for a GPU: SECONDS FOLDER WORDS...

Each worker writes the time of each step into FOLDER, as a line of its own file.
"""

import sys
import time
from pathlib import Path
from typing import Any

from ps_trainer.roles import supervisor

TINY = ["--model=conv", "--n_hidden=8", "--n_layers=1", "--audio_sample_rate=8000", "--precision=float32"]


def program(seconds: float, folder: Path) -> list[str]:
    return [sys.executable, __file__, str(seconds), str(folder)]


def step_times(folder: Path) -> dict[int, list[float]]:
    """By worker."""
    return {int(path.stem): list(map(float, path.read_text().split("\n")[:-1])) for path in folder.glob("*.steps")}


def pace(seconds: float, folder: Path) -> None:
    start_tensorflow = supervisor.start_tensorflow

    def start_and_pace(**options: Any) -> None:
        start_tensorflow(**options)
        from ps_trainer.engine.feed import Feed

        def paced(feed: Feed, *request: Any) -> Any:
            batch = fetch(feed, *request)
            with (folder / f"{feed.worker}.steps").open("a") as log:
                print(time.time(), file=log)
            time.sleep(seconds)
            return batch

        fetch, Feed.fetch = Feed.fetch, paced

    supervisor.start_tensorflow = start_and_pace


if __name__ == "__main__":
    from ps_trainer.cli.main import main

    pace(float(sys.argv[1]), Path(sys.argv[2]))
    sys.exit(main(sys.argv[3:]))
