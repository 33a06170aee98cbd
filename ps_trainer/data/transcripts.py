"""Normalising a transcript's spaces and Unicode form."""

import re
import unicodedata
from functools import cache

# Soft hyphens, zero-width spaces and marks of direction guide the layout alone. The joiners U+200C and U+200D stay,
# because they change the spelling in Persian and in Indic scripts.
_LAYOUT = re.compile("[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class _WithoutMarks(dict[int, int | None]):
    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if unicodedata.category(chr(code))[0] in "PZ" else code)


_WITHOUT_MARKS = _WithoutMarks()


def is_text(value: object) -> bool:
    """JSON's escapes can spell what no text file can hold."""
    return isinstance(value, str) and not _NOT_TEXT.search(value)


def tidy(text: str) -> str:
    """Single spaces, and Unicode's composed form: an accent typed on its own is the same as the accented letter."""
    if text.isascii():
        return " ".join(text.split())
    return unicodedata.normalize("NFC", " ".join(_LAYOUT.sub("", text).split()))


def sentence_of(text: str) -> str:
    """The same for texts that differ only in their case, spaces and punctuation."""
    return text.casefold().translate(_WITHOUT_MARKS)


@cache
def is_wide(character: str) -> bool:
    """As in Chinese and Japanese, which put no spaces between words."""
    return bool(character) and unicodedata.east_asian_width(character) in "WF" and not "\uac00" <= character <= "\ud7a3"
