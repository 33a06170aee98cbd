"""`ps-trainer launch` and `ps-trainer demo`."""

import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from ps_trainer import demo
from ps_trainer.artifacts.history import settings_last_trained_with
from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.evaluate_export import finish, only_finishes
from ps_trainer.cli.platforms import launch_elsewhere
from ps_trainer.cli.transcribe import open_recogniser
from ps_trainer.cluster.discovery import uses_host_flags
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.export.folder import earlier_export
from ps_trainer.launch.command import listing
from ps_trainer.launch.job import run_job
from ps_trainer.launch.local import local_commands
from ps_trainer.launch.schemas import OneHost
from ps_trainer.launch.topology import read_topology
from ps_trainer.processes import stop_request
from ps_trainer.terminal import console


def launch(arguments: Arguments) -> int:
    topology = read_topology(arguments.positional[0] if arguments.positional else None)
    settings, dry_run = arguments.settings(), arguments.options.dry_run
    if uses_host_flags(settings):
        raise BadInput("The launcher chooses the addresses and roles. Remove the host keys from the --config file.")
    topology = topology.for_scheme(settings.scheme)
    if not isinstance(topology, OneHost):
        return launch_elsewhere(topology, arguments, settings, dry_run=dry_run)

    is_demo = not (settings.train_files or settings.dev_files or settings.test_files)
    if only_finishes(settings) and not (is_demo and settings.train) and not dry_run:
        return finish(settings)
    if is_demo:
        arguments = replace(arguments, configs=[demo.RECIPE, *arguments.configs]).with_defaults(demo.flags(settings))
        settings = arguments.settings()
    checks.check_for_chief(settings)
    if is_demo:
        _check_demo_replaces_nothing(settings)
    commands = local_commands(topology, arguments.for_train(), chief_gpu=settings.chief_gpu, dry_run=dry_run)
    if dry_run:
        console.output(listing(commands), is_data=True)
        return 0
    if is_demo:
        console.say("No data was given, so this is the demo: spoken commands, in synthetic speech.")
    exit_code = run_job(commands)
    if is_demo and exit_code == 0:
        _show_a_transcription(settings)
    return exit_code


def _check_demo_replaces_nothing(settings: Settings) -> None:
    """Forgetting --train_files must not cost a real model."""
    run, export = settings.checkpoint_dir, settings.export_dir
    assert run
    assert export
    trained_on = settings_last_trained_with(run).get("train_files", [])
    if any(Path(name).match("ps_trainer/demo/corpus/train.csv") for name in trained_on):
        return
    if taken := run if trained_on else export if earlier_export(export) else None:
        raise BadInput(
            f"No --train_files were given, so this would be the demo, and {taken} holds a model. "
            "Give --train_files, or other folders."
        )


def _show_a_transcription(settings: Settings) -> None:
    from ps_trainer.data.clips import Clip
    from ps_trainer.data.manifest import read_manifests

    assert settings.export_dir
    row = read_manifests(settings.test_files)[0]
    # After run-cluster.sh, the program is in an environment that is not on the PATH.
    program = "ps-trainer" if shutil.which("ps-trainer") else str(Path(sys.executable).with_name("ps-trainer"))
    command = shlex.join([program, "transcribe", "--export_dir", str(settings.export_dir), row.audio])
    with open_recogniser(Settings(export_dir=settings.export_dir)) as recogniser:
        heard = next(recogniser.transcribe([Clip(row.audio)])).text
    stop_request.check()
    console.say("")
    console.say(f"The export, on a voice that it has never heard:\n  {command}\n  said:  {row.text}\n  heard: {heard}")
