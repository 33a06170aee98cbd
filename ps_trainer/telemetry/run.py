"""What `status` and `report` know of a run's stored record."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ps_trainer.telemetry.errors import Analysis
from ps_trainer.telemetry.scores import Scores
from ps_trainer.telemetry.status import Status
from ps_trainer.telemetry.time_split import TimeSplit
from ps_trainer.telemetry.verdict import Verdict


class Event(BaseModel):
    """A line of events.jsonl. Each kind has only some of the fields."""

    time: float
    event: str
    task: int = 0
    epoch: int = 0
    train_loss: float | None = None
    dev: Scores | None = None
    training_seconds: float = 0.0
    wire_bytes: int = 0
    applied: dict[str, float | None] | None = None  # the optimiser's values, as means over the epoch
    settings: dict[str, Any] = {}
    reason: str = ""
    status: str = ""
    job: str | None = None
    weights_on: list[str] = []


class Change(BaseModel):
    """Something that differed when the run resumed."""

    step: int
    what: str
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = ("none" if value in (None, []) else value for value in (self.was, self.now))
        return f"{self.what}: was {was}, and is {now}"


class ScoreCounts(BaseModel):
    """How many pairs of one speaker, and of two, have a cosine between each two of the edges."""

    edges: list[float] = Field(min_length=2)
    same: list[int]
    different: list[int]


class Summary(BaseModel):
    time: float = 0.0
    status: str
    error: str | None = None
    scheme: str | None = None
    choice: dict[str, Any] | None = None
    epochs: int = 0
    steps: int = 0
    audio_seconds_per_second: float = 0.0
    wire_bytes: int = 0
    goodput: float = 0.0
    skipped: list[dict[str, Any]] = []
    clips_in_common: int = 0
    changes: list[Change] = []
    checkpoint: dict[str, Any] | None = None
    dev: Scores | None = None
    test: Scores | None = None
    worst: list[dict[str, Any]] = []
    score_counts: ScoreCounts | None = None
    analysis: Analysis | None = None
    time_split: TimeSplit = TimeSplit()
    verdict: Verdict | None = None


class Run(NamedTuple):
    name: str
    status: Status
    summary: Summary | None  # of the latest command, if that has ended
    events: list[Event]

    @property
    def settings(self) -> dict[str, Any]:
        return next((event.settings for event in self.events[::-1] if event.event == "run_start"), {})

    @property
    def epochs(self) -> list[Event]:
        return epoch_ends(self.events)


def epoch_ends(events: Iterable[Event]) -> list[Event]:
    """A run that went back to an older checkpoint has left the later epochs behind."""
    ends: list[Event] = []
    for end in (event for event in events if event.event == "epoch_end"):
        while ends and ends[-1].epoch >= end.epoch:
            ends.pop()
        ends.append(end)
    return ends
