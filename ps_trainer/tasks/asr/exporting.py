"""Which files a recogniser's export holds."""

import math
from collections.abc import Collection
from pathlib import Path

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import ExportFormat, Settings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Framing
from ps_trainer.errors import BadInput
from ps_trainer.report import console
from ps_trainer.tasks.asr import client_graphs
from ps_trainer.tasks.asr.models import AcousticModel
from ps_trainer.tasks.asr.saved_model import save_recogniser, save_tflite


def formats(settings: Settings, model: AcousticModel, asked: ExportFormat | None) -> set[ExportFormat]:
    """With none asked for, as at the end of training, DeepSpeech's model is exported for its clients too."""
    wanted: set[ExportFormat] = {"savedmodel", asked or "savedmodel"}
    is_deepspeech = settings.model == "deepspeech"
    if settings.export_tflite:
        wanted.add("deepspeech" if is_deepspeech else "tflite")
    obstacle = client_graphs.obstacle(settings, sum(math.prod(spec.shape) for spec in model.weight_specs.values()))
    if obstacle and "deepspeech" in wanted:
        raise BadInput(f"{obstacle}. Export it with --format tflite or savedmodel.")
    if settings.export_file_name in ("saved_model", "fingerprint", "model"):
        raise BadInput(f"--export_file_name {settings.export_file_name} is another file's name there. Choose another.")
    if asked is None and is_deepspeech:
        if obstacle:
            console.warn(f"{obstacle}, so there will be no {settings.export_file_name}.pb.")
        else:
            wanted.add("deepspeech")
    return wanted


def write(
    settings: Settings,
    model: AcousticModel,
    weights: Arrays,
    alphabet: Alphabet,
    folder: Path,
    wanted: Collection[ExportFormat],
) -> None:
    save_recogniser(model, weights, alphabet, Framing.of(settings), folder)
    if "tflite" in wanted:
        save_tflite(model, weights, Framing.of(settings), folder / "model.tflite")
    if "deepspeech" in wanted:
        graphs = client_graphs.ClientGraphs(settings, weights, alphabet.labels)
        graphs.write_pb(folder / f"{settings.export_file_name}.pb")
        graphs.write_tflite(folder / f"{settings.export_file_name}.tflite")
