import errno
import os

import numpy as np
import pytest

from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.artifacts.state import Epoch, Progress, Snapshot, State
from ps_trainer.errors import BadInput, Failure


def save(folder, devs, keep=2, best_by="loss", digests=None, **fields):
    """A checkpoint for each epoch, whose weights hold its number."""
    checkpoints, history = Checkpoints(folder), []
    for epoch, dev in enumerate(devs, 1):
        history.append(Epoch(epoch=epoch, train_loss=1, dev=dev, dev_digest=digests[epoch - 1] if digests else "d"))
        progress = Progress(epochs=epoch, steps=10 * epoch)
        state = State(
            model={}, task={}, best_by=best_by, scheme="async", plan="", progress=progress, history=history[:], **fields
        )
        arrays = {"a/b": np.full(5000, epoch, np.float32)}
        checkpoints.save(state, Snapshot(arrays, {"updates": np.float64(epoch)}, progress), keep)
    return sorted((folder / "checkpoints").iterdir())


def losses(*values):
    return [{"loss": value, "wer": 0.5} for value in values]


def chosen(folder, which="auto"):
    choice = Checkpoints(folder).choose(which)
    return choice.weights["a/b"][0], choice.why


def test_the_last_few_and_the_best_are_kept(tmp_path):
    files = save(tmp_path, losses(5, 2, 3, None, 4, 6))
    assert [file.name for file in files] == ["step-00000020.npz", "step-00000050.npz", "step-00000060.npz"]
    assert chosen(tmp_path) == (2, "the lowest dev loss of the run: loss 2.000, WER 50.00%")
    assert chosen(tmp_path, "last")[0] == 6
    assert Checkpoints(tmp_path).restore()[1].optimiser == {"updates": 6}


def test_best_by_wer_breaks_ties_by_loss(tmp_path):
    save(
        tmp_path, [{"loss": loss, "wer": wer} for loss, wer in [(1, 0.3), (3, 0.1), (2, 0.1), (4, 0.1)]], best_by="wer"
    )
    assert chosen(tmp_path)[0] == 3


def test_scores_on_an_earlier_dev_set_do_not_count(tmp_path):
    save(tmp_path, losses(1, 8, 9), digests="abb")
    assert chosen(tmp_path)[0] == 2


def test_without_a_dev_set_the_last_is_chosen(tmp_path):
    save(tmp_path, [*losses(1), None], digests=["dropped on resuming", None])
    assert chosen(tmp_path) == (2, "the last, since there are no dev scores to choose by")
    with pytest.raises(BadInput, match="--load_evaluate last"):
        chosen(tmp_path, "best")


@pytest.mark.parametrize("damage", ["cut short", "flipped byte"])
def test_a_damaged_checkpoint_is_passed_over_with_a_warning(tmp_path, capsys, damage):
    newest = save(tmp_path, losses(2, 1))[-1]
    content = bytearray(newest.read_bytes())
    content[10000] ^= 1
    newest.write_bytes(content[:10000] if damage == "cut short" else content)
    assert Checkpoints(tmp_path).restore()[1].progress.epochs == chosen(tmp_path)[0] == 1
    assert f"{newest} is damaged" in capsys.readouterr().err


def test_a_run_is_never_started_afresh_over_damaged_checkpoints(tmp_path):
    os.truncate(save(tmp_path, losses(1))[0], 100)
    with pytest.raises(BadInput, match="Every checkpoint"):
        Checkpoints(tmp_path).restore()


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = save(tmp_path, losses(1))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Failure, match="No space left"):
        save(tmp_path, losses(7))
    assert sorted((tmp_path / "checkpoints").iterdir()) == before
    assert "loss 1.000" in chosen(tmp_path)[1]


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    save(tmp_path, losses(1), format_version=2)
    with pytest.raises(BadInput, match="format version 2"):
        Checkpoints(tmp_path)


def test_the_best_few_are_kept_and_averaged_without_a_damaged_one(tmp_path):
    files = save(tmp_path, losses(3, 1, 9, 9, 9, 2, 9, 9), keep=1, average_best=3)
    mean, why = chosen(tmp_path)
    assert mean == pytest.approx((2 + 6 + 1) / 3) and why.endswith("averaged with the next best, of epochs 6, 1")
    content = bytearray(files[0].read_bytes())
    content[10_000] ^= 1
    files[0].write_bytes(content)
    assert chosen(tmp_path)[0] == pytest.approx((2 + 6 + 8) / 3)
