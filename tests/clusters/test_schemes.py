"""What the schemes compute on real ps and worker processes, against plain arithmetic in this one."""

import numpy as np
import pytest

from tests.corpora import TINY, TRAIN_CLIPS, tiny_flags
from tests.processes import events, last_arrays, summary
from tests.schemes.running import PLAIN, Reference, assert_close


def weights_in(folder):
    return {name.removeprefix("weights/"): array for name, array in last_arrays(folder).items()}


@pytest.mark.parametrize("scheme", ["sync", "allreduce"])
def test_three_workers_equal_one_process_on_the_joined_batches(processes, speech, tmp_path, scheme):
    # Ten batches, of which one is short, and the last update leaves two workers without one.
    changes = {"train_batch_size": 5}
    flags = tiny_flags(speech, **PLAIN, **changes, epochs=1, scheme=scheme, lr_scaling="none", checkpoint_dir="run")
    # Only the chief reads the dev set, whose clips every worker must leave out.
    processes.run("launch", "2:3:0", *flags, f"--train_files={speech}/dev.csv,{speech}/train.csv")
    reference = Reference(speech, **changes)
    joined = [np.concatenate(reference.plan[start : start + 3]) for start in range(0, 10, 3)]
    assert_close(weights_in(tmp_path / "run"), reference.adam(reference.start, joined, beta2=0.999**3), 1e-4)
    result = summary(tmp_path / "run")
    assert all(worker["steps"] for worker in result["workers"])
    assert result["steps"] == 10 > result["steps_beside_idle"] >= 1
    jobs = {device.split("/")[1] for device in events(tmp_path / "run", "run_start")[0]["weights_on"]}
    assert jobs == {"job:ps" if scheme == "sync" else "job:worker"}


def test_an_uncompressed_local_round_on_two_workers_gives_the_update_of_its_formula(processes, speech, tmp_path):
    changes = {"train_batch_size": TRAIN_CLIPS // 2, "outer_momentum": 0.5, "lr_scaling": "none"}
    flags = tiny_flags(speech, **PLAIN, **changes, epochs=1, scheme="local", local_bits=32, checkpoint_dir="run")
    processes.run("launch", "2:2:0", *flags)
    reference = Reference(speech, **changes, learning_rate=TINY["learning_rate"] / 2)
    # The epoch is one round of two batches. Each worker takes one, unless the other was quick enough to take both.
    apart = [worker["steps"] for worker in summary(tmp_path / "run")["workers"]] == [1, 1]
    one_adam = None if apart else {}
    copies = [reference.adam(reference.start, [batch], one_adam, 0.4, 0.999**2) for batch in reference.plan]
    change = {name: np.mean([copy[name] - start for copy in copies], 0) for name, start in reference.start.items()}
    found = weights_in(tmp_path / "run")
    assert_close({name: found[name] - start for name, start in reference.start.items()}, change, 1e-3)


@pytest.mark.slow
def test_local_rounds_learn_on_few_bytes_and_other_schemes_resume_from_them(processes, speech, tmp_path):
    processes.run("launch", "1:2:0", *tiny_flags(speech, epochs=20, scheme="local", checkpoint_dir="run"))
    result, losses = summary(tmp_path / "run"), [event["train_loss"] for event in events(tmp_path / "run", "epoch_end")]
    assert (result["scheme"], result["samples"]) == ("local", 20 * TRAIN_CLIPS)
    assert losses[-1] < losses[0] / 3
    uncompressed = 2 * result["steps"] * sum(array.nbytes for array in last_arrays(tmp_path / "run").values())
    assert result["wire_bytes"] < uncompressed / 20

    for epochs, scheme in enumerate(["sync", "allreduce", "local"], 21):
        processes.run("train", *tiny_flags(speech, epochs=epochs, scheme=scheme, checkpoint_dir="run"))
        assert summary(tmp_path / "run")["scheme"] == scheme
        assert events(tmp_path / "run", "epoch_end")[-1]["train_loss"] < losses[0] / 2


@pytest.fixture
def train_under_auto(processes, speech, tmp_path):
    def train(topology, epochs):
        output = processes.run(
            "launch", topology, *tiny_flags(speech, epochs=epochs, scheme=None, checkpoint_dir="run")
        )
        result = summary(tmp_path / "run")
        assert (result["scheme"], result["samples"]) == (result["choice"]["scheme"], epochs * TRAIN_CLIPS)
        return result["choice"], output.stdout

    return train


@pytest.mark.slow
def test_auto_keeps_its_choice_until_the_cluster_changes(train_under_auto):
    first, output = train_under_auto("1:1:0", 1)
    assert first["why"] in output and first["why"].startswith(f"Chose {first['scheme']}")
    same, output = train_under_auto("1:1:0", 2)
    assert same == first and f"the scheme stays {first['scheme']}" in output
    changed, output = train_under_auto("1:2:0", 3)
    assert changed["measured"]["workers"] == 2 and changed["why"] in output


def test_workers_follow_the_size_that_the_chief_chose_and_a_resumed_run_keeps_it(processes, speech, tmp_path):
    files = [f"--{split}_files={speech}/{split}.csv" for split in ("train", "dev")]
    flags = ["--config=general", *files, "--checkpoint_dir=run", "--time_limit=1h"]
    assert "--n_hidden 64, --n_layers 4, --train_batch_size 8" in processes.run("launch", *flags, "--epochs=2").stdout
    result = summary(tmp_path / "run")
    assert (result["steps"], result["samples"]) == (2 * 6, 2 * TRAIN_CLIPS)

    assert "For this corpus" not in processes.run("train", *flags, "--epochs=6").stdout
    result = summary(tmp_path / "run")
    assert ([change["what"] for change in result["changes"]], result["steps"]) == (["--epochs"], 6 * 6)
