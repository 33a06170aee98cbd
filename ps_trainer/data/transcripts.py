"""A transcript in one form, however it was typed, and the folding of its case and punctuation."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from ps_trainer.config.settings import ModelSettings

# Soft hyphens, zero-width spaces and marks of direction guide the layout alone. The joiners U+200C and U+200D stay,
# because they change the spelling in Persian and in Indic scripts.
_LAYOUT = re.compile("[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_CASES: dict[str, Callable[[str], str]] = {"keep": str, "lower": str.lower, "upper": str.upper, "fold": str.casefold}
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
_APOSTROPHES = "'\u2019"


def tidy(text: str) -> str:
    """Single spaces, and Unicode's composed form: an accent typed on its own is the same as the accented letter."""
    if text.isascii():
        return " ".join(text.split())
    return unicodedata.normalize("NFC", " ".join(_LAYOUT.sub("", text).split()))


def fold(text: str, settings: ModelSettings) -> str:
    if settings.punctuation == "remove":
        text = _NOT_A_LETTER.sub(_without_punctuation, text)
    return tidy(_CASES[settings.letter_case](text))


def folding(settings: ModelSettings) -> dict[str, str]:
    return {"letter_case": settings.letter_case, "punctuation": settings.punctuation}


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


def _without_punctuation(match: re.Match[str]) -> str:
    mark, before, after = match[0], match.string[match.start() - 1 : match.start()], match.string[match.end() :][:1]
    if not is_punctuation(mark):
        return mark
    if mark in _APOSTROPHES and before.isalpha() and after.isalpha():
        return "'"
    return "" if is_wide(mark) or is_wide(before) or is_wide(after) else " "


@cache
def is_wide(character: str) -> bool:
    """As in Chinese and Japanese, which put no spaces between words."""
    return bool(character) and unicodedata.east_asian_width(character) in "WF" and not "\uac00" <= character <= "\ud7a3"
