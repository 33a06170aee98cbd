import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.alphabet import Alphabet
from ps_trainer.errors import BadInput


def read(tmp_path, text):
    (tmp_path / "alphabet.txt").write_bytes(text.encode())
    return Alphabet.from_file(tmp_path / "alphabet.txt")


def test_deepspeechs_format(tmp_path):
    alphabet = read(tmp_path, "\ufeff# comment\r\n \r\nb \r\n\r\n  \r\n\\#\r\n中\r\ne\u0301")
    assert (alphabet.labels, alphabet.encode("中 b")) == ([" ", "b", "#", "中", "\xe9"], [3, 0, 1])


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0") | st.sampled_from("#\\ ")))
def test_an_alphabet_survives_its_own_file(tmp_path, text):
    alphabet = Alphabet.from_texts([unicodedata.normalize("NFC", " ".join(f"a {text}".split()))])
    assert read(tmp_path, alphabet.as_file()).labels == alphabet.labels


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\nb\na\n", "on lines 1 and 3"), ("a\nDone.\n", "line 2: the label 'Done.'"), ("# none\n", "no labels")],
)
def test_a_wrong_alphabet_is_refused(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("|\n'\na\n", " 'a"),
        ("# ours\n|\na\n", "|a"),
        (" \n|\n", " |"),
        ('" "\n","\n""""\n', ' ,"'),
        ("<space>\na", " a"),
    ],
)
def test_other_programs_spellings(tmp_path, text, labels):
    assert read(tmp_path, text).labels == list(labels)


def test_a_letter_with_no_composed_form_is_one_label(tmp_path):
    alphabet = read(tmp_path, "\u1eb9\n\u1eb9\u0301\n\u095c\n")
    assert alphabet.encode(unicodedata.normalize("NFC", "\u1eb9\u0301\u1eb9\u095c")) == [1, 0, 2]


def test_an_alphabet_past_the_limit_is_refused(tmp_path):
    with pytest.raises(BadInput, match="more than 65,535 labels"):
        read(tmp_path, "\n".join(map(chr, range(0x30000, 0x40001))))
