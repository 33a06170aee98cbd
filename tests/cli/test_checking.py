import json

import pytest

from ps_trainer.cli.main import main
from tests.corpora import write_manifest, write_tone


@pytest.fixture
def manifest(tmp_path):
    write_tone(tmp_path / "good.wav")
    write_tone(tmp_path / "brief.wav", seconds=0.112)  # 5 frames
    write_tone(tmp_path / "silent.wav", seconds=0)
    (tmp_path / "page.wav").write_text("<html>Not found</html>")
    (tmp_path / "alphabet.txt").write_text("\n".join(" aehnrt"))
    bad = [("brief.wav", "three"), ("silent.wav", "a"), ("page.wav", "a"), ("gone.wav", "a"), ("good.wav", "")]
    rows = [*bad, ("good.wav", "Naïn"), ("brief.wav", "there"), *[("good.wav", "nan")] * 53]
    return write_manifest(tmp_path / "set.csv", rows)


def test_each_unusable_row_has_its_file_line_and_reason(manifest, capsys):
    assert (
        main(["data", "check", str(manifest), "--alphabet_config_path", f"{manifest.parent}/alphabet.txt", "--json"])
        == 0
    )
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert (result["usable"], result["seconds"], result["characters"]) == (54, 26.612, "aehnrt")
    reasons = ["has 5 frames and needs 6", "no audio", "not whole WAV", "No such file", "transcript is empty", "U+00EF"]
    assert [(row["file"], row["line"]) for row in result["skipped"]] == [(str(manifest), line) for line in range(2, 8)]
    assert all(reason in row["reason"] for reason, row in zip(reasons, result["skipped"], strict=True))
    assert f"'N' (U+004E): 1 time, first in {manifest}, line 7" in output.err


def test_strict_refuses_any_unusable_row(manifest, capsys):
    assert main(["data", "check", "--strict", str(manifest)]) == 2
    assert "leave out --strict" in capsys.readouterr().err


@pytest.mark.parametrize(("good", "exit_code"), [(9, 0), (8, 2)])
def test_more_than_a_tenth_is_refused(tmp_path, capsys, good, exit_code):
    write_tone(tmp_path / "good.wav")
    manifest = write_manifest(tmp_path / "set.csv", [("gone.wav", "a"), *[("good.wav", "a")] * good])
    other_set = write_manifest(tmp_path / "other.csv", [("good.wav", "a")] * 20)
    assert main(["data", "check", str(other_set), str(manifest), "--json"]) == exit_code
    assert json.loads(capsys.readouterr().out)["usable"] == good + 20


def test_chinese_prints_in_an_ascii_locale(processes, tmp_path):
    manifest = write_manifest(tmp_path / "set.csv", [(write_tone(tmp_path / "声.wav").name, "你好")])
    run = processes.run("data", "check", manifest, env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})
    assert "你好" in run.stdout


def test_real_corpora_are_usable_whole(real_corpora, capsys):
    assert main(["data", "check", f"{real_corpora}/fsdd/train.csv", f"{real_corpora}/an4/dev.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["usable"], result["skipped"]) == (2400 + 128, [])
