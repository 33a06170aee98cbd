import sys

import pytest

from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from tests.cli.parsing import COMMANDS
from tests.corpora import tiny_flags


def test_help_lists_every_command_and_setting(capsys):
    assert main(["--help"]) == main(["train", "--help"]) == 0
    text = capsys.readouterr().out
    assert all(f"  {name.split()[0]} " in text for name in COMMANDS)
    assert all(f"  --{name} " in text for name in Settings.model_fields)


@pytest.mark.parametrize("flag", ["-h", "--help", "--helpshort", "--helpfull"])
@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_shown_whatever_mistakes_stand_beside_it(capsys, name, flag):
    assert main([*name.split(), "--wrong", "--epochs", flag]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: ps-trainer {name} ")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("data", "Missing command. See `ps-trainer data --help`"),
        ("status", "Missing argument 'CHECKPOINT_DIR'. See `ps-trainer status --help`"),
        ("verify --export_dir e a.wav", "takes 2 values. See `ps-trainer verify --help`"),
        ("completion csh", "'csh' is not one of 'bash', 'zsh', 'fish'"),
        ("train", "Missing --train_files and --checkpoint_dir"),
        ("train --train_files a.csv b.csv", "Unexpected argument 'b.csv'"),
        ("data check", "Name at least one file"),
        ("launch 1:0:0", "the number of workers cannot be '0'"),
        ("launch 1:2", "neither P:W:G nor a cluster file"),
        ("launch --dev_files dev.csv", "Missing --train_files"),
        ("launch --job_name ps", "`launch` does not take --job_name"),
        ("export --checkpoint_dir nowhere --export_dir e", "nowhere holds no whole checkpoint"),
        ("export --checkpoint_dir d --export_dir e --format gguf", "--format cannot be 'gguf'"),
        ("transcribe --export_dir nowhere a.wav", "nowhere holds no export"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(capsys, monkeypatch, tmp_path, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert message in output.err


@pytest.mark.parametrize("command", ["train", "launch"])
@pytest.mark.parametrize(
    "flag",
    ["train_files", "dev_files", "test_files", "alphabet_config_path", "cache_dir", "checkpoint_dir", "export_dir"],
)
def test_every_path_is_checked_before_anything_starts(capsys, speech, tmp_path, command, flag):
    wrong = speech / "train.csv" / "under a file"
    assert main([command, *tiny_flags(speech, **{"checkpoint_dir": tmp_path / "run", flag: wrong})]) == 2
    assert f"--{flag}: cannot" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("words", ["--help", "train --epochs x", "train", "launch --dry-run", "data check x.csv"])
def test_quick_answers_do_not_import_tensorflow(processes, words):
    code = "import sys; from ps_trainer.cli.main import main; main(sys.argv[1:]); sys.exit('tensorflow' in sys.modules)"
    assert processes.run(*words.split(), program=[sys.executable, "-c", code]).output
