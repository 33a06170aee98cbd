"""The chief schedules the work, and alone checkpoints, evaluates and exports."""

import shlex
from contextlib import closing
from functools import partial

import tensorflow as tf

from ps_trainer.artifacts import exports
from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.artifacts.state import Arrays
from ps_trainer.cluster.spec import CHIEF, Cluster
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.rows import Split
from ps_trainer.errors import StartAgain
from ps_trainer.processes import stop_request
from ps_trainer.report import console
from ps_trainer.report.results import describe_scores, describe_test
from ps_trainer.roles.agreement import training_terms
from ps_trainer.roles.attendance import Attendance
from ps_trainer.roles.ending import Ending
from ps_trainer.roles.keeper import Keeper
from ps_trainer.roles.memory import explaining_out_of_memory
from ps_trainer.roles.monitor import Monitor, own_task
from ps_trainer.roles.plateaus import why_stalled
from ps_trainer.roles.roster import Roster
from ps_trainer.roles.training import Training
from ps_trainer.roles.worker import start_feeding
from ps_trainer.schemes import auto
from ps_trainer.schemes.base import Hardware, Workforce, common_hardware
from ps_trainer.schemes.feed import Feed
from ps_trainer.schemes.registry import SCHEMES
from ps_trainer.schemes.step import Stepper
from ps_trainer.schemes.workforce import OneProcess, connect
from ps_trainer.tasks.base import Evaluation
from ps_trainer.tasks.sources import Beginning, begin


def run_chief(cluster: Cluster | None, settings: Settings, attendance: Attendance) -> int:
    assert settings.checkpoint_dir
    if not cluster:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * settings.cpu_devices)
    record = RunRecord(settings.checkpoint_dir)
    # The roster closes last, so the summary is written before the others are told to leave.
    with (
        Roster(cluster, settings, attendance, record.event) as roster,
        record,
        explaining_out_of_memory(CHIEF if cluster else None, settings),
    ):
        beginning = begin(settings, is_chief=True)
        with closing(beginning.task):
            Chief(beginning, cluster, roster, record).run()
    return 0


