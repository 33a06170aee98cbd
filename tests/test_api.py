"""Training and evaluating from Python. tasks/asr/test_recogniser.py has the rest."""

import signal
import sys

import pytest

import ps_trainer
from tests.corpora import TINY, write_manifest
from tests.processes import events, summary, wait_until
from tests.report.browser import laid_out


def settings_for(speech):
    files = {f"{split}_files": speech / f"{split}.csv" for split in ("train", "dev")}
    return TINY | files | {"precision": "float32"}


def test_a_run_is_trained_scored_loaded_and_reported(speech, tmp_path, processes, capsys):
    run, export = tmp_path / "run", tmp_path / "export"
    result = ps_trainer.train(
        **settings_for(speech), epochs=1, checkpoint_dir=run, export_dir=export, augment=["speed"]
    )
    assert result == summary(run) and "Epoch 1/1" in capsys.readouterr().out
    scores = ps_trainer.evaluate(run, [speech / "dev.csv"])
    assert scores["cer"] == result["dev"]["cer"] and scores["analysis"]["words"] == result["analysis"]["words"]
    worst = result["worst"][0]
    assert ps_trainer.load(export).transcribe(worst["audio"]).text == worst["hypothesis"]

    (other := tmp_path / "other").symlink_to(run)
    processes.run("report", run)
    assert "<audio" not in (run / "report.html").read_text()
    processes.run("report", run, other, "--audio")
    page = laid_out(run / "report.html", tmp_path, "#run-1 audio", ".paired td", "#run-1 .confusions", ".intervals")
    assert len(page["#run-1 audio"]) == 5 and len(page["#run-1 .confusions"]) == 2 and page["overflow"] == 0
    assert "within chance" in page[".paired td"][1][0] and all(seconds > 0.3 for seconds in page["seconds"])
    assert len(page["seconds"]) == 10


def test_it_raises_where_the_command_would_exit(speech, tmp_path):
    with pytest.raises(ps_trainer.BadInput, match="Did you mean --epoch"):
        ps_trainer.train(epohcs=3)
    with pytest.raises(ps_trainer.BadInput, match=r"--train_files: cannot read gone\.csv"):
        ps_trainer.train("1:1:0", train_files="gone.csv", checkpoint_dir=tmp_path)
    manifest = write_manifest(tmp_path / "m.csv", [("gone.wav", "a")])
    with pytest.raises(ps_trainer.BadInput, match=r"^The training set has 1 unusable.*\n  .*gone\.wav"):
        ps_trainer.train(**TINY, train_files=manifest, checkpoint_dir=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "1:2:0"])
def test_a_notebooks_interrupt_saves_the_run_and_leaves_no_process(speech, tmp_path, processes, cluster):
    settings = {name: str(value) for name, value in settings_for(speech).items()} | {"checkpoint_dir": "run"}
    # As a kernel does. Tests that run as a shell's background job inherit an ignored SIGINT.
    script = "import signal, ps_trainer\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += f"try: ps_trainer.train({cluster!r}, epochs=9999, **{settings})\n"
    script += "except KeyboardInterrupt: print('The cell was interrupted')"
    notebook = processes.start("-c", script, program=[sys.executable])
    wait_until(lambda: events(tmp_path / "run", "epoch_end"), "an epoch")
    notebook.popen.send_signal(signal.SIGINT)
    assert "The cell was interrupted" in notebook.wait().stdout
    assert summary(tmp_path / "run")["status"] == "interrupted" and not processes.alive()
