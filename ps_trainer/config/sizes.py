"""Amounts of storage as people type them: 500MB, 20G or 1.5 TiB."""

import re

_PREFIXES = "kmgt"
_SIZE = re.compile(rf"(\d{{1,15}}(?:\.\d++)?|\.\d++)\s*+(?:b|([{_PREFIXES}])(i?)b?)")


def bytes_in(value: object) -> object:
    """A bare number other than 0 is refused, because nobody means bytes by it."""
    if not isinstance(value, str) or value.strip() == "0":
        return value
    if not (size := _SIZE.fullmatch(value.strip().lower())):
        raise ValueError("expected a size with its unit, such as 500MB, 20GB or 1.5TB")
    power = _PREFIXES.index(size[2]) + 1 if size[2] else 0
    return round(float(size[1]) * (1024 if size[3] else 1000) ** power)


def written(count: int) -> str:
    power = next((power for power in range(len(_PREFIXES), 0, -1) if count and count % 1000**power == 0), 0)
    return f"{count // 1000**power}{f' {_PREFIXES}'[power].strip().upper()}B"
