"""The classes of length by which clips are counted and scored."""

import bisect

_EDGES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 60)  # seconds


def length_class(seconds: float) -> int:
    return bisect.bisect(_EDGES, seconds)


def length_name(number: int) -> str:
    if number in (0, len(_EDGES)):
        return f"over {_EDGES[-1]} s" if number else f"under {_EDGES[0]} s"
    return f"{_EDGES[number - 1]} to {_EDGES[number]} s"
