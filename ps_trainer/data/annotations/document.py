"""What an annotation file holds, whatever its format."""

from typing import NamedTuple

from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.text_files import text_lines

_MOST_CHARACTERS = 100_000_000  # an hour that is glossed morpheme by morpheme has about 20 million


class Annotation(NamedTuple):
    line: int
    start: float  # seconds
    end: float
    text: str
    speaker: str = ""  # where it is not the tier's
    problem: str | None = None


class Tier(NamedTuple):
    name: str
    annotations: list[Annotation]  # those that have text
    speaker: str = ""
    kind: str = ""  # shared by tiers that hold the same sort of text for named participants


class Link(NamedTuple):
    """To a recording, as the file stores it."""

    paths: list[str]
    origin: float = 0.0  # the second of the recording at which the annotations' time starts


class Document(NamedTuple):
    tiers: list[Tier]
    links: tuple[Link, ...] = ()


def lines_of(path: Location) -> list[str]:
    lines, size = [], 0
    for line in text_lines(path):
        lines.append(line)
        if (size := size + len(line)) > _MOST_CHARACTERS:
            raise BadInput(f"{path} is longer than {_MOST_CHARACTERS:,} characters. Split it with its recording.")
    return lines
