import json
from pathlib import Path

import numpy as np
import pytest

from ps_trainer import demo
from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.errors import BadInput
from ps_trainer.export import saved_model
from ps_trainer.tasks.asr.bilstm import BiLSTM
from ps_trainer.tasks.registry import create_task
from ps_trainer.training.stored_run import open_run
from tests.corpora import tiny_flags, tone
from tests.processes import events, summary

ROOT = Path(__file__).parents[1]
TASK = "--task=examples.keywords:KeywordSpotting"


def test_keyword_spotting_learns_on_a_cluster_and_its_code_runs_only_when_named(processes, tmp_path, capsys):
    assert len((ROOT / "examples/keywords.py").read_text().splitlines()) < 60
    files = [f"--{split}_files={demo.CORPUS}/{split}.csv" for split in ("train", "dev")]
    folders = [f"--checkpoint_dir={tmp_path}/run", f"--export_dir={tmp_path}/export"]
    model = [
        "--n_hidden=48",
        "--n_layers=2",
        "--epochs=10",
        "--learning_rate=0.005",
        "--scheme=sync",
        "--precision=float32",
    ]
    processes.run("launch", "1:2:0", TASK, *model, *files, *folders, cwd=ROOT)
    result, first = summary(tmp_path / "run"), events(tmp_path / "run", "epoch_end")[0]
    assert result["dev"]["loss"] < first["dev"]["loss"] / 2 and result["dev"]["error"] < first["dev"]["error"]
    words = json.loads((tmp_path / "export/export.json").read_text())["words"]
    assert saved_model.load(tmp_path / "export").signatures["serving_default"](audio=tone())["outputs"].shape == [
        len(words)
    ]

    evaluation = ["evaluate", folders[0], f"--test_files={demo.CORPUS}/dev.csv", "--json"]
    assert main(evaluation) == 2 and "give --task examples.keywords:KeywordSpotting" in capsys.readouterr().err
    assert main([*evaluation, TASK]) == 0 and json.loads(capsys.readouterr().out) == pytest.approx(result["dev"], 1e-3)


def test_a_model_on_raw_samples_trains_with_its_own_settings_and_its_export_transcribes(
    processes, speech, tmp_path, capsys
):
    model, run, export = "examples.waveform:LearntFilters", tmp_path / "run", tmp_path / "export"
    (tmp_path / "own.yaml").write_text("model_settings:\n  filters: 12\n  pooling: 8\n")
    flags = tiny_flags(speech, model=model, epochs=3, augment="speed,noise,time_mask", checkpoint_dir=run)
    processes.run("launch", "1:1:0", f"--config={tmp_path}/own.yaml", *flags, cwd=ROOT)
    losses = [event["train_loss"] for event in events(run, "epoch_end")]
    assert losses[-1] < losses[0] * 0.8

    # The checkpoint holds the model's settings, and the export holds the model.
    stored, results = [f"--checkpoint_dir={run}", f"--model={model}"], tmp_path / "results.json"
    assert main(["export", *stored, f"--export_dir={export}"]) == 0
    assert json.loads((export / "export.json").read_text())["model_settings"]["filters"] == 12
    capsys.readouterr()
    evaluation = ["evaluate", *stored, f"--test_files={speech}/test.csv", f"--test_output_file={results}", "--json"]
    assert main(evaluation) == 0
    scores = {name: value for name, value in json.loads(capsys.readouterr().out).items() if name != "analysis"}
    assert scores == pytest.approx(summary(run)["test"], 1e-3)
    samples = json.loads(results.read_text())
    assert main(["transcribe", f"--export_dir={export}", *(sample["wav_filename"] for sample in samples)]) == 0
    assert capsys.readouterr().out.splitlines() == [sample["res"] for sample in samples]

    # So short a run writes little, so the export's logits are compared too.
    _, task, choice, _ = open_run(Settings(checkpoint_dir=run, model=model, test_files=[speech / "test.csv"]))
    corpus = task.corpus("test")
    exported = saved_model.load(export)
    functions = exported.functions
    assert float(functions["metadata"]()["frame_seconds"]) == pytest.approx(32 * 8 / 16000)
    (clips, (_, lengths, _), logits), *_ = task.run_on(choice.weights, corpus, 6)
    alone = functions["serving_default"](load_audio(corpus.rows[clips[-1]].audio, 16000))["logits"]
    np.testing.assert_allclose(alone, logits[: task.output_lengths(lengths[-1]), -1], atol=1e-3)


def test_a_model_of_ones_own():
    task = create_task(Settings(model="ps_trainer.tasks.asr.bilstm:BiLSTM", n_hidden=4), {"alphabet": ["a"]})
    assert isinstance(task.model, BiLSTM)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"task": "no.such:thing"}, "cannot import no.such"),
        ({"task": "json:nothing"}, "json has no function or class nothing"),
        ({"task": "speaker", "model": "bilstm"}, "Use ge2e or conv"),
        ({"task": "speaker", "best_by": "wer"}, "Use --best_by loss or eer"),
    ],
)
def test_a_wrong_name_is_explained(values, message):
    with pytest.raises(BadInput, match=message):
        create_task(Settings(**values))
