"""What follows training, and what `evaluate` and `export` do: calibrating on the dev set, exporting and testing."""

import json
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ps_trainer.artifacts.calibration import read_calibration
from ps_trainer.artifacts.checkpoints import ChosenWeights
from ps_trainer.artifacts.history import read_summary
from ps_trainer.artifacts.state import Arrays
from ps_trainer.compat import clients
from ps_trainer.compat.client_graphs import ClientGraphs
from ps_trainer.config import checks
from ps_trainer.config.settings import CardSettings, ExportFormat, Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.errors import BadInput, Failure, missing_extra
from ps_trainer.export import saved_model, transformers_folder
from ps_trainer.export.folder import (
    MOST_EMBEDDED_BYTES,
    ONNX_FILE,
    ONNX_TOKENS_FILE,
    TFLITE_FILE,
    TRANSFORMERS_FOLDER,
    check_names_are_free,
    earlier_export,
    provenance,
    write_export,
)
from ps_trainer.files import write_text
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.base import Evaluation, Task, weight_count
from ps_trainer.tasks.pretrained.fine_tuning import FineTuning
from ps_trainer.terminal import console

_FILES: dict[str, list[str]] = {  # the first of each shows that an earlier export had that format
    "tflite": [TFLITE_FILE],
    "onnx": [ONNX_FILE, ONNX_TOKENS_FILE],
    "transformers": [f"{TRANSFORMERS_FOLDER}/{name}" for name in ("model.safetensors", "config.json", "README.md")],
}


def plan_export(settings: Settings, task: Task, asked: ExportFormat | None) -> set[ExportFormat]:
    """Returns the formats to export, and fails now over anything that the export or the test would fail over later."""
    checks.check_language_model(settings.lm_binary_path)  # which can be an earlier export's
    formats = task.prepare_ending(asked)
    if not settings.export_dir:
        return set()
    earlier = earlier_export(settings.export_dir)
    wanted = "tflite" if settings.export_tflite else asked
    if wanted and wanted not in task.formats:
        raise BadInput(
            f"--model {settings.model} cannot be exported as {wanted}. Use --format {' or '.join(task.formats)}."
        )
    weight_bytes = 4 * weight_count(task.weight_specs)
    names = {**_FILES, "deepspeech": clients.file_names(settings)}
    formats |= {each for each in task.formats if each in _FILES and _FILES[each][0] in earlier.get("files", ())}
    if "onnx" in formats and not find_spec("tf2onnx"):
        raise missing_extra("onnx", f"The {ONNX_FILE} in {settings.export_dir}")
    if weight_bytes > MOST_EMBEDDED_BYTES:
        formats.discard("tflite")
    if weight_bytes > MOST_EMBEDDED_BYTES and wanted in ("tflite", "deepspeech"):
        flag = "--export_tflite" if settings.export_tflite else f"--format {asked}"
        raise BadInput(
            f"{flag} writes a file that holds at most 2 GiB of weights, and this model has "
            f"{weight_bytes / 2**30:.2f} GiB. Leave the flag out to export a SavedModel, which has no such limit."
        )
    if isinstance(task, SpeechRecognition):
        formats |= clients.formats(settings, weight_bytes, asked, earlier)
    check_names_are_free(settings.export_dir, [name for each in formats for name in names.get(each, ())])
    return formats


class Finaliser:
    def __init__(self, settings: Settings, task: Task, choice: ChosenWeights, dev: Corpus | None) -> None:
        self._settings, self._task, self._choice = settings, task, choice
        self._earlier = read_calibration(settings.checkpoint_dir, has_dev_set=bool(settings.dev_files))
        self.calibration = task.calibrate(choice.weights, dev, self._earlier)

    def export(self, formats: Collection[ExportFormat]) -> None:
        settings = self._settings
        assert settings.export_dir
        card = {name.removeprefix("export_"): text for name, text in settings.values_of(CardSettings).items() if text}

        def save(weights: Arrays, folder: Path) -> dict[str, Any]:
            more = self._task.export(weights, folder, formats)
            if not saved_model.answers_a_clip(folder, settings.audio_sample_rate):
                raise Failure(
                    f"The model of {self._choice.checkpoint.path} gives outputs that are not finite, so nothing in "
                    f"{settings.export_dir} was changed. Take an earlier checkpoint with --use_epoch, "
                    "or train again at a lower --learning_rate."
                )
            if "transformers" in formats and isinstance(task := self._task, FineTuning):
                tensors, files = task.for_transformers(weights)
                transformers_folder.write(folder / TRANSFORMERS_FOLDER, tensors, files, self._model_card(task, card))
            for_clients = None
            if "deepspeech" in formats and isinstance(self._task, SpeechRecognition):
                ClientGraphs(settings, weights, self._task.alphabet.labels).write(folder)
                for_clients = settings.model_dump(include={*clients.SETTINGS})
            return more | {"card": card, "clients": for_clients}

        write_export(settings.export_dir, self._choice, save)
        if "lm_checksum" in self._earlier and not settings.lm_binary_path:
            console.say("The run decoded with a language model. For an export that has it, give its --lm_binary_path.")

    def test(self, corpus: Corpus) -> Evaluation:
        output = self._settings.test_output_file
        result = self._task.evaluate(
            self._choice.weights, corpus, self._settings.test_batch_size, keep_all=bool(output)
        )
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_text(output, json.dumps(result.samples, ensure_ascii=False, indent=1) + "\n")
        return result

    def show_one_clip(self) -> None:
        if path := self._settings.one_shot_infer:
            console.say(self._task.infer(self._choice.weights, str(path)))

    def _model_card(self, task: FineTuning, card: dict[str, str]) -> str:
        """With the run's own scores for these weights."""
        settings, choice = self._settings, self._choice
        summary = read_summary(settings.checkpoint_dir) if settings.checkpoint_dir else None
        ours = {name: provenance(choice)[name] for name in ("file", "averaged")}
        is_of_these = summary and ours.items() <= (summary.checkpoint or {}).items()
        scores = {"Dev": summary.dev, "Test": summary.test} if summary and is_of_these else {"Dev": choice.dev}
        progress = choice.checkpoint.state.progress
        training = (
            f"fine-tuned by ps-trainer{' with LoRA' * (settings.tune == 'lora')} for "
            f"{console.count(progress.steps, 'step')}, on {console.duration(progress.audio_seconds)} of audio in all"
        )
        card = {"language": settings.language or "", **card}
        known = {name: each for name, each in scores.items() if each}
        return transformers_folder.model_card(task.base, card, training if progress.steps else "unchanged", known)
