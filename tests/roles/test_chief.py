"""Whole runs in this process: what resuming keeps, what it says, and what reaches the export."""

import json
import re
import shutil
import signal
import threading
import time
import zipfile
from contextlib import closing, suppress

import numpy as np
import pytest

from ps_trainer.artifacts.history import read_status
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.cli.main import main
from ps_trainer.cli.more_epochs import with_total_epochs
from ps_trainer.config import checks
from ps_trainer.data.manifest import read_manifests
from ps_trainer.errors import BadInput, Failure, Interrupted
from ps_trainer.membership.membership import Membership
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.roles.chief import Chief
from ps_trainer.schemes.local.scheme import Local
from ps_trainer.training.divergence import Probe
from ps_trainer.training.warm_start import resolve_warm_start
from tests.corpora import TRAIN_CLIPS, tiny_settings, write_manifest
from tests.processes import contents, events, last_arrays, summary

pytestmark = pytest.mark.xdist_group("chief")  # its tests share a run

SMALL = {"model": "conv", "precision": "float32", "train_batch_size": 8, "test_files": [], "max_to_keep": 1}


def train(speech, folder, **changes):
    settings = tiny_settings(speech, **SMALL | {"checkpoint_dir": folder, "epochs": 3} | changes)
    record = RunRecord(folder)
    with Membership(None, settings, WorkerHistory(), record.event) as membership, record:
        warm_start = resolve_warm_start(settings, is_chief=True)
        with closing(warm_start.task):
            Chief(warm_start, None, membership, record).run()
    return summary(folder)


def rows(speech, split):
    return [(row.audio, row.text) for row in read_manifests([speech / f"{split}.csv"])]


def export(run, *more):
    return main(["export", f"--checkpoint_dir={run}", f"--export_dir={run}/export", *more])


def exported(run):
    return json.loads((run / "export/export.json").read_text())["checkpoint"]


def rewrite(path, scale, *, as_first_released):
    """The checkpoint, with its weights multiplied."""
    with np.load(path) as archive:
        arrays = {name: archive[name] for name in archive}
    state = json.loads(arrays.pop("state.json"))
    for name in ("corpus", "training", "has_diverged") * as_first_released:
        del state[name]
    np.savez(path, **{name: array * np.float32(scale if "weights/" in name else 1) for name, array in arrays.items()})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("state.json", json.dumps(state))


