"""What becomes of the chosen weights: calibration on dev, the export and the test. `evaluate` and `export` share it."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ps_trainer.artifacts import exports
from ps_trainer.artifacts.checkpoints import ChosenWeights
from ps_trainer.config.settings import CardSettings, ExportFormat, Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.errors import check_format_version
from ps_trainer.files import write_json, write_text
from ps_trainer.report import console
from ps_trainer.tasks.base import Evaluation, Task

FORMAT_VERSION = 1

_CALIBRATION = "calibration.json"


class Ending:
    def __init__(self, settings: Settings, task: Task, choice: ChosenWeights, dev: Corpus | None) -> None:
        self._settings, self._task, self._choice = settings, task, choice
        self.calibration = task.calibrate(choice.weights, dev, self._earlier_calibration())

    def keep_calibration(self) -> None:
        """In the run's folder, so that `evaluate` and `export` need no dev set to repeat the run's results."""
        if self.calibration and (folder := self._settings.checkpoint_dir):
            write_json(folder / _CALIBRATION, {"format_version": FORMAT_VERSION, **self.calibration})

    def export(self, formats: Collection[ExportFormat]) -> None:
        assert self._settings.export_dir
        card = {name.removeprefix("export_"): text for name, text in self._settings.values_of(CardSettings).items()}
        exports.write_export(
            self._settings.export_dir,
            self._choice,
            lambda weights, folder: {
                **self._task.export(weights, folder, formats),
                "card": {name: text for name, text in card.items() if text},
            },
        )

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

    def _earlier_calibration(self) -> dict[str, Any]:
        if folder := self._settings.checkpoint_dir:
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored: dict[str, Any] = json.loads((folder / _CALIBRATION).read_bytes())
                check_format_version(stored["format_version"], FORMAT_VERSION, folder / _CALIBRATION)
                return stored
        return {}
