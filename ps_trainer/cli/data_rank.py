"""`ps-trainer data rank`: the training rows that a run's model believes least, which often have wrong transcripts."""

import json
import math
from contextlib import closing
from typing import Any

from ps_trainer.analysis.differences import marked
from ps_trainer.analysis.errors import Scored
from ps_trainer.artifacts.history import settings_last_trained_with
from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import RankOptions
from ps_trainer.cli.evaluate_export import check_for_weights
from ps_trainer.config import checks
from ps_trainer.data.cached_sets import CachedSets
from ps_trainer.data.rows import place_of
from ps_trainer.errors import BadInput
from ps_trainer.telemetry.scores import clip_name
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow
from ps_trainer.training.out_of_memory import explaining_out_of_memory


def rank(arguments: Arguments) -> None:
    console.reserve_output_for_data()
    options, settings = arguments.options_as(RankOptions), arguments.settings()
    check_for_weights(settings)
    recorded = settings_last_trained_with(settings.checkpoint_dir) if settings.checkpoint_dir else {}
    own = {name: recorded[name] for name in ("train_files", "tier", "max_duration") if name in recorded}
    named = {"train_files": arguments.paths()} if arguments.positional else {}
    unwanted: dict[str, object] = {"export_dir": None, "lm_binary_path": None, "dev_files": [], "augment": []}
    settings = settings.with_stored(own | settings.given() | named | unwanted)
    if not settings.train_files:
        raise BadInput("Name the files whose rows to rank. See `ps-trainer data rank --help`.")
    checks.check_files("data rank", settings.train_files)
    checks.check_writable_folder("--cache_dir", settings.cache_dir)
    start_tensorflow()
    from ps_trainer.training.stored_run import open_run

    settings, task, choice, _ = open_run(settings)
    with closing(task), explaining_out_of_memory(None, settings, "test_batch_size"):
        if settings.task != "asr":
            raise BadInput(f"`data rank` judges transcripts, and this run is of --task {settings.task}.")
        console.say(f"Using {choice}")
        assert isinstance(task, CachedSets)
        task.examines_all = True
        clips = task.evaluate(choice.weights, task.corpus("train"), settings.test_batch_size).clips
    rows = list(map(_described, sorted(clips, key=_doubt, reverse=True)[: options.rows or None]))
    console.output(
        json.dumps({"rows": rows}) if options.as_json else console.lines(each for row in rows for each in _lines(row))
    )


def _doubt(clip: Scored) -> float:
    return math.inf if clip.loss is None else clip.loss / len(clip.row.text)


def _described(clip: Scored) -> dict[str, Any]:
    row, loss = clip.row, None if clip.loss is None else _doubt(clip)
    texts = {"reference": row.text, "hypothesis": clip.hypothesis, "differences": marked(row.text, clip.hypothesis)}
    return {"file": str(row.manifest), "line": row.line, **place_of(row.audio, row.part), "loss": loss, **texts}


def _lines(row: dict[str, Any]) -> list[str]:
    loss = "no finite loss" if row["loss"] is None else f"loss {row['loss']:.2f} a character"
    heading = f"{row['file']}, line {row['line']}: {loss}, {clip_name(row)}"
    return [heading, f"  written: {row['reference']}", f"  heard:   {row['hypothesis']}"]
