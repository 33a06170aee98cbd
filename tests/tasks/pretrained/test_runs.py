"""Whole fine-tuning runs in this process."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import yaml
from safetensors.numpy import load_file

from ps_trainer.artifacts.record import RunRecord
from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.manifest import read_manifests
from ps_trainer.membership.membership import Membership
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.roles.chief import Chief
from ps_trainer.training.warm_start import resolve_warm_start
from tests.processes import events, summary
from tests.tasks.pretrained import models


def train(speech, folder, **changes):
    files = {f"{split}_files": [speech / f"{split}.csv"] for split in ("train", "dev")}
    values = {"pretrained": str(folder / "model"), "checkpoint_dir": folder / "run", "language": "en", "epochs": 1}
    settings = Settings(**files | values | {"precision": "float32", "train_batch_size": 8} | changes)
    record = RunRecord(settings.checkpoint_dir)
    with Membership(None, settings, WorkerHistory(), record.event) as membership, record:
        Chief(resolve_warm_start(settings, is_chief=True), None, membership, record).run()
    return summary(settings.checkpoint_dir)


@pytest.mark.parametrize(("layout", "tune"), [("large", "all"), ("whisper", "lora")])
def test_a_run_learns_and_then_resumes_and_exports_without_the_model(speech, tmp_path, capsys, layout, tune):
    models.save(tmp_path / "model", layout)
    first = train(speech, tmp_path, tune=tune, learning_rate=0.003)
    assert first["dev"]["loss"] < events(tmp_path / "run", "start_scored")[0]["dev"]["loss"]
    shutil.rmtree(tmp_path / "model")
    second = train(speech, tmp_path, tune=tune, learning_rate=0.003, epochs=2, test_files=[speech / "test.csv"])
    assert second["dev"]["loss"] < first["dev"]["loss"] and len(events(tmp_path / "run", "start_scored")) == 1

    export = tmp_path / "export"
    assert main(["export", f"--checkpoint_dir={tmp_path}/run", f"--export_dir={export}", "--format=transformers"]) == 0
    _, header, card = (export / "transformers/README.md").read_text().split("---\n")
    assert yaml.safe_load(header)["license"] == "cc-by-nc-4.0" and str(tmp_path) not in header + card
    assert f"Test, 6 clips: loss {second['test']['loss']:.3f}" in card and "Dev, 6 clips" in card
    assert not [name for name in load_file(export / "transformers/model.safetensors") if "lora" in name]
    assert (export / "export.json").stat().st_size < 5000

    soundfile.write(tmp_path / "silence.wav", np.zeros(16000 * 9), 16000)
    clip = read_manifests([speech / "dev.csv"])[0].audio
    capsys.readouterr()
    assert main(["transcribe", f"--export_dir={export}", "--json", clip, str(tmp_path / "silence.wav")]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line["audio"] for line in lines] == [clip, str(tmp_path / "silence.wav")] and lines[1]["text"] == ""


def test_the_starting_weights_are_exported_if_training_only_harms_them(speech, tmp_path):
    models.save(tmp_path / "model", "base")
    good = tmp_path / "good"
    train(speech, tmp_path, learning_rate=0.01, epochs=6, checkpoint_dir=good)
    assert main(["export", f"--checkpoint_dir={good}", f"--export_dir={good}/export", "--format=transformers"]) == 0
    wrong = tmp_path / "wrong.csv"
    rows = read_manifests([speech / "train.csv"])
    wrong.write_text("wav_filename,transcript\n" + "".join(f"{row.audio},{rows[0].text[0]}\n" for row in rows))
    changes = {"train_files": [wrong], "alphabet_config_path": good / "labels.txt", "learning_rate": 0.01}
    result = train(speech, tmp_path, pretrained=str(good / "export/transformers"), epochs=3, max_to_keep=1, **changes)
    assert result["checkpoint"]["epoch"] == 0 and "the starting weights" in result["checkpoint"]["why"]
    assert result["dev"] == pytest.approx(summary(good)["dev"], rel=1e-4)


def test_a_published_model_is_scored_and_exported_with_no_run(speech, tmp_path, capsys):
    model = f"--pretrained={models.save(tmp_path / 'model', 'base')}"
    assert main(["evaluate", model, f"--test_files={speech}/test.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] > 0  # so its capitals can spell the test set's lower case
    assert main(["export", model, f"--export_dir={tmp_path}/export", "--format=tflite"]) == 2
    assert "Use --format savedmodel or onnx or transformers" in capsys.readouterr().err
