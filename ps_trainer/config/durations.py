"""Lengths of time as people type them: 90s, 20m, 1h30m, 1.5 hours, or SLURM's 1-12:00:00."""

import re

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PART = r"(\d{1,9}(?:\.\d++)?|\.\d++)\s*+([a-z]++)\s*+"
_CLOCK = r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)"


def seconds_in(value: object) -> object:
    """A bare number is refused, and so is 1:30, because other tools disagree on their units."""
    if not isinstance(value, str):
        return value
    if clock := re.fullmatch(_CLOCK, text := value.strip().lower()):
        return sum(int(number) * _UNITS[unit] for number, unit in zip(clock.groups("0"), "dhms", strict=True))
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})++", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError("expected a time with its unit, such as 90s, 20m, 1h30m or 2d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def written(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:f}".rstrip("0").rstrip(".") + unit
