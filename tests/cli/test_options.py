import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config import typography
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from tests.cli.parsing import COMMANDS, parse


def settings_from(*words):
    return parse(words).settings()


@pytest.mark.parametrize("words", [["--n_hidden", "7"], ["--n_hidden=7"], ["--n-hidden", "7"], ["-n_hidden", "7"]])
def test_spellings_of_a_value(words):
    assert settings_from(*words).n_hidden == 7


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--early_stop", True),
        ("--early_stop True", True),
        ("--early_stop --epochs 3", True),
        ("--early_stop False", False),
        ("--early-stop=false", False),
        ("--early_stop --noearly_stop", False),
        ("--early_stop --no-early-stop", False),
    ],
)
def test_spellings_of_a_switch(words, expected):
    assert settings_from(*words.split()).early_stop is expected


def test_a_switch_leaves_a_file_name_alone():
    assert parse(["--strict", "a.csv", "--", "--b.csv"], "data check").positional == ["a.csv", "--b.csv"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--exprot_dir e", "Unknown flag --exprot_dir. Did you mean --export_dir?"),
        ("--epochs", "--epochs needs a value"),
        ("--export_dir --epochs 3", "--export_dir needs a value"),
        ("--export_dir --log_level 1 e", "--export_dir needs a value"),
        ("--export-dir -epochs 3", "--export-dir needs a value"),
        ("-epohcs 3", "Did you mean --epoch"),
        ("--export_dir=", "--export_dir cannot be '': expected a path"),
        ("--epochs many", "--epochs cannot be 'many': expected a valid integer"),
        ("--learning_rate -1e-3", "--learning_rate cannot be '-1e-3': expected greater than 0"),
        ("--learning_rate nan", "expected a finite number"),
        ("--model lstm", "expected deepspeech, bilstm, conv, glu, ge2e, wav2vec2, whisper or package.module:factory"),
        ("--strict=perhaps", "expected true or false"),
        ("--cache_dir gs://bucket/cache", "expected a path on this machine"),
        ("--checkpoint_dir hdfs://node/run", "expected a path, gs://BUCKET/PATH or s3://BUCKET/PATH"),
        ("--checkpoint_dir s3://", "expected a path, gs://BUCKET/PATH"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(BadInput) as error:
        settings_from(*words.split())
    assert message in str(error.value)


def test_a_repeated_list_grows_but_a_list_of_files_is_replaced():
    typed = "--augment gain --augment= --augment speed --augment noise --train_files a --train_files b"
    assert settings_from(*typed.split()).given() == {"augment": ["speed", "noise"], "train_files": ["b"]}


def test_flags_win_over_later_files_which_win_over_earlier_ones(tmp_path):
    (tmp_path / "a").write_text("epochs: 1\nn_hidden: 1\nmax_to_keep: 1\n")
    (tmp_path / "b").write_text("epochs: 2\nn_hidden: 2\n")
    settings = settings_from("--epochs=3", f"--config={tmp_path}/a", f"--config={tmp_path}/b")
    assert (settings.epochs, settings.n_hidden, settings.max_to_keep, settings.beta1) == (3, 2, 1, 0.9)


@given(
    st.dictionaries(
        st.sampled_from([name for name in COMMANDS["train"].fields if name.endswith(("_files", "_dir", "_path"))]),
        st.text().filter(lambda value: not typography.advice(value)),
    )
)
def test_a_launcher_passes_any_value_on_unchanged(flags):
    arguments = parse([f"--{name}={value}" for name, value in flags.items()])
    assert {name: given.value for name, given in parse(arguments.for_train()).flags.items()} == flags


def test_a_models_own_defaults_give_way_to_a_checkpoints_sizes():
    for typed in ({"model": "conv"}, {"task": "speaker"}):
        assert Settings(**typed).given() == typed
    settings = Settings(task="speaker").with_stored({"model": "conv", "n_hidden": 128})
    assert (settings.n_hidden, settings.n_layers, settings.best_by) == (128, 10, "eer")
