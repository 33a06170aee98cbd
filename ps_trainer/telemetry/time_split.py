"""Where the time went, since training last started."""

from pydantic import BaseModel, computed_field

PARTS = ("input", "compute", "network", "waiting")


class WorkerTime(BaseModel):
    """In seconds, from its first step on, and without its absences."""

    seconds: float = 0.0
    input: float = 0.0
    compute: float = 0.0
    network: float = 0.0  # pulls and pushes that no step hid, with their compression and the ps's share of the work
    audio_seconds: float = 0.0  # trained on in that time

    @computed_field  # type: ignore[prop-decorator]
    @property
    def waiting(self) -> float:
        return max(0.0, self.seconds - self.input - self.compute - self.network)

    def shares(self) -> dict[str, float]:
        return {part: getattr(self, part) / self.seconds if self.seconds else 0.0 for part in PARTS}


class ChiefTime(BaseModel):
    """In seconds. The `idled_by` fields are the parts of the first two during which the workers were idle."""

    evaluation: float = 0.0
    checkpoints: float = 0.0
    idled_by_evaluation: float = 0.0
    idled_by_checkpoints: float = 0.0


class TimeSplit(BaseModel):
    workers: dict[int, WorkerTime] = {}
    chief: ChiefTime = ChiefTime()
    ps_load: dict[int, float] = {}  # the cores that each ps used or queued for, on average
    run_steps: float | None = None  # that all the workers are expected to take in the whole run

    @property
    def of_all_workers(self) -> WorkerTime:
        each = self.workers.values()
        return WorkerTime(**{name: sum(getattr(worker, name) for worker in each) for name in WorkerTime.model_fields})
