"""Sets up what the chief trains with: the tasks that are ready, their common hardware, and the scheme."""

import socket
import statistics
from typing import Any

from ps_trainer.artifacts.record import RunRecord
from ps_trainer.artifacts.state import SchemeChoice
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import CHIEF, FIRST_PS, Cluster
from ps_trainer.config.settings import SchemeSettings, Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.backend import Backend, SingleProcessBackend, connect
from ps_trainer.engine.devices import chiefs_device, find_devices
from ps_trainer.engine.feed import Feed, start_feeding
from ps_trainer.engine.precision import with_kept_precision, with_own_precision
from ps_trainer.engine.timing import multiplications_a_second
from ps_trainer.membership.fingerprint import training_fingerprint
from ps_trainer.membership.membership import Membership
from ps_trainer.schemes import auto
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.pretrained.fine_tuning import FineTuning
from ps_trainer.telemetry.status import TaskStatus
from ps_trainer.terminal import console
from ps_trainer.training import sizing
from ps_trainer.training.monitor import Monitor


class ClusterSetup:
    def __init__(
        self,
        cluster: Cluster | None,
        settings: Settings,
        task: Task,
        membership: Membership,
        record: RunRecord,
        monitor: Monitor,
    ) -> None:
        self._cluster, self._settings, self._task = cluster, settings, task
        self._membership, self._record, self._monitor = membership, record, monitor
        self._hardware: Hardware | None = None
        self._step_seconds: list[float] = []  # each worker's time for one step
        self._speeds: list[float] = []  # or with --auto_size, its multiplications a second
        self._own_feed: Feed | None = None  # only a run in one process has it
        self._list_own_task("chief", chiefs_device(settings) if cluster else find_devices(settings).kind)

    def gather(self, corpus: Corpus) -> None:
        self._hardware = self._await_workers(self._cluster, corpus) if self._cluster else self._become_worker(corpus)

    def connect(self) -> Backend:
        assert self._hardware
        if not self._cluster:
            return SingleProcessBackend(self._hardware)
        if self._cluster.roles("ps") and self._settings.scheme == "allreduce":
            console.warn("allreduce uses no ps, so the ps tasks stand idle. They can be left out.")
        return connect(self._cluster, self._settings.scheme, self._hardware, self._membership.note_failure)

    def size(self, corpus: Corpus, dev: Corpus | None) -> dict[str, Any]:
        """The settings that --auto_size chooses for a new run."""
        if isinstance(self._task, FineTuning):
            values = sizing.sized_for_fine_tuning(self._settings, self._means(corpus), self._task.effort, dev)
        else:
            values = sizing.sized(self._settings, self._means(corpus))
        if values:
            console.say(f"For this corpus and these machines: {sizing.describe(values)}")
        return values

    def settle_scheme(self, backend: Backend, settings: Settings, task: Task, corpus: Corpus) -> Settings:
        """Returns the settings with a real scheme in place of auto."""
        record = self._record
        if settings.scheme == "auto" and self._cluster:
            record.choice = self._choose(backend, settings, task, corpus)
            open_to_choice = SchemeSettings.model_fields.keys() - settings.model_fields_set | {"scheme"}
            settings = settings.model_copy(update=record.choice.model_dump(include=open_to_choice, exclude_none=True))
        else:
            record.choice = None
            if settings.scheme == "auto":
                settings = settings.model_copy(
                    update={"scheme": "async"}
                )  # which in one process is the plain optimiser
        record.scheme = settings.scheme
        return settings

    def describe(self, backend: Backend) -> str:
        servers = f"{backend.parameter_servers} ps and " if backend.parameter_servers else ""
        where = f"on {servers}{console.count(backend.workers, 'worker')}, {self._record.scheme}"
        return f"{where if self._cluster else 'in one process'}, on {backend.hardware}"

    def invite(self) -> None:
        """A cluster on loopback is closed to other machines."""
        if self._cluster and not self._cluster.is_loopback and self._record.scheme != "allreduce":
            console.say(f"To add a machine: ps-trainer join {self._cluster.addresses[FIRST_PS]} --train_files FILES")

    def end_training(self) -> None:
        if self._own_feed:
            self._own_feed.close()

    def _become_worker(self, corpus: Corpus) -> Hardware:
        own = with_own_precision(find_devices(self._settings), self._settings, self._task)
        hardware = with_kept_precision(own, self._settings, self._record.precision)
        self._own_feed = start_feeding(self._settings, self._task, corpus, 0, hardware)
        self._speeds = [multiplications_a_second(hardware)] if self._settings.auto_size else []
        self._membership.worker_history.mark(0, "present")
        self._record.event("worker_joined", task=0)
        self._record.worker_count = 1
        self._list_own_task("worker", hardware.label)
        return hardware

    def _await_workers(self, cluster: Cluster, corpus: Corpus) -> Hardware:
        """Narrows the cluster to the tasks that are ready. Returns what the workers compute on."""
        self._monitor.activity = "waiting for the other tasks"
        self._record.worker_count = len(cluster.roles("worker"))
        fingerprint = training_fingerprint(self._settings, self._task.state(), corpus)
        self._cluster, statuses = self._membership.gather(fingerprint)
        self._step_seconds = [status.step_seconds for status in statuses.values() if status.step_seconds]
        self._speeds = [speed for status in statuses.values() if (speed := status.multiplications_a_second)]
        assert self._membership.hardware
        hardware = self._membership.hardware = with_kept_precision(
            self._membership.hardware, self._settings, self._record.precision
        )
        for role, status in statuses.items():
            if status.hardware and status.hardware.devices > hardware.devices:
                console.warn(
                    f"{self._cluster.name(role)} uses {hardware.devices} of its {status.hardware.where}, as many as "
                    "the other workers have. To use the rest, start more workers on its host."
                )
        return hardware

    def _means(self, corpus: Corpus) -> sizing.Means:
        assert self._hardware
        devices = len(self._speeds) * self._hardware.devices
        return sizing.Means(len(corpus), float(corpus.seconds.sum()), devices, statistics.mean(self._speeds))

    def _choose(self, backend: Backend, settings: Settings, task: Task, corpus: Corpus) -> SchemeChoice:
        assert self._cluster
        shape, earlier = auto.describe(self._cluster, backend.hardware), self._record.choice
        if earlier and earlier.cluster == shape:
            console.say(f"The cluster is as it was, so the scheme stays {earlier.scheme}")
            return earlier
        seconds = self._step_seconds or self._estimated_step_seconds(settings, task, corpus)
        choice = auto.choose(auto.measure(settings, task, corpus, backend, seconds), settings, shape)
        console.say(choice.why)
        return choice

    def _estimated_step_seconds(self, settings: Settings, task: Task, corpus: Corpus) -> list[float]:
        if isinstance(task, FineTuning):
            work = sizing.fine_tuning_step(task.effort, corpus.seconds.sum() / len(task.plan(corpus, 0)))
            return [work / speed for speed in self._speeds]
        return [sizing.step_seconds(settings, self._means(corpus), speed) for speed in self._speeds]

    def _list_own_task(self, job: str, devices: str) -> None:
        address = str(self._cluster.addresses[CHIEF]) if self._cluster else socket.gethostname()
        self._monitor.own_tasks.append(TaskStatus(job=job, address=address, devices=devices, state="ready"))
