"""Pretrained models on real clusters, whose workers have neither the model's folder nor the hub."""

import json

import pytest

from tests.clusters.lab import CHIEF, Lab, under, worker
from tests.processes import events, local_jobs, summary
from tests.tasks.pretrained import models

OF_OUR_TINY_MODEL = ("--model", "--n_hidden", "--n_layers")


@under("local")
@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        ("whisper", ["--tune=lora", "--frozen_layers=1"]),
        pytest.param("base", ["--recompute", "--accumulation_steps=2"], marks=pytest.mark.slow),
    ],
)
def test_a_killed_worker_is_briefed_again_and_trains_on(processes, speech, tmp_path, scheme, layout, flags):
    lab = Lab(processes, speech, tmp_path, scheme, without=OF_OUR_TINY_MODEL)
    flags = [*flags, "--learning_rate=0.001"]
    lab.start(CHIEF, *flags, f"--pretrained={models.save(tmp_path / 'model', layout)}")
    for task in lab.tasks[1:]:
        lab.start(task, *flags, "--pretrained=/only/the/chief/has/it")
    lab.await_training(0, 1)
    lab.kill(worker(1))
    lab.await_event("worker_lost", worker(1))
    lab.start(worker(1), *flags, "--pretrained=/only/the/chief/has/it")
    lab.await_event("worker_joined", worker(1), count=2)
    lab.await_training(1)
    lab.finish()
    losses = [event["train_loss"] for event in lab.events("epoch_end")]
    assert losses[-1] < losses[0]


def test_every_task_ends_when_the_chief_cannot_find_the_model(processes, speech):
    jobs, flags = local_jobs(chief=1, ps=1, worker=1), [f"--train_files={speech}/train.csv", "--checkpoint_dir=run"]
    worker, ps = (processes.start_role(jobs, job, 0, *flags, "--pretrained=/no/model") for job in ("worker", "ps"))
    for each in (worker, ps):
        each.wait_for_text("Listening on")
    chief = processes.start_role(jobs, "chief", 0, *flags, "--pretrained=/no/model")
    for each in (chief, worker, ps):
        assert "is no folder on this machine" in each.wait(2).output


@pytest.mark.slow
@pytest.mark.parametrize(("name", "tune"), [("facebook/wav2vec2-base-960h", "lora"), ("openai/whisper-tiny", "all")])
def test_the_recipe_improves_a_published_model(processes, real_corpora, tmp_path, name, tune):
    files = [f"--{split}_files={real_corpora}/an4/{split}.csv" for split in ("train", "dev")]
    flags = ["--config=finetune", f"--pretrained={name}", f"--tune={tune}", "--limit_train=16", "--limit_dev=8"]
    processes.run(
        "train", *files, *flags, "--epochs=1", "--best_by=loss", "--checkpoint_dir=run", "--export_dir=export"
    )
    assert summary(tmp_path / "run")["dev"]["loss"] < events(tmp_path / "run", "start_scored")[0]["dev"]["loss"]
    assert json.loads((tmp_path / "export/export.json").read_text())["pretrained"] == name
