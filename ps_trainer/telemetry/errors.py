"""An error analysis, as it is stored and as text."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from ps_trainer.terminal import console

Intervals = dict[str, tuple[float, float]]  # of `wer` and `cer`, at 95%
_SHOWN_CONFUSIONS, _SHOWN_SPEAKERS = 8, 10


class Confusion(BaseModel):
    said: str  # empty for an insertion
    heard: str  # empty for a deletion
    count: int


class Edits(BaseModel):
    substitutions: int
    deletions: int
    insertions: int
    commonest: list[Confusion]

    def __str__(self) -> str:
        counts = self.model_dump(exclude={"commonest"})
        return ", ".join(console.count(count, name.removesuffix("s")) for name, count in counts.items())


class Group(BaseModel):
    name: str
    samples: int
    wer: float
    cer: float
    intervals: Intervals

    @property
    def cells(self) -> tuple[str, ...]:
        rates = (f"{getattr(self, rate):.1%} ({describe_interval(each)})" for rate, each in self.intervals.items())
        return self.name, f"{self.samples:,}", *rates


class Analysis(BaseModel):
    intervals: Intervals
    words: Edits
    characters: Edits
    by_speaker: list[Group]  # from the worst
    by_length: list[Group]


def describe_interval(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def describe_unit(text: str) -> str:
    return {"": "(nothing)", " ": "(space)"}.get(text, text)


def describe_analysis(analysis: Analysis) -> Iterator[str]:
    for name, edits in (("words", analysis.words), ("characters", analysis.characters)):
        yield f"Errors in {name}: {edits}"
        commonest = edits.commonest[:_SHOWN_CONFUSIONS]
        rows = [(describe_unit(each.said), "->", describe_unit(each.heard), f"{each.count:,}") for each in commonest]
        yield from console.table(rows, numbers_from=3, indent=2)
    yield from _groups("speaker", analysis.by_speaker[:_SHOWN_SPEAKERS])
    if more := analysis.by_speaker[_SHOWN_SPEAKERS:]:
        yield f"  ({len(more):,} more with fewer errors, which --json lists)"
    yield from _groups("length", analysis.by_length)
    each = (f"{rate.upper()} {describe_interval(interval)}" for rate, interval in analysis.intervals.items())
    yield f"95% intervals: {', '.join(each)}"


def _groups(name: str, groups: Sequence[Group]) -> list[str]:
    rows = [("", "clips", "WER", "CER"), *(group.cells for group in groups)]
    return [f"By {name}:", *console.table(rows, numbers_from=1, indent=2)] if groups[1:] else []
