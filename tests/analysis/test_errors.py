import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ps_trainer.analysis import resampling
from ps_trainer.analysis.differences import aligned, marked
from ps_trainer.analysis.errors import Scored, analyse, clip_errors, compare
from ps_trainer.cli.main import main
from ps_trainer.data.rows import Row
from tests.stored import STORED
from tests.stored.asking import add_speech


def scored(*clips):
    return [
        Scored(Row(Path(), line, "a.wav", said, speaker=speaker), seconds, heard, 1.0)
        for line, (said, heard, speaker, seconds) in enumerate(clips)
    ]


def test_texts_are_aligned_by_word_or_by_character():
    assert aligned("a b c d", "a c d e") == [("a ", "a "), ("b ", ""), ("c d ", "c d "), ("", "e ")]
    assert marked("turn left now please", "turn lift now") == "turn [-left-]{+lift+} now [-please-]"
    assert (marked("ŋɔ", "ŋo"), marked("今天好", "今大好")) == ("[-ŋɔ-]{+ŋo+}", "今[-天-]{+大+}好")


def test_errors_are_counted_by_kind_speaker_and_length():
    found = analyse(scored(("a cat", "a cot", "x", 0.5), ("cat sat", "cot", "y", 4), ("on", "on it", "y", 4)))
    assert str(found.words) == "2 substitutions, 1 deletion, 1 insertion"
    assert found.characters.commonest[0].model_dump() == {"said": "a", "heard": "o", "count": 2}
    assert [(each.name, each.samples, each.wer) for each in found.by_speaker] == [("y", 2, 1), ("x", 1, 0.5)]
    assert [(each.name, each.cer) for each in found.by_length] == [("under 1 s", 0.2), ("3 to 5 s", 8 / 9)]


def test_the_interval_and_the_paired_test_agree_with_the_binomial_distribution():
    assert resampling.interval(np.arange(2500) % 5 == 0, np.ones(2500)) == pytest.approx((0.184, 0.216), abs=0.002)
    assert resampling.p_value(np.array([1] * 9 + [-1] + [0] * 50)) == pytest.approx(22 / 1024, abs=0.005)
    assert resampling.p_value(np.zeros(5, int)) == 1


def test_results_are_paired_by_row_whatever_their_order():
    good, bad = (scored(*[(f"a {at}", f"{heard} {at}", "", 1) for at in range(20)]) for heard in "ab")
    found = compare(clip_errors(good[::-1]), clip_errors(bad))["wer"]
    assert (found.difference, found.interval) == (-0.5, (-0.5, -0.5)) and "which is better" in str(found)
    assert compare(clip_errors(good), clip_errors(bad[1:])) is None


def test_evaluate_and_rank_tell_of_a_stored_run(tmp_path, monkeypatch, capsys):
    def ask(*words):
        assert main([*words, "--checkpoint_dir=run"]) == 0
        return capsys.readouterr().out

    add_speech(shutil.copytree(STORED / "1/asr", tmp_path, dirs_exist_ok=True))
    monkeypatch.chdir(tmp_path)
    found = json.loads(ask("evaluate", "--test_files=speech/test.csv", "--against=run", "--json"))
    low, high = found["analysis"]["intervals"]["cer"]
    assert low <= found["cer"] <= high and len(found["analysis"]["by_speaker"]) == 3
    assert found["against"]["cer"] == {"rates": [found["cer"]] * 2, "difference": 0, "interval": [0, 0], "p_value": 1}
    text = ask("evaluate", "--test_files=speech/test.csv")
    assert all(heading in text for heading in ("Errors in characters", "By speaker", "95% intervals", "differences:"))
    rows = json.loads(ask("data", "rank", "--rows=0", "--json"))["rows"]
    losses = [row["loss"] for row in rows]
    assert sorted(row["line"] for row in rows) == [*range(2, 48)] and losses == sorted(losses, reverse=True)
