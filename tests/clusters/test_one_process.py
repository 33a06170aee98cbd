import json
import shutil
import signal
import sys

import numpy as np
import pytest
import soundfile
import soxr
import tensorflow as tf

from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.tasks.base import Mode
from ps_trainer.tasks.registry import create_task
from ps_trainer.training.stored_run import open_run
from tests.corpora import BATCHES, copy_demo, tiny_flags, write_manifest
from tests.processes import Processes, contents, events, last_arrays, summary, wait_until

pytestmark = pytest.mark.xdist_group("one-process")  # its tests share a run

EPOCHS = 30
RUN = {"epochs": EPOCHS, "dropout_rate": 0.2, "lr_schedule": "cosine", "max_to_keep": 2}
# Sends itself a signal as it reaches a step, or the validation of an epoch, so that it stops at a known place.
STOPPING_AT = """
import os, signal, sys, time
from ps_trainer.roles import supervisor
run_role, (place, count, name) = supervisor._run_role, sys.argv[1].split(":")

def stopping(*arguments):
    supervisor.start_tensorflow()
    from ps_trainer.training.checkpointer import Checkpointer
    from ps_trainer.engine.feed import Feed
    owner, method = (Feed, "fetch") if place == "step" else (Checkpointer, "_end_epoch")
    original, calls = getattr(owner, method), []
    def counting(*values):
        calls.append(1)
        if len(calls) == int(count):
            os.kill(os.getpid(), signal.Signals[name])
            while not supervisor.stop_request.signal:  # only the main thread runs handlers
                time.sleep(0.01)
        return original(*values)
    setattr(owner, method, counting)
    return run_role(*arguments)

supervisor._run_role = stopping
from ps_trainer.cli.main import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A finished run, moved away from where it trained, with its training data gone."""
    root = tmp_path_factory.mktemp("unbroken")
    with Processes(root) as processes:
        processes.run("train", *tiny_flags(copy_demo(root / "data"), **RUN, checkpoint_dir="a", export_dir="a/export"))
    shutil.rmtree(root / "data")
    return (root / "a").rename(root / "a run [1] 中")


def test_an_interrupted_run_ends_with_the_same_weights_as_an_unbroken_one(unbroken, processes, speech, tmp_path):
    flags = tiny_flags(speech, **RUN, checkpoint_dir="run")
    stopping = [sys.executable, "-c", STOPPING_AT]

    processes.run("step:1:SIGINT", "train", *flags, program=stopping, exit_code=130)
    assert summary(tmp_path / "run")["status"] == "interrupted"
    assert 0 < summary(tmp_path / "run")["steps"] < BATCHES

    processes.run("validation:3:SIGTERM", "train", *flags, program=stopping, exit_code=143)
    assert (summary(tmp_path / "run")["epochs"], len(events(tmp_path / "run", "epoch_end"))) == (3, 2)

    crashing = processes.run(
        "step:9:SIGSEGV", "train", *flags, "--checkpoint_secs=0.001", program=stopping, exit_code=1
    )
    assert crashing.stderr.count("Starting it again") == 2
    assert "died of SIGSEGV. That makes 3 crashes" in summary(tmp_path / "run")["error"]
    assert any(event["step"] % BATCHES for event in events(tmp_path / "run", "checkpoint")[2:])

    processes.run("train", *flags)
    np.testing.assert_equal(last_arrays(tmp_path / "run"), last_arrays(unbroken))
    for key in ("status", "epochs", "steps", "samples", "workers", "checkpoint", "dev", "test"):
        assert summary(tmp_path / "run")[key] == summary(unbroken)[key]


