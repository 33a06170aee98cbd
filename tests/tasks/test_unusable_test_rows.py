"""A test row with unusable audio counts as wholly wrong, in every task."""

import numpy as np
import pytest
import soundfile

from ps_trainer.analysis.errors import Scored
from ps_trainer.config.settings import Settings
from ps_trainer.data.rows import Row
from ps_trainer.tasks.asr.scoring import Scorer
from ps_trainer.tasks.base import initial_weights
from ps_trainer.tasks.registry import create_task
from ps_trainer.telemetry.scores import describe_test
from tests.corpora import write_tone

BAD = ["gone.wav", "page.wav", "silent.wav"]


@pytest.fixture
def files(tmp_path):
    """27 usable rows of two speakers, and in a file of their own 3 that are not."""
    write_tone(tmp_path / "0.wav", pitch=300)
    write_tone(tmp_path / "1.wav", pitch=3000)
    (tmp_path / "page.wav").write_text("<html>")
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 16000)
    header = "wav_filename,transcript,speaker\n"
    (tmp_path / "good.csv").write_text(header + "".join(f"{n % 2}.wav,a,{n % 2}\n" for n in range(27)))
    (tmp_path / "bad.csv").write_text(header + "".join(f"{name},a a,0\n" for name in BAD))
    return [tmp_path / "good.csv", tmp_path / "bad.csv"]


def evaluated(files, split="test", biases=None, **values):
    task = create_task(Settings(n_hidden=4, n_layers=1, train_files=files[:1], **{f"{split}_files": files}, **values))
    weights = initial_weights(task.weight_specs, seed=0)
    for name in biases or ():
        weights[name][0] = 500
    return task.evaluate(weights, task.corpus(split), 32, keep_all=True)


def test_in_speech_recognition(files):
    result = evaluated(files, biases=["layer_6/bias"])  # which writes "a"
    assert result.scores | {"loss": 0} == {"samples": 30, "unusable": 3, "loss": 0, "wer": 6 / 33, "cer": 9 / 36}
    assert result.parts[str(files[1])] == {"samples": 3, "unusable": 3, "loss": None, "wer": 1, "cer": 1}
    assert [(each["res"], each["wer"]) for each in result.samples if "unusable" in each] == [("", 1)] * 3
    text = describe_test(result.scores, result.worst, result.parts)
    assert "Test on 30 clips" in text and text.count("(3 unusable clips counted as wholly wrong)") == 2


def test_with_a_language_model_the_greedy_rates_count_it_too(tmp_path):
    scorer = Scorer(1)
    scorer.add(Scored(Row(tmp_path, 1, "a.wav", "a"), 1.0, "a", 1.0), greedy="a")
    scorer.add(Scored(Row(tmp_path, 2, "b.wav", "a", "missing"), None, "", None), greedy="")
    assert scorer.result().scores["greedy_wer"] == 0.5


def test_in_a_task_of_ones_own(files):
    result = evaluated(files, biases=["words/bias"], task="examples.keywords:KeywordSpotting")
    assert (result.scores["unusable"], result.scores["error"], len(result.samples)) == (3, 0.1, 30)


def test_in_speaker_verification(files, tmp_path):
    speaker = {"task": "speaker", "model": "conv", "embedding_size": 8}
    assert evaluated(files, "dev", **speaker).scores["eer"] == 0
    result = evaluated(files, **speaker)
    # Each of the three is in a pair with every other clip.
    same, different = (3 * 14 + 3) / (17 * 16 / 2 + 13 * 12 / 2), 3 * 13 / (17 * 13)
    assert (result.scores["unusable"], result.scores["eer"]) == (3, pytest.approx((same + different) / 2))

    write_tone(tmp_path / "2.wav", pitch=300)
    write_tone(tmp_path / "3.wav", pitch=3000)
    write_tone(tmp_path / "4.wav", pitch=300)
    files[0].write_text(files[0].read_text() + "2.wav,a,0\n3.wav,a,1\n4.wav,a,0\n")
    (tmp_path / "trials").write_text("1 2.wav 4.wav\n0 2.wav 3.wav\n1 2.wav gone.wav\n0 3.wav page.wav")
    assert evaluated(files, **speaker, test_trials=tmp_path / "trials").scores["eer"] == 0.5
