"""`ps-trainer evaluate` and `export`: the end of a run, without its training. Neither writes in the run's folder."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import EvaluateOptions, ExportOptions
from ps_trainer.config import checks
from ps_trainer.config.settings import ExportFormat, ModelSettings, Settings
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.telemetry.errors import describe_analysis
from ps_trainer.telemetry.scores import describe_test
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow
from ps_trainer.training.out_of_memory import explaining_out_of_memory

if TYPE_CHECKING:
    from ps_trainer.tasks.base import Evaluation


def evaluate(arguments: Arguments) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings().model_copy(update={"export_dir": None, "one_shot_infer": None, "test": True})
    checks.require(settings, "test_files")
    options = arguments.options_as(EvaluateOptions)
    found: list[Evaluation] = []
    other = _other_run(settings, options.against) if options.against else None
    finish(settings, on_test=found.append)
    if other:
        finish(other, on_test=found.append)
    console.output(_account(*found, against=options.against, as_json=options.as_json))
    return 0


def export(arguments: Arguments) -> int:
    settings = arguments.settings().model_copy(update={"test_files": [], "one_shot_infer": None})
    checks.require(settings, "export_dir")
    return finish(settings, export_format=arguments.options_as(ExportOptions).format)


def only_finishes(settings: Settings) -> bool:
    """DeepSpeech tests and exports without training when it has no training set, or --notrain."""
    has_an_end = settings.test_files or settings.export_dir or settings.one_shot_infer
    has_weights = settings.checkpoint_dir or settings.load_checkpoint_dir
    return not settings.train or bool(has_an_end and has_weights and not settings.train_files)


def check_for_weights(settings: Settings) -> None:
    if not (folder := settings.load_checkpoint_dir or settings.checkpoint_dir) and not settings.pretrained:
        raise BadInput("Missing --checkpoint_dir. See --help.")
    if folder and not any(map(Checkpoints.may_be_in, filter(None, (folder, settings.checkpoint_dir)))):
        raise Checkpoints(folder).refusal()


def finish(
    settings: Settings,
    *,
    export_format: ExportFormat | None = None,
    on_test: Callable[["Evaluation"], None] | None = None,
) -> int:
    """Exports, tests and runs --one_shot_infer, as far as the settings ask for them."""
    checks.check_for_test_and_export(settings)
    has_test = settings.test and bool(settings.test_files)
    if has_test or settings.dev_files:
        checks.check_writable_folder("--cache_dir", settings.cache_dir)
    check_for_weights(settings)
    start_tensorflow()
    from ps_trainer.training.finaliser import Finaliser, plan_export
    from ps_trainer.training.stored_run import open_run

    with explaining_out_of_memory(None, settings, "dev_batch_size"):
        settings, task, choice, own_dev = open_run(settings)
    with closing(task), explaining_out_of_memory(None, settings, "test_batch_size"):
        formats = plan_export(settings, task, export_format)
        console.say(f"Using {choice}")
        dev = task.corpus("dev") if settings.dev_files and task.calibrates else own_dev
        finaliser = Finaliser(settings, task, choice, dev)
        if settings.export_dir:
            finaliser.export(formats)
        if has_test:
            result = finaliser.test(task.corpus("test"))
            if on_test:
                on_test(result)
            else:
                console.output(describe_test(result.scores, result.worst, result.parts))
        finaliser.show_one_clip()
    return 0


def _other_run(settings: Settings, folder: Location) -> Settings:
    """It is scored on the same rows and in the same way, with its own model and its own best epoch."""
    own = {*ModelSettings.model_fields} - {"task", "letter_case", "punctuation", "language"}
    own |= {"load_checkpoint_dir", "use_epoch", "alphabet_config_path", "test_output_file"}
    given = {name: value for name, value in settings.given().items() if name not in own}
    check_for_weights(other := Settings.model_validate(given | {"checkpoint_dir": folder}))
    return other


def _account(
    result: "Evaluation", other: "Evaluation | None" = None, *, against: Location | None, as_json: bool
) -> str:
    from ps_trainer.analysis.errors import analyse, clip_errors, compare

    analysis, differences = analyse(result.clips) if result.clips else None, None
    if other and not (result.clips and other.clips):
        raise BadInput("--against compares two speech recognisers. Evaluate each of these runs by itself.")
    if other and not (differences := compare(clip_errors(result.clips), clip_errors(other.clips))):
        raise BadInput(
            f"{against} writes the test set's text in another way, so the errors cannot be paired. "
            "Give --letter_case and --punctuation, which then hold for both runs."
        )
    if as_json:
        more = {"analysis": analysis.model_dump() | {"worst": result.worst}} if analysis else {}
        more |= {"against": {rate: each.model_dump() for rate, each in differences.items()}} if differences else {}
        return json.dumps(result.scores | more)
    lines = [*(describe_analysis(analysis) if analysis else ())]
    lines += describe_test(result.scores, result.worst, result.parts).split("\n")
    lines += (f"Against {against}: {rate.upper()} {each}" for rate, each in (differences or {}).items())
    return console.lines(lines)
