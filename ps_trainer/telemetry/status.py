"""A run at one moment, and its text: the chief shows this while it trains, and `status` from another shell."""

import textwrap

from pydantic import BaseModel

from ps_trainer.telemetry.scores import Scores, describe_scores
from ps_trainer.telemetry.time_split import PARTS, TimeSplit
from ps_trainer.telemetry.verdict import Verdict
from ps_trainer.terminal import console
from ps_trainer.terminal.progress import bar

FORMAT_VERSION = 1


class TaskStatus(BaseModel):
    job: str
    task: int = 0
    address: str
    devices: str
    state: str
    steps: int | None = None  # this and the next are a worker's
    audio_seconds_per_second: float | None = None  # over about the last minute

    @property
    def name(self) -> str:
        return self.job if self.job == "chief" else f"{self.job} {self.task}"


class Process(BaseModel):
    """The chief's command."""

    host: str
    pid: int
    started: float


class Status(BaseModel):
    format_version: int = FORMAT_VERSION
    time: float
    process: Process | None = None
    status: str = "running"
    alive: bool = True
    error: str | None = None
    activity: str = ""
    scheme: str | None = None
    epochs: int = 0  # completed
    total_epochs: int = 0  # 0 if only the time ends the run
    share_of_time: float | None = None  # that --time_limit leaves for training
    batch: int = 0  # trained, of the next epoch's
    batches: int = 0
    steps: int = 0
    seconds_left: float | None = None
    train_loss: float | None = None
    dev: Scores | None = None
    tasks: list[TaskStatus] = []
    time_split: TimeSplit = TimeSplit()
    verdict: Verdict | None = None


def task_table(status: Status) -> list[str]:
    rows = [(task.name, task.address, task.devices, task.state) for task in status.tasks]
    return console.table([("task", "host", "devices", "state"), *rows]) if rows else []


def position(status: Status) -> str:
    epoch, total = status.epochs + (status.alive or status.batch > 0), status.total_epochs
    text = f"Epoch {min(epoch, total)}/{total}" if total else f"Epoch {epoch}"
    if status.batches:
        of_epochs = min(1.0, (status.epochs + status.batch / status.batches) / total) if total else 0.0
        share = max(of_epochs, status.share_of_time or 0.0)
        text += f" {bar(share)} {share:.0%}"
    return text if status.seconds_left is None else f"{text}, {console.duration(status.seconds_left)} left"


def scores(status: Status) -> list[str]:
    named = {"train": describe_scores({"loss": status.train_loss}), "dev": describe_scores(status.dev or {})}
    return [f"{name} {text}" for name, text in named.items() if text]


def headline(status: Status) -> str:
    return "; ".join([position(status), *scores(status)])


def log_lines(status: Status) -> list[str]:
    rates = [f"{task.name} {_rate(task) or task.state}" for task in status.tasks if task.job == "worker"]
    return [headline(status), f"  seconds of audio a second: {', '.join(rates)}"]


def time_table(status: Status) -> list[str]:
    rows: list[tuple[str, ...]] = [("task", "state", "batches", "audio s/s", *PARTS)]
    for task in (task for task in status.tasks if task.job == "worker"):
        timed = status.time_split.workers.get(task.task)
        shares = [f"{share:.0%}" for share in timed.shares().values()] if timed and timed.audio_seconds else []
        rows.append((task.name, task.state.split(":")[0], f"{task.steps or 0:,}", _rate(task), *shares))
    return console.table(rows, numbers_from=2) if rows[1:] else []


def chiefs_time(split: TimeSplit) -> str:
    evaluation, checkpoints = map(console.duration, (split.chief.evaluation, split.chief.checkpoints))
    return f"Since training last started, the chief spent {evaluation} on evaluation and {checkpoints} on checkpoints."


def panel(status: Status) -> list[str]:
    verdict = textwrap.wrap(status.verdict.sentence, 79) if status.verdict else []
    return [position(status), "; ".join(scores(status)), *time_table(status), *verdict]


def state_line(status: Status, now: float) -> str:
    ago = console.duration(max(0.0, now - status.time))
    chief = f" (process {status.process.pid} on {status.process.host})" if status.process else ""
    match status.status:
        case "running":
            return f"The run is alive{chief}: {status.activity}."
        case "unresponsive":
            return (
                f"The run is unresponsive: its chief{chief} is there, but has been silent for {ago}. Is it suspended?"
            )
        case "dead":
            return f"The run is dead: its chief{chief} fell silent {ago} ago. The same command resumes it."
    how = "was interrupted" if status.status == "interrupted" else status.status.replace("_", " ")
    error = console.without_stray_breaks(status.error or "")
    return f"The run {how} {ago} ago, after {console.count(status.epochs, 'epoch')}. {error}".rstrip()


def describe(status: Status, now: float) -> str:
    timed = [*time_table(status), chiefs_time(status.time_split), status.verdict.sentence] if status.verdict else []
    progress = [headline(status)] if status.total_epochs or status.batches else []
    blocks = [state_line(status, now), *progress], task_table(status), timed
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _rate(task: TaskStatus) -> str:
    rate = task.audio_seconds_per_second
    return "" if rate is None else f"{rate:,.{0 if rate >= 10 else 1}f}"