class Chief:
    def __init__(self, beginning: Beginning, cluster: Cluster | None, roster: Roster, record: RunRecord) -> None:
        self._settings, self._task = beginning.settings, beginning.task
        self._cluster, self._roster, self._record = cluster, roster, record
        self._role = CHIEF if cluster else None
        self._checkpoints = Checkpoints(record.folder)
        record.continue_from(self._checkpoints)
        self._monitor = Monitor(self._settings, record, roster)
        self._keeper = Keeper(beginning, self._checkpoints, record, self._monitor, self._evaluate)
        self._formats = self._task.prepare_ending(None)
        self._sets: dict[Split, Corpus] = {}
        self._step_seconds: list[float] = []  # of each worker
        self._own_feed: Feed | None = None  # in one process
        devices = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        self._monitor.own_tasks.append(own_task("chief", cluster and cluster.addresses[CHIEF], devices))

    def run(self) -> None:
        with self._monitor:
            self._read_data()
            hardware = self._gather_workers()
            self._introduce()
            workforce, training = self._roster.while_watching(lambda: self._set_up(hardware))
            with workforce.on_chief():
                if not self._is_done():
                    self._train(training)
                self._export_and_test()

    def _train(self, training: Training) -> None:
        self._monitor.follow(training)
        with closing(training.snapshots()) as snapshots:
            for snapshot in snapshots:
                self._keeper.validate_and_save(snapshot)
                if self._keeper.has_stalled:
                    break
        if not self._is_done() and not stop_request.signal:
            raise StartAgain("Regrouping, to take in a worker.")
        if self._own_feed:
            self._own_feed.close()
        self._monitor.end_training()
        stop_request.check()

    def _is_done(self) -> bool:
        return self._record.progress.epochs >= self._settings.epochs or self._keeper.has_stalled

    def _read_data(self) -> None:
        splits: tuple[Split, ...] = ("train", "dev", "metrics", "test")
        for split in splits:
            if getattr(self._settings, f"{split}_files") and (split != "test" or self._settings.test):
                self._sets[split] = self._task.corpus(split)
                self._record.skipped += self._sets[split].skipped

    def _gather_workers(self) -> Hardware:
        """Narrows the cluster to the tasks that are there. Returns what all the workers can compute on."""
        if not self._cluster:
            self._roster.attendance.mark(0, "present")
            self._record.event("worker_joined", task=0)
            self._record.worker_count = 1
            self._own_feed, hardware = start_feeding(self._settings, self._task, self._sets["train"], index=0)
            self._monitor.own_tasks.append(own_task("worker", None, hardware.label))
            return hardware
        self._monitor.activity = "waiting for the other tasks"
        self._record.worker_count = len(self._cluster.roles("worker"))
        if not self._cluster.is_loopback and self._roster.attendance.is_blank:
            console.say(
                "The cluster's ports have no authentication: whoever can connect to one can run code as you. "
                "docs/security.md shows how to close them to other hosts."
            )
        cards = self._roster.gather(training_terms(self._settings, self._task, self._sets["train"]))
        self._cluster = self._cluster.only([CHIEF, *cards])
        self._step_seconds = [card.step_seconds for card in cards.values() if card.step_seconds]
        each = [card.hardware for card in cards.values() if card.hardware]
        hardware = common_hardware(each)
        if any(other != hardware for other in each):
            # Like CPUs can time bfloat16 differently, which is nothing for the user to mend.
            tell = console.say if {(other.kind, other.devices) for other in each} == {("CPU", 1)} else console.warn
            tell(f"The workers' devices differ, so each uses {hardware}: {'; '.join(map(str, each))}.")
        return hardware

    def _introduce(self) -> None:
        self._monitor.introduce_tasks()
        sizes = (
            f"{split} {console.count(len(corpus), 'clip')} ({console.duration(corpus.seconds.sum())})"
            for split, corpus in self._sets.items()
        )
        console.say(f"Data: {', '.join(sizes)}")

    def _set_up(self, hardware: Hardware) -> tuple[Workforce, Training]:
        workforce = self._connect(self._cluster, hardware) if self._cluster else OneProcess(hardware)
        with workforce.on_chief():
            return workforce, self._restore(workforce)

    def _connect(self, cluster: Cluster, hardware: Hardware) -> Workforce:
        if cluster.roles("ps") and self._settings.scheme == "allreduce":
            console.warn("allreduce uses no ps, so the ps tasks stand idle. They can be left out.")
        return connect(cluster, self._settings.scheme, hardware, self._roster.workers_present)

    def _restore(self, workforce: Workforce) -> Training:
        record, corpus = self._record, self._sets["train"]
        settings = self._settle_scheme(workforce)
        record.scheme, record.precision = settings.scheme, workforce.hardware.precision
        start = self._keeper.restore(corpus, self._sets.get("dev"))
        batches = len(self._task.plan(corpus, 0))
        stepper = Stepper(settings, self._task, workforce, batches, start.optimiser)
        scheme = SCHEMES[settings.scheme](stepper, start)
        servers = f"{workforce.parameter_servers} ps and " if workforce.parameter_servers else ""
        where = f"on {servers}{console.count(workforce.workers, 'worker')}, {settings.scheme}"
        console.say(
            f"Training {settings.model} ({sum(array.size for array in start.weights.values()):,} weights) "
            f"{where if self._cluster else 'in one process'}, on {workforce.hardware}: "
            f"{console.count(settings.epochs, 'epoch')} of {console.count(batches, 'batch')}, "
            f"learning rate {settings.learning_rate:g}"
        )
        record.run_start(self._settings.model_dump(mode="json"), scheme.weights_on)
        return Training(
            settings,
            self._task,
            corpus,
            scheme,
            workforce,
            self._roster,
            self._monitor.stopwatch,
            record.progress,
            partial(self._set_rate, stepper),
        )

    def _set_rate(self, stepper: Stepper, epoch: int) -> None:
        if (factor := self._keeper.rate_factor(epoch)) != stepper.rate_factor:
            stepper.rate_factor = factor
            rate = factor * self._settings.learning_rate
            console.say(f"After a plateau in the dev loss, the learning rate is {rate:g} from epoch {epoch + 1}")

    def _settle_scheme(self, workforce: Workforce) -> Settings:
        """The settings, with a scheme in the place of auto."""
        settings, record = self._settings, self._record
        earlier, record.choice = record.choice, None
        if settings.scheme != "auto":
            return settings
        if not self._cluster:
            return settings.model_copy(update={"scheme": "async"})  # which is plain Adam there
        cluster = auto.describe(self._cluster, workforce.hardware)
        if earlier and earlier.cluster == cluster:
            record.choice = earlier
            console.say(f"The cluster is as it was, so the scheme stays {earlier.scheme}")
        else:
            costs = auto.measure(settings, self._task, self._sets["train"], workforce, self._step_seconds)
            record.choice = auto.choose(costs, settings, cluster)
            console.say(record.choice.why)
        steps = settings.local_steps or record.choice.local_steps
        return settings.model_copy(update={"scheme": record.choice.scheme, "local_steps": steps})

    def _export_and_test(self) -> None:
        settings, record = self._settings, self._record
        if record.progress.epochs < settings.epochs:
            record.status = "stopped_early"
            console.say(f"Stopping early: {why_stalled(settings)}")
        choice = self._checkpoints.choose(settings.load_evaluate)
        record.chosen = exports.provenance(choice)
        with explaining_out_of_memory(self._role, settings, "dev_batch_size"):
            ending = Ending(settings, self._task, choice, self._sets.get("dev"))
        ending.keep_calibration()
        record.calibration = ending.calibration
        # The export comes first, so that nothing which goes wrong in a long test can cost it.
        if settings.export_dir:
            ending.export(self._formats)
            record.event("export", **record.chosen)
        else:
            console.say(f"The weights to use: {choice}")
        if "dev" in self._sets:
            result = self._evaluate(choice.weights, "dev")
            record.scores["dev"], record.worst, record.score_counts = result.scores, result.worst, result.score_counts
            if ending.calibration or settings.average_best > 1:
                console.say(f"Dev: {describe_scores(result.scores)}")
        if "test" in self._sets:
            with explaining_out_of_memory(self._role, settings, "test_batch_size"):
                result = ending.test(self._sets["test"])
            record.scores["test"], record.worst, record.score_counts = result.scores, result.worst, result.score_counts
            record.event("test", **result.scores, files=result.parts)
            self._monitor.scored("test", record.progress.steps, result.scores, result.worst)
            console.say(describe_test(result.scores, result.worst, result.parts))
        ending.show_one_clip()
        console.say(f"For a page on this run: ps-trainer report {shlex.quote(str(record.folder))}")

    def _evaluate(self, weights: Arrays, split: Split) -> Evaluation:
        with explaining_out_of_memory(self._role, self._settings, "dev_batch_size"):
            return self._task.evaluate(weights, self._sets[split], self._settings.dev_batch_size)
