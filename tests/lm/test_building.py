import shutil
from pathlib import Path

import kenlm
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.lm.kneser_ney import Model
from ps_trainer.tasks.asr.decoding import Decoding
from tests.corpora import write_manifest
from tests.stored import STORED


@pytest.fixture
def build(tmp_path, monkeypatch, capsys):
    """Returns the model's words, and what was said."""
    monkeypatch.chdir(tmp_path)

    def build(*words):
        assert main(["lm", "build", *words, "--output=lm.arpa"]) == 0
        unigrams = Path("lm.arpa").read_text().split("\n\n")[1].splitlines()[4:]
        return {line.split("\t")[1] for line in unigrams}, capsys.readouterr().out

    return build


@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=8), min_size=1, max_size=60), st.integers(2, 5))
def test_after_any_words_the_probabilities_add_up_to_one_in_kenlm(tmp_path, sentences, order):
    model = Model(sentences, order)
    (path := tmp_path / "lm.arpa").write_text("".join(model.arpa()))
    (quiet := kenlm.Config()).show_progress = False
    reader = kenlm.Model(str(path), quiet)
    reader.BeginSentenceWrite(state := kenlm.State())
    for word in [*sentences[0], "a", "unseen", "b", "c"]:
        following = (reader.BaseScore(state, each, kenlm.State()) for each in model.vocabulary if each != "<s>")
        assert sum(10**score for score in following) == pytest.approx(1, abs=1e-4)
        reader.BaseScore(state, word, state := kenlm.State())


def test_a_small_text_gets_the_probabilities_that_are_worked_out_by_hand():
    """a follows two different tokens, and b and the end one each. So 2 of 4 counts are freed, for 4 tokens."""
    rows = [line.split("\t") for line in "".join(Model([["a", "b"], ["a", "a", "b"]], 2).arpa()).splitlines()]
    found = {row[1]: 10 ** float(row[0]) for row in rows if row[1:]}
    assert [found[each] for each in ("<unk>", "a", "b", "a b")] == pytest.approx([1 / 8, 3 / 8, 1 / 4, 1 / 3 + 1 / 8])


def test_dev_and_test_text_stays_out_unless_it_is_asked_for(build):
    write_manifest(Path("train.csv"), [("1.wav", "one"), ("2.wav", "both")])
    write_manifest(Path("dev.csv"), [("3.wav", "secret"), ("4.wav", "both")])
    write_manifest(Path("all.csv"), [("1.wav", "one"), ("3.wav", "secret")])
    Path("book.txt").write_text("Secret!\nin 1999 <s> too\n")
    words, said = build("train.csv", "book.txt", "all.csv")
    assert words == {"one", "both", "in", "1999", "too"}
    assert "Left out 1 sentence of book.txt" in said and "Kept 1 sentence of train.csv" in said
    assert build("dev.csv", "all.csv")[0] == build("all.csv", "--test_files=dev.csv")[0] == {"one"}
    assert "secret" in build("train.csv", "dev.csv", "--keep_held_out")[0]
    assert "No dev or test set was given or found" in build("book.txt")[1]


def test_the_text_is_normalised_as_the_run_is_and_the_decoder_takes_the_model(build, tmp_path):
    Path("book.txt").write_text("Go left, Go!\n")
    assert build("book.txt", "--letter_case=lower", "--punctuation=remove")[0] == {"go", "left"}
    assert build("book.txt", f"--checkpoint_dir={shutil.copytree(STORED / '1/asr/run', 'run')}")[0] == {
        "Go",
        "left,",
        "Go!",
    }
    for flags, unit in [(["--lm_unit=character"], "character"), (["--order=1"], "word")]:
        build("book.txt", *flags)
        assert Decoding(Path("lm.arpa"), list(" !,Gefolt"), Settings(), tmp_path).search.unit == unit
    Path("book.txt").write_text("今天好\n")
    assert build("book.txt")[0] == set("今天好")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("book.txt --output=book.txt", "is no ARPA model"),
        ("table.csv --output=lm.arpa", "no header names the columns"),
        ("empty.txt --output=lm.arpa", "No text is left"),
        ("gone.txt --output=lm.arpa", "cannot read gone.txt"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(build, capsys, words, cause):
    for name, text in {"book.txt": "one two\n", "table.csv": "clip,words\n", "empty.txt": "\n"}.items():
        Path(name).write_text(text)
    assert main(["lm", "build", *words.split()]) == 2 and cause in capsys.readouterr().err
    assert Path("book.txt").read_text() == "one two\n" and not Path("lm.arpa").exists()
