import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.data.transcripts import fold, tidy


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("\u200fa\xa0\u3000b\u200b ", "a b"),
        ("e\xad\u0301", "\xe9"),
        ("\u1112\u1161\u11ab", "한"),
        ("می\u200cروم", "می\u200cروم"),
        ("\ufb01 ²", "\ufb01 ²"),
    ],
)
def test_only_what_unicode_calls_the_same_text_is_made_the_same(typed, meant):
    assert tidy(typed) == meant


@pytest.mark.parametrize(
    ("case", "text", "folded"),
    [
        ("lower", "\u201cIt\u2019s well-known,\u201d she said 'twice'.", "it's well known she said twice"),
        ("lower", "ΟΔΌΣ Straße", "οδός straße"),
        ("fold", "Straße STRASSE", "strasse strasse"),
        ("upper", "¿qué? 5 + 3", "QUÉ 5 + 3"),
        ("keep", "你好\uff0c世界。नमस्ते।", "你好世界नमस्ते"),
    ],
)
def test_folding(case, text, folded):
    assert fold(text, Settings(letter_case=case, punctuation="remove")) == folded


@given(st.text())
def test_tidy_text_stays_as_it_is(text):
    assert tidy(tidy(text)) == tidy(text)
