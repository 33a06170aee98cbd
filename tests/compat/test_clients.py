"""Our exports in the real clients, which scripts/install-test-platforms.sh installs."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from ps_trainer.cli.main import main
from ps_trainer.compat import clients
from ps_trainer.compat.client_graphs import ClientGraphs
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.errors import BadInput
from ps_trainer.tasks.base import Mode, initial_weights
from ps_trainer.tasks.registry import create_task
from tests.compat import tf1

HERE = Path(__file__).parent
CLIENTS = {"deepspeech": "pb", "stt": "tflite", "deepspeech-tflite": "tflite"}


def heard(client, export, clips, scorer=""):
    if not (python := HERE.parents[1] / f".clients/{client}/bin/python").exists():
        pytest.skip(f"needs {client}")
    model = export / f"output_graph.{CLIENTS[client]}"
    command = [python, HERE / "client.py", client.split("-")[0], model, scorer, *clips]
    lines = list(map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()))
    assert [line["streamed"] for line in lines] == [line["text"] for line in lines]
    return [" ".join(line["text"].split()) for line in lines]


def export(run, folder, *flags):
    assert main(["export", f"--checkpoint_dir={run}", f"--export_dir={folder}", "--format=deepspeech", *flags]) == 0
    return folder


@pytest.mark.parametrize(("rate", "layer_norm"), [(16000, True), (8000, False)])
def test_each_client_hears_what_we_do(tmp_path, speech, capsys, rate, layer_norm):
    run = tf1.write(tmp_path / "run", tf1.variables(labels=4, layer_norm=layer_norm), bare=True)
    (run / "alphabet.txt").write_text(" \na\né\n中\n", encoding="utf-8")
    folder = export(run, tmp_path / "export", f"--audio_sample_rate={rate}", "--export_beam_width=4")
    soundfile.write(clip := tmp_path / "clip.wav", load_audio(f"{speech}/clips/test-000.ogg", rate), rate)
    capsys.readouterr()
    assert main(["transcribe", f"--export_dir={folder}", str(clip)]) == 0
    ours = capsys.readouterr().out.strip()
    assert len(ours) > 3
    for client in CLIENTS:  # a client pads the last window, so it hears a frame more
        assert heard(client, folder, [clip])[0].startswith(ours[:-2])


def test_a_fractional_window_and_the_exports_scorer_load_in_the_clients(tmp_path, speech):
    scorer = f"--scorer={HERE.parent}/tasks/asr/language_models/words.scorer"
    run = tf1.write(tmp_path / "run", tf1.variables() | {"layer_6/weights": tf1.variables()["layer_6/weights"] / 1000})
    (run / "flags.txt").unlink()
    folder = export(run, tmp_path / "export", "--audio_sample_rate=22050", "--export_beam_width=16", scorer)
    soundfile.write(clip := tmp_path / "clip.wav", load_audio(f"{speech}/clips/test-000.ogg", 22050), 22050)
    for client in CLIENTS:
        (text,) = heard(client, folder, [clip], folder / "language_model.scorer")
        assert text and set(text.split()[:-1]) <= {"the", "cat", "sat", "on", "a", "mat"}


@pytest.mark.slow
@pytest.mark.parametrize(("client", "equal"), [("deepspeech", 291), ("stt", 291), ("deepspeech-tflite", 290)])
def test_a_real_checkpoint_gives_its_transcripts(tmp_path, real_corpora, client, equal):
    run = real_corpora / "deepspeech-checkpoint"
    rows = list(csv.DictReader((run / "expected.csv").read_text().splitlines()))
    folder = export(run, tmp_path, "--audio_sample_rate=8000")
    texts = heard(client, folder, [real_corpora / "fsdd" / row["wav_filename"] for row in rows])
    assert sum(text == row["transcript"] for text, row in zip(texts, rows, strict=True)) >= equal


@pytest.mark.parametrize("model", ["deepspeech", "bilstm", "conv", "glu"])
def test_litert_gives_every_models_logits_for_audio_of_any_length(tmp_path, speech, model):
    task = create_task(Settings(model=model, n_hidden=8, n_layers=1), {"alphabet": ["a", "b"]})
    weights = initial_weights(task.weight_specs, seed=0)
    task.export(weights, tmp_path, {"tflite"})
    run = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    whole = load_audio(f"{speech}/clips/test-000.ogg", 16000)
    for audio in (whole, whole[4000:4100]):
        features = task.model.frontend(audio, task.framing)[:, None]
        expected = task.model.logits(weights, features, np.int32([len(features)]), Mode())[:, 0]
        np.testing.assert_allclose(run(audio=audio)["logits"], expected, atol=1e-3)


def test_the_clients_files_hold_every_matrix_as_a_constant(tmp_path):
    settings = Settings(n_hidden=9)
    weights = initial_weights(create_task(settings, {"alphabet": ["a"]}).weight_specs, seed=0)
    ClientGraphs(settings, weights, ["a"]).write(tmp_path)
    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "output_graph.pb").read_bytes())
    nodes = {node.name: node for node in graph.node}
    lite = Interpreter(str(tmp_path / "output_graph.tflite"))
    tensors = {each["name"]: each["index"] for each in lite.get_tensor_details()}
    assert len(lite.get_input_details()) == 4 and sum(node.op == "Placeholder" for node in graph.node) == 5
    for name, matrix in weights.items():
        if matrix.ndim == 2:
            np.testing.assert_array_equal(tf.make_ndarray(nodes[name.replace("/", "_")].attr["value"].tensor), matrix)
            np.testing.assert_array_equal(lite.get_tensor(tensors[name.replace("/", "_")]), matrix.T)


def test_a_model_that_the_clients_cannot_run_is_refused_before_training_if_it_is_meant_for_them():
    assert clients.formats(Settings(feature_win_step=12.5), 0, None, {}) == set()
    with pytest.raises(BadInput, match=r"whole milliseconds.* --export_file_name is for their files"):
        clients.formats(Settings(feature_win_step=12.5, export_file_name="mine"), 0, None, {})


def test_an_export_keeps_other_formats_only_of_the_same_weights(tmp_path):
    folder = export(tf1.write(tmp_path / "a", tf1.variables()), tmp_path / "export")
    (folder / "notes.txt").touch()
    for run, is_kept in ((tmp_path / "a", True), (tf1.write(tmp_path / "b", tf1.variables(seed=1)), False)):
        assert main(["export", f"--checkpoint_dir={run}", f"--export_dir={folder}"]) == 0
        assert (folder / "output_graph.pb").exists() == is_kept and (folder / "notes.txt").exists()
