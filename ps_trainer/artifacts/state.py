"""What a checkpoint records besides its arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ps_trainer.data.audio import Floats
from ps_trainer.telemetry.run import Change
from ps_trainer.telemetry.scores import Scores
from ps_trainer.telemetry.time_split import TimeSplit

FORMAT_VERSION = 2

Arrays = dict[str, Floats]


class Progress(BaseModel):
    """The position in the run, and totals over all its restarts."""

    epochs: int = 0  # completed
    batch: int = 0  # of the next epoch's plan, all before this one are done
    epoch_loss: float = 0.0  # summed over the epoch under way or just ended, as is the next field
    epoch_samples: int = 0
    applied: dict[str, float] = {}  # the optimiser's values, as means over those samples
    steps: int = 0
    discarded_steps: int = 0
    steps_beside_idle: int = 0
    samples: int = 0
    audio_seconds: float = 0.0
    training_seconds: float = 0.0
    seconds_used: float = 0.0  # by its commands from their start, as --time_limit counts
    counted_at: float = 0.0  # the Unix time up to which those are counted
    ended_by_limit: float | None = None  # the --time_limit that cut the last epoch short
    live_worker_seconds: float = 0.0
    useful_worker_seconds: float = 0.0
    wire_bytes: int = 0
    staleness_sum: int = 0
    staleness_max: int = 0
    worker_steps: dict[int, int] = {}
    times_lost: dict[int, int] = {}

    def begin_epoch(self) -> None:
        self.epoch_loss, self.epoch_samples, self.applied = 0.0, 0, {}

    @property
    def mean_loss(self) -> float | None:
        loss, samples = self.epoch_loss, self.epoch_samples  # another thread may be resetting them
        return loss / samples if samples else None

    @property
    def ends_epoch(self) -> bool:
        """Pretrained weights are saved before the first step, as epoch 0."""
        return self.batch == 0 and (self.epochs > 0 or not self.steps)

    @property
    def place(self) -> str:
        return (
            f"epoch {self.epochs}"
            if self.ends_epoch or not self.steps
            else f"step {self.steps:,}, in epoch {self.epochs + 1}"
        )


class Epoch(BaseModel):
    epoch: int
    train_loss: float | None
    dev: Scores | None
    dev_digest: str | None  # scores on different dev sets are never compared


class Measurement(BaseModel):
    """Dev scores taken later: of an epoch on another dev set, or of the mean of several."""

    epochs: list[int]
    dev: Scores
    dev_digest: str


class CorpusIdentity(BaseModel):
    digest: str
    clips: int | None = None
    left_out: int = 0  # for being in the dev or test set too
    is_examined: bool = True  # if not, the digest covers only a sample of the audio

    def differs_from(self, other: "CorpusIdentity") -> bool:
        """Digests of the two kinds cannot be compared, and up to a tenth of a set may be unusable."""
        if self.is_examined == other.is_examined:
            return self.digest != other.digest
        return bool(self.clips and other.clips and abs(self.clips - other.clips) > max(self.clips, other.clips) / 10)

    def __str__(self) -> str:
        return f"{'' if self.clips is None else f'{self.clips:,} '}clips with checksum {self.digest}"


class SchemeChoice(BaseModel):
    """What --scheme auto decided."""

    scheme: str
    local_steps: int | None
    local_bits: int | None = None
    local_overlap_steps: int | None = None
    why: str
    cluster: dict[str, Any]  # that it holds for
    measured: dict[str, float]


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    model: dict[str, Any]
    task: dict[str, Any]
    best_by: str
    average_best: int = 1
    scheme: str
    choice: SchemeChoice | None = None
    precision: str | None = None
    plan: str  # what `progress.batch` counts in: the corpus, batch size and seed
    progress: Progress
    history: list[Epoch]
    time_split: TimeSplit = TimeSplit()
    dev_digest: str | None = None
    measurements: list[Measurement] = []
    # The next three are None in the first release's checkpoints.
    corpus: CorpusIdentity | None = None  # the whole training set
    training: dict[str, Any] | None = None  # the settings
    has_diverged: bool | None = None
    changes: list[Change] = []
    sized: dict[str, Any] = {}  # the settings that --auto_size chose
    frozen_file: str | None = Field(None, pattern=r"^frozen-\w+\.npz$")  # beside it, with the rest of the weights

    @property
    def deciding_dev_set(self) -> str | None:
        return self.dev_digest or (self.history[-1].dev_digest if self.history else None)

    @property
    def dev_sets(self) -> list[str]:
        """The digests of all that the run has had, with the latest last."""
        each = [*(epoch.dev_digest for epoch in self.history), *(later.dev_digest for later in self.measurements)]
        return list(dict.fromkeys(filter(None, [self.deciding_dev_set, *each[::-1]])))[::-1]

    def scores_on(self, digest: str | None) -> dict[int, Scores]:
        """Of single epochs."""
        scores = {each.epoch: each.dev for each in self.history if each.dev and each.dev_digest == digest}
        later = (each for each in self.measurements if len(each.epochs) == 1 and each.dev_digest == digest)
        return scores | {each.epochs[0]: each.dev for each in later}


class Snapshot(NamedTuple):
    """A copy of the training state at a moment when no step was under way."""

    weights: Arrays
    optimiser: Mapping[str, Floats]
    progress: Progress
    frozen: tuple[str, ...] = ()  # the names of the weights that training leaves alone
    passed: tuple[Progress, ...] = ()  # at the ends of the epochs that rounds crossed since the last snapshot
