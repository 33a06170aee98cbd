"""`ps-trainer evaluate` and `export`: the end of a run, without its training. Neither writes in the run's folder."""

import json
from contextlib import closing

from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.cli.arguments import Arguments
from ps_trainer.config import checks
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.errors import BadInput
from ps_trainer.telemetry.scores import describe_test
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow
from ps_trainer.training.out_of_memory import explaining_out_of_memory


def evaluate(arguments: Arguments) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings().model_copy(update={"export_dir": None, "one_shot_infer": None, "test": True})
    checks.require(settings, "test_files")
    return finish(settings, as_json=arguments.options.as_json)


def export(arguments: Arguments) -> int:
    settings = arguments.settings().model_copy(update={"test_files": [], "one_shot_infer": None})
    checks.require(settings, "export_dir")
    return finish(settings, export_format=arguments.options.format)


def only_finishes(settings: Settings) -> bool:
    """DeepSpeech tests and exports without training when it has no training set, or --notrain."""
    has_an_end = settings.test_files or settings.export_dir or settings.one_shot_infer
    has_weights = settings.checkpoint_dir or settings.load_checkpoint_dir
    return not settings.train or bool(has_an_end and has_weights and not settings.train_files)


def finish(settings: Settings, *, export_format: ExportFormat | None = None, as_json: bool = False) -> int:
    """Exports, tests and runs --one_shot_infer, as far as the settings ask for them."""
    if not (folder := settings.load_checkpoint_dir or settings.checkpoint_dir) and not settings.pretrained:
        raise BadInput("Missing --checkpoint_dir. See --help.")
    checks.check_for_test_and_export(settings)
    has_test = settings.test and bool(settings.test_files)
    if has_test or settings.dev_files:
        checks.check_writable_folder("--cache_dir", settings.cache_dir)
    if folder and not any(map(Checkpoints.may_be_in, filter(None, (folder, settings.checkpoint_dir)))):
        raise Checkpoints(folder).refusal()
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
            text = json.dumps(result.scores) if as_json else describe_test(result.scores, result.worst, result.parts)
            console.output(text)
        finaliser.show_one_clip()
    return 0
