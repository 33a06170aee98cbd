from pathlib import Path

import pytest

from ps_trainer.analysis.errors import Scored
from ps_trainer.config.settings import Settings
from ps_trainer.data.rows import Row
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.base import initial_weights
from ps_trainer.tasks.registry import create_task
from tests.corpora import write_manifest, write_tone


def test_error_rates_come_from_totals_and_the_worst_samples_are_kept():
    scorer = Scorer(worst_count=2)
    pairs = [("a b c d", "a b c d"), ("a b", "a x"), ("one", "on e"), ("a b c d", "a b c")]
    for (reference, hypothesis), loss in zip(pairs, [1.0, 2.0, None, 6.0], strict=True):
        scorer.add(Scored(Row(Path(), 0, "clip", reference), 1.0, hypothesis, loss))
    scores, worst, *_ = scorer.result()
    assert scores == {"samples": 4, "loss": 3.0, "wer": pytest.approx(4 / 11), "cer": pytest.approx(4 / 20)}
    assert [sample["hypothesis"] for sample in worst] == ["on e", "a x"]


def test_rows_that_the_model_cannot_write_are_skipped_in_dev_and_scored_in_test(tmp_path):
    write_tone(tmp_path / "a.wav")
    train = write_manifest(tmp_path / "train.csv", [("a.wav", "ab")])
    other = write_manifest(tmp_path / "other.csv", [("a.wav", "Z"), ("a.wav", "ab" * 50), *[("a.wav", "ab")] * 18])
    task = create_task(Settings(n_hidden=4, train_files=[train], dev_files=[other], test_files=[other]))
    weights = initial_weights(task.weight_specs, seed=0)
    weights["layer_6/bias"][-1] = 50  # writes nothing at all
    dev, test = (task.evaluate(weights, task.corpus(split), 3).scores for split in ("dev", "test"))
    assert (dev["samples"], test["samples"], test["wer"], test["cer"]) == (18, 20, 1, 1)
    assert test["loss"] == pytest.approx(dev["loss"])


def test_a_corpus_has_the_same_digest_wherever_it_lies_and_another_if_it_differs(tmp_path):
    def digest(name, text="ab", pitch=440):
        (tmp_path / name).mkdir()
        clip = write_tone(tmp_path / name / f"{name}.wav", pitch=pitch)
        manifest = write_manifest(tmp_path / name / "train.csv", [(clip.name, text)])
        return create_task(Settings(train_files=[manifest])).corpus("train").digest

    assert digest("here") == digest("there")
    assert len({digest("first"), digest("text", text="ba"), digest("audio", pitch=441)}) == 3
