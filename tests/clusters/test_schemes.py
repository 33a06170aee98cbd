"""What the schemes compute on real ps and worker processes, against plain arithmetic in this one."""

import numpy as np
import pytest

from tests.corpora import BATCHES, TRAIN_CLIPS, tiny_flags
from tests.processes import events, last_arrays, summary, wait_until
from tests.schemes.running import PLAIN, Reference, assert_close


def weights_in(folder):
    return {name.removeprefix("weights/"): array for name, array in last_arrays(folder).items()}


def test_sync_on_three_workers_equals_one_process_on_the_joined_batches(processes, speech, tmp_path):
    flags = tiny_flags(speech, **PLAIN, epochs=1, scheme="sync", lr_scaling="none", checkpoint_dir="run")
    processes.run("launch", "2:3:0", *flags)
    reference = Reference(speech)
    joined = [np.concatenate(reference.plan[start : start + 3]) for start in range(0, BATCHES, 3)]
    assert_close(weights_in(tmp_path / "run"), reference.adam(reference.start, joined), 1e-4)
    assert all(worker["steps"] for worker in summary(tmp_path / "run")["workers"])


def test_an_uncompressed_local_round_on_two_workers_gives_the_update_of_its_formula(processes, speech, tmp_path):
    changes = {"train_batch_size": TRAIN_CLIPS // 2, "outer_momentum": 0.5}
    flags = tiny_flags(speech, **PLAIN, **changes, epochs=1, scheme="local", local_bits=32, checkpoint_dir="run")
    processes.run("launch", "2:2:0", *flags)
    reference = Reference(speech, **changes)
    # The epoch is one round of two batches. Each worker takes one, unless the other was quick enough to take both.
    apart = [worker["steps"] for worker in summary(tmp_path / "run")["workers"]] == [1, 1]
    shares = [[batch] for batch in reference.plan] if apart else [reference.plan]
    copies = [reference.adam(reference.start, batches, beta1=0.8) for batches in shares]
    change = {
        name: 1.5 * np.mean([copy[name] - start for copy in copies], 0) for name, start in reference.start.items()
    }
    found = weights_in(tmp_path / "run")
    assert_close({name: found[name] - start for name, start in reference.start.items()}, change, 1e-3)


def test_local_rounds_learn_on_few_bytes_and_other_schemes_resume_from_them(processes, speech, tmp_path):
    processes.run("launch", "1:2:0", *tiny_flags(speech, epochs=20, scheme="local", checkpoint_dir="run"))
    result, losses = summary(tmp_path / "run"), [event["train_loss"] for event in events(tmp_path / "run", "epoch_end")]
    assert (result["scheme"], result["samples"]) == ("local", 20 * TRAIN_CLIPS)
    assert losses[-1] < losses[0] / 3
    uncompressed = 2 * result["steps"] * sum(array.nbytes for array in last_arrays(tmp_path / "run").values())
    assert result["wire_bytes"] < uncompressed / 20

    for epochs, scheme in [(21, "sync"), (22, "local")]:
        processes.run("train", *tiny_flags(speech, epochs=epochs, scheme=scheme, checkpoint_dir="run"))
        assert summary(tmp_path / "run")["scheme"] == scheme
        assert events(tmp_path / "run", "epoch_end")[-1]["train_loss"] < losses[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["sync", "local"])
def test_epochs_stay_whole_when_a_worker_is_killed(processes, speech, tmp_path, scheme):
    flags = tiny_flags(speech, epochs=100000, scheme=scheme, checkpoint_dir="run")
    launcher = processes.start("launch", "1:2:0", *flags).wait_for_text("Epoch 2/")
    next(process for process in processes.alive("worker") if not process.children()).kill()
    before = len(events(tmp_path / "run", "epoch_end"))
    wait_until(lambda: len(events(tmp_path / "run", "epoch_end")) > before + 3, "more epochs")
    launcher.popen.terminate()
    launcher.wait(143)
    assert all(event["samples"] == event["epoch"] * TRAIN_CLIPS for event in events(tmp_path / "run", "epoch_end"))