def test_the_best_epoch_is_exported_and_kept_with_the_last_few(unbroken):
    best = min(events(unbroken, "epoch_end"), key=lambda event: event["dev"]["loss"])
    chosen = json.loads((unbroken / "export/export.json").read_text())["checkpoint"]
    assert (chosen["epoch"], summary(unbroken)["dev"]) == (best["epoch"], best["dev"])
    assert "lowest dev loss" in chosen["why"]
    kept = {int(path.stem[5:]) // BATCHES for path in (unbroken / "checkpoints").iterdir()}
    assert {best["epoch"], EPOCHS - 1, EPOCHS} <= kept and len(kept) <= 5  # with the best by WER and by CER


def test_evaluate_needs_only_its_folder_and_changes_nothing_there(unbroken, processes, speech):
    before = contents(unbroken)
    run = processes.run("evaluate", "--checkpoint_dir", unbroken, "--test_files", speech / "test.csv", "--json")
    scores = json.loads(run.stdout)
    assert scores.pop("analysis")["words"] == summary(unbroken)["analysis"]["words"]
    assert scores == pytest.approx(summary(unbroken)["test"])
    assert contents(unbroken) == before


def test_the_export_agrees_with_the_checkpoint(unbroken, speech, tmp_path, capsys):
    export = tmp_path / "an export [2]"
    export.mkdir()
    (export / "notes.txt").write_text("mine")
    assert main(["export", "--checkpoint_dir", str(unbroken), "--export_dir", str(export)]) == 0
    assert (export / "notes.txt").read_text() == "mine"

    (_, state), weights, *_ = open_run(Settings(checkpoint_dir=unbroken)).choice
    task = create_task(Settings(test_files=[speech / "train.csv"], report_count=99, **state.model), state.task)
    corpus = task.corpus("test")
    features, lengths, _ = task.collate(corpus, np.arange(5))
    logits = task.model.logits(weights, tf.constant(features), tf.constant(lengths), Mode())
    for number, folder in enumerate((export, unbroken / "export")):
        saved = tf.saved_model.load(str(shutil.copytree(folder, tmp_path / f"copy-{number}")))
        assert [label.decode() for label in saved.signatures["metadata"]()["alphabet"].numpy()] == task.alphabet.labels
        for place, row in enumerate(corpus.rows[:5]):
            outputs = saved.signatures["serving_default"](audio=tf.constant(load_audio(row.audio, 16000)))
            np.testing.assert_allclose(outputs["logits"], logits[: lengths[place], place], atol=1e-4)

    wrong = {sample["audio"]: sample["hypothesis"] for sample in task.evaluate(weights, corpus, 7).worst}
    capsys.readouterr()
    assert main(["transcribe", "--export_dir", str(export), "--json", *(row.audio for row in corpus.rows)]) == 0
    expected = [{"audio": row.audio, "text": wrong.get(row.audio, row.text)} for row in corpus.rows]
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == expected
    assert all(line["text"] for line in expected)


def test_transcribe_takes_any_rate_and_goes_on_past_a_bad_file(unbroken, processes, speech, tmp_path):
    clip = read_manifests([speech / "train.csv"])[0].audio
    samples = soxr.resample(load_audio(clip, 16000), 16000, 48000)
    soundfile.write(tmp_path / "stereo.wav", np.stack([samples, samples], axis=1), 48000, "FLOAT")
    run = processes.run("transcribe", "--export_dir", unbroken / "export", clip, "gone.wav", "stereo.wav", exit_code=2)
    first, second, third = run.stdout.splitlines()
    assert first and second == "" and third.split()[0] == first.split()[0]
    assert "gone.wav" in run.stderr


def test_a_damaged_export_is_named(unbroken, tmp_path, capsys):
    shutil.copytree(unbroken / "export", tmp_path / "export")
    (tmp_path / "export/saved_model.pb").write_bytes(b"cut")
    assert main(["transcribe", "--export_dir", str(tmp_path / "export"), "a.wav"]) == 2
    assert "damaged" in capsys.readouterr().err


def test_a_finished_run_goes_straight_to_export_and_test(unbroken, processes, speech, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    run = processes.run("train", *tiny_flags(speech, **RUN, checkpoint_dir="run", export_dir="run/export"))
    assert contents(tmp_path / "run/checkpoints") == contents(unbroken / "checkpoints")
    assert "Exported to" in run.stdout and "Epoch" not in run.stdout


@pytest.mark.parametrize("change", ["n_hidden", "alphabet"])
def test_another_model_is_refused_and_the_folder_left_untouched(unbroken, processes, speech, tmp_path, change):
    (tmp_path / "alphabet.txt").write_text((unbroken / "labels.txt").read_text() + "é\n")
    flags = {"n_hidden": 20} if change == "n_hidden" else {"alphabet_config_path": "alphabet.txt"}
    before = contents(unbroken)
    run = processes.run("train", *tiny_flags(speech, checkpoint_dir=unbroken, **flags), exit_code=2)
    assert ("--n_hidden is 16 there and 20 here" if change == "n_hidden" else "U+00E9") in run.stderr
    assert contents(unbroken) == before


def test_early_stopping_ends_the_run_and_it_stays_ended(processes, speech, tmp_path):
    flags = tiny_flags(speech, epochs=50, early_stop=True, es_epochs=2, es_min_delta=1000, checkpoint_dir="run")
    for _ in range(2):
        processes.run("train", *flags)
        result = summary(tmp_path / "run")
        assert (result["status"], result["epochs"], result["steps"]) == ("stopped_early", 3, 3 * BATCHES)


def test_a_run_that_diverges_stops_with_advice_and_saves_nothing_of_it(processes, speech, tmp_path):
    flags = tiny_flags(speech, epochs=9, learning_rate=1e30, checkpoint_dir="run")
    assert "--learning_rate below" in processes.run("train", *flags, exit_code=1).stderr
    assert summary(tmp_path / "run")["status"] == "failed"
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_a_killed_command_takes_its_tensorflow_process_with_it(processes, speech):
    run = processes.start("train", *tiny_flags(speech, epochs=100000, checkpoint_dir="run")).wait_for_text("Epoch 1/")
    run.popen.kill()
    wait_until(lambda: not processes.alive(), "the child to end")
    assert run.popen.wait() == -signal.SIGKILL


@pytest.mark.slow
def test_chinese_text_trains_and_transcribes(processes, speech, tmp_path):
    rows = [(row.audio, "你好 世界") for row in read_manifests([speech / "train.csv"])]
    manifest = write_manifest(tmp_path / "中文.csv", rows)
    flags = tiny_flags(
        speech, train_files=manifest, dev_files=None, test_files=None, epochs=12, audio_sample_rate=22050
    )
    processes.run("train", *flags, "--checkpoint_dir=run", "--export_dir=export", env={"LC_ALL": "C"})
    assert "你" in processes.run("transcribe", "--export_dir=export", rows[0][0], env={"LC_ALL": "C"}).stdout
