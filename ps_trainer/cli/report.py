"""`ps-trainer report`."""

from ps_trainer.artifacts.clip_errors import read_clip_errors
from ps_trainer.artifacts.history import read_run
from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import ReportOptions
from ps_trainer.errors import BadInput
from ps_trainer.files import write_text
from ps_trainer.report.page import render
from ps_trainer.terminal import console


def report(arguments: Arguments) -> None:
    folders, options = arguments.run_folders(), arguments.options_as(ReportOptions)
    runs = [read_run(folder) for folder in folders]
    each = zip(folders, runs, strict=True)
    errors = [read_clip_errors(folder) if run.summary and run.summary.analysis else None for folder, run in each]
    page = render(runs, errors, with_audio=options.audio)
    path = options.output or folders[0] / "report.html"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, page)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Name another file with --output.") from None
    console.say(f"Wrote {path}")