@pytest.fixture(scope="module")
def finished(speech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(speech, folder, validation_step=2, max_to_keep=2, export_dir=folder / "export")
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_last_epoch_is_validated_whatever_the_step(finished):
    assert [bool(end["dev"]) for end in events(finished, "epoch_end")] == [False, True, True]


def test_the_best_is_scored_on_a_changed_dev_set_and_the_changes_are_recorded(run, speech, tmp_path, capsys):
    dev = write_manifest(tmp_path / "dev.csv", rows(speech, "dev")[1:])
    result = train(speech, run, dev_files=[dev], epochs=4, weight_decay=99.0)  # which wipes out what was learnt
    assert result["checkpoint"]["epoch"] in (2, 3) and result["dev"]["samples"] == 5
    assert [change["what"] for change in result["changes"]] == ["--epochs", "--weight_decay", "the dev set"]
    assert events(run, "changed")[0]["changes"] == result["changes"]
    assert "--weight_decay: was 0.0, and is 99.0" in capsys.readouterr().out


def test_a_rate_that_a_plateau_lowered_stays_low_on_a_changed_dev_set(run, speech, tmp_path, capsys):
    # By this margin the run's epoch 3 was a plateau. An epoch's score sets the rate of the next but one.
    plateaus = {"reduce_lr_on_plateau": True, "plateau_epochs": 1, "plateau_reduction": 0.5, "es_min_delta": 1000}
    dev = write_manifest(tmp_path / "dev.csv", rows(speech, "dev")[1:])
    train(speech, run, dev_files=[dev], epochs=7, **plateaus)
    rates = re.findall(r"the learning rate is (\S+) from epoch (\d)", capsys.readouterr().out)
    assert rates == [("0.005", "5"), ("0.0025", "7")]


def test_a_finished_run_refuses_new_data_and_keeps_its_record(run, speech, tmp_path):
    before = summary(run), contents(run / "export")
    fewer = [write_manifest(tmp_path / "train.csv", rows(speech, "train")[1:])]
    with pytest.raises(BadInput, match="--more_epochs N, or --epochs above 3"):
        train(speech, run, train_files=fewer, export_dir=run / "export")
    assert (summary(run), contents(run / "export")) == before and read_status(run).status == "finished"


@pytest.mark.parametrize("rate", [1e12, *(pytest.param(rate, marks=pytest.mark.slow) for rate in (3.0, 1e3))])
def test_a_diverged_model_replaces_nothing_and_a_lower_rate_goes_on(run, speech, rate):
    before, more = contents(run / "export"), {"epochs": 4, "dev_files": []}
    with pytest.raises(Failure, match="--learning_rate below"):
        train(speech, run, **more, learning_rate=rate, export_dir=run / "export")
    assert contents(run / "export") == before
    assert train(speech, run, **more)["epochs"] == 4
    assert max(np.abs(array).max() for name, array in last_arrays(run).items() if "weights" in name) < 10


@pytest.mark.slow
def test_a_new_run_that_blows_up_but_stays_finite_fails_and_starts_again_at_a_lower_rate(speech, tmp_path):
    with pytest.raises(Failure, match="diverged"):
        train(speech, tmp_path, learning_rate=3.0, epochs=2)
    assert train(speech, tmp_path, epochs=2)["dev"]["loss"] < 50


@pytest.mark.parametrize("scale", [1e12, pytest.param(300, marks=pytest.mark.slow)])
def test_a_diverged_checkpoint_of_the_first_release_is_passed_over(run, speech, capsys, scale):
    rewrite(max(run.glob("checkpoints/*")), scale, as_first_released=True)
    assert train(speech, run)["epochs"] == 3 and np.abs(last_arrays(run)["weights/output/bias"]).max() < 10
    assert "(epoch 2)" in capsys.readouterr().out


def test_an_export_is_tried_before_it_replaces_another(run, capsys):
    before = contents(run / "export")
    rewrite(max(run.glob("checkpoints/*")), 1e30, as_first_released=False)
    assert export(run, "--use_epoch=3") == 1 and "not finite" in capsys.readouterr().err
    assert contents(run / "export") == before


def test_the_only_copy_of_the_best_is_not_replaced(run, capsys):
    assert exported(run)["epoch"] == 3
    (run / "checkpoints" / exported(run)["file"]).unlink()
    assert export(run) == 2 and "holds epoch 3, the run's best" in capsys.readouterr().err


def test_the_demo_replaces_no_real_model(run, tmp_path, capsys):
    assert main(["launch", f"--checkpoint_dir={tmp_path}/new", f"--export_dir={run}/export"]) == 2
    assert main(["launch", f"--checkpoint_dir={run}", f"--export_dir={tmp_path}/new"]) == 2
    assert capsys.readouterr().err.count("this would be the demo") == 2


def test_export_chooses_again_on_the_runs_own_dev_set(run):
    assert export(run, "--average_best=2", "--best_by=cer") == 0
    assert "with the next best, of epoch" in exported(run)["why"] and "CER" in exported(run)["why"].split(":")[0]


def test_clips_of_the_dev_or_test_set_are_not_trained_on(speech, tmp_path):
    test = write_manifest(tmp_path / "test.csv", rows(speech, "train")[:3])
    result = train(speech, tmp_path / "run", epochs=1, test_files=[test])
    assert (result["clips_in_common"], result["samples"]) == (3, TRAIN_CLIPS - 3)
    assert main(["report", str(tmp_path / "run")]) == 0
    assert "has them too: 3." in (tmp_path / "run/report.html").read_text()
    with pytest.raises(BadInput, match="nothing to train on"):
        train(speech, tmp_path / "other", dev_files=[speech / "train.csv"])


def test_another_alphabet_is_blamed_on_the_checkpoint(finished, speech, tmp_path):
    other = write_manifest(tmp_path / "train.csv", [(audio, "да") for audio, _ in rows(speech, "train")])
    with pytest.raises(BadInput, match=r"another alphabet.*--drop_source_layers 1"):
        train(speech, tmp_path / "run", train_files=[other], load_checkpoint_dir=finished)


@pytest.mark.parametrize("lacking", [{"dev_files": []}, {"validation_step": 0}])
@pytest.mark.parametrize("name", ["early_stop", "reduce_lr_on_plateau"])
def test_what_watches_the_dev_loss_is_refused_without_one(speech, tmp_path, name, lacking):
    with pytest.raises(BadInput, match=f"--no{name}"):
        checks.check_for_chief(tiny_settings(speech, checkpoint_dir=tmp_path, **{name: True}, **lacking))


@pytest.mark.parametrize(
    ("variable", "later_job", "ended", "total"),
    [
        ("SLURM_JOB_ID", "7", True, 3),
        ("PS_TRAINER_JOB", "7", True, 3),
        ("SLURM_JOB_ID", "8", True, 5),
        ("SLURM_JOB_ID", "8", False, 3),
        ("NO_JOB", "", False, 3),
        ("NO_JOB", "", True, 5),
    ],
)
def test_more_epochs_are_added_once_for_a_job(run, speech, monkeypatch, variable, later_job, ended, total):
    settings = tiny_settings(speech, checkpoint_dir=run, more_epochs=2)
    monkeypatch.setenv(variable, "7")
    with suppress(Interrupted), RunRecord(run) as record:
        record.run_start(settings.model_dump(mode="json") | {"epochs": 3}, [])
        if not ended:
            raise Interrupted(signal.SIGTERM)
    monkeypatch.setenv(variable, later_job)
    assert with_total_epochs(settings).epochs == total


@pytest.mark.parametrize(
    ("limit", "first"),
    [
        (0, ["_untrained", "__init__", "train", "start_from", "weights"]),
        (10**9, ["__init__", "train", "weights", "_untrained", "start_from"]),
    ],
)
def test_snapshots_and_a_large_models_start_take_turns_in_memory(speech, tmp_path, monkeypatch, limit, first):
    order, reached = [], threading.Event()

    def note(owner, name, before=lambda: None):
        method = getattr(owner, name)

        def noted(*arguments):
            before()
            result = method(*arguments)
            order.append(name)
            if name == ("weights" if limit else "train"):
                reached.set()
            return result

        monkeypatch.setattr(owner, name, noted)

    def dawdle():
        assert reached.wait(60)
        time.sleep(1)  # for the training to go as far as it may

    monkeypatch.setattr("ps_trainer.engine.parameters.LARGE_MODEL", limit)
    for owner, name in (Probe, "_untrained"), (Local, "__init__"), (Local, "train"), (Local, "weights"):
        note(owner, name)
    note(Probe, "start_from", dawdle)
    note(Probe, "check", dawdle)
    train(speech, tmp_path, epochs=2, scheme="local")
    del order[len(order) - 1 - order[::-1].index("train")]  # the second epoch runs beside the chief's work
    assert order == [*first, "check", "weights", "check"]
