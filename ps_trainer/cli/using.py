"""`ps-trainer evaluate`, `export` and `transcribe`. Each needs only its folder."""

import json
import sys
from typing import TYPE_CHECKING

from ps_trainer.artifacts import exports
from ps_trainer.artifacts.checkpoints import Checkpoints, Choice
from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import UnusableAudio
from ps_trainer.errors import BadInput
from ps_trainer.report import console
from ps_trainer.report.results import describe_test
from ps_trainer.roles.memory import explaining_out_of_memory
from ps_trainer.storage.paths import Location
from ps_trainer.tf_setup import start_tensorflow

if TYPE_CHECKING:
    from ps_trainer.tasks.asr.saved_model import Recogniser
    from ps_trainer.tasks.base import Task


def evaluate(arguments: Arguments, options: CommandOptions) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings()
    checks.require(settings, "checkpoint_dir", "test_files")
    checks.check_files("--test_files", settings.test_files)
    checks.check_writable_folder("--cache_dir", settings.cache_dir)
    choice, task = _open_run(settings)
    console.say(f"Evaluating {choice}")
    with explaining_out_of_memory(None, settings, "test_batch_size"):
        result = task.evaluate(choice.weights, task.corpus("test"), settings.test_batch_size)
    console.write(sys.stdout, json.dumps(result.scores) if options.as_json else describe_test(*result))
    return 0


def export(arguments: Arguments, _options: CommandOptions) -> int:
    settings = arguments.settings()
    checks.require(settings, "checkpoint_dir", "export_dir")
    checks.check_writable_folder("--export_dir", settings.export_dir)
    assert settings.export_dir
    choice, task = _open_run(settings)
    exports.write_export(settings.export_dir, choice, task.save_model)
    return 0


def transcribe(arguments: Arguments, options: CommandOptions) -> int:
    """A file that cannot be read keeps its line, so that the output still lines up with the input."""
    settings = arguments.settings()
    checks.require(settings, "export_dir")
    assert settings.export_dir
    recogniser = open_recogniser(settings.export_dir)
    exit_code = 0
    for path in arguments.positional:
        line: dict[str, str | None] = {"audio": path}
        try:
            line["text"] = recogniser.transcribe_file(path)
        except UnusableAudio as problem:
            console.error(f"{problem}. Check the file.")
            line |= {"text": None, "error": str(problem)}
            exit_code = BadInput.exit_code
        console.write(sys.stdout, json.dumps(line) if options.as_json else line["text"] or "")
    return exit_code


def open_recogniser(folder: Location) -> "Recogniser":
    exports.read_description(folder)
    start_tensorflow()
    from ps_trainer.tasks.asr.saved_model import Recogniser

    with exports.on_this_disk(folder) as local:
        return Recogniser(local)


def _open_run(settings: Settings) -> tuple[Choice, "Task"]:
    assert settings.checkpoint_dir
    choice = Checkpoints(settings.checkpoint_dir).choose(settings.load_evaluate)
    start_tensorflow()
    from ps_trainer.tasks.registry import create_task

    state = choice.checkpoint.state
    return choice, create_task(settings.with_stored(state.model), state.task)
