"""The chief schedules the work, and alone checkpoints, evaluates and exports."""

import shlex
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import tensorflow as tf

from ps_trainer.analysis.errors import analyse, clip_errors
from ps_trainer.artifacts.calibration import keep_calibration
from ps_trainer.artifacts.checkpoints import Checkpoints, ChosenWeights
from ps_trainer.artifacts.clip_errors import keep_clip_errors
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.artifacts.state import Arrays, Snapshot
from ps_trainer.cluster.invitation import Invitation
from ps_trainer.cluster.spec import CHIEF, FIRST_PS, Cluster
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.rows import Split
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.feed import Terms
from ps_trainer.engine.parameters import Parameters
from ps_trainer.engine.shares import Shares
from ps_trainer.engine.step import Stepper
from ps_trainer.errors import StartAgain
from ps_trainer.export.folder import provenance, weights_checksum
from ps_trainer.membership.membership import Membership
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.processes import stop_request
from ps_trainer.schemes.registry import SCHEMES
from ps_trainer.tasks.base import Evaluation
from ps_trainer.telemetry.scores import describe_scores, describe_test
from ps_trainer.terminal import console
from ps_trainer.training.checkpointer import Checkpointer
from ps_trainer.training.cluster_setup import ClusterSetup
from ps_trainer.training.early_stopping import why_stalled
from ps_trainer.training.finaliser import Finaliser, plan_export
from ps_trainer.training.late_rows import LateRows
from ps_trainer.training.loop import TrainingLoop
from ps_trainer.training.memory_needs import check_host
from ps_trainer.training.monitor import Monitor
from ps_trainer.training.out_of_memory import explaining_out_of_memory
from ps_trainer.training.time_limit import TimeLimit, has_ended, unhindered_timer
from ps_trainer.training.warm_start import WarmStart, resolve_warm_start

_REMEMBERED_SCORES = 20


def run_chief(cluster: Cluster | None, settings: Settings, worker_history: WorkerHistory) -> int:
    assert settings.checkpoint_dir
    if not cluster:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * settings.cpu_devices)
    record = RunRecord(settings.checkpoint_dir)
    # The membership closes last, so the summary is written before the others are told to leave.
    with (
        Membership(cluster, settings, worker_history, record.event) as membership,
        record,
        explaining_out_of_memory(CHIEF if cluster else None, settings),
    ):
        warm_start = resolve_warm_start(settings, is_chief=True, exports=True)
        check_host(CHIEF, cluster, warm_start.settings, warm_start.task)
        membership.peers.brief(warm_start.briefing)
        if cluster and FIRST_PS in cluster.addresses:
            membership.peers.invite(
                Invitation.to(cluster, warm_start.settings, warm_start.state_from_a_file).model_dump()
            )
        with closing(warm_start.task):
            Chief(warm_start, cluster, membership, record).run()
    return 0


class Chief:
    def __init__(
        self, warm_start: WarmStart, cluster: Cluster | None, membership: Membership, record: RunRecord
    ) -> None:
        self._agreed, self._membership, self._record = warm_start, membership, record
        self._sized_task = ExitStack()
        self._role = CHIEF if cluster else None
        self._checkpoints = Checkpoints(record.folder)
        record.continue_from(self._checkpoints)
        self._monitor = Monitor(warm_start.settings, record, membership)
        self._take_size(record.sized if warm_start.settings.auto_size else {})
        self._sets: dict[Split, Corpus] = {}
        self._terms = Terms()
        self._late_rows: LateRows | None = None
        self._time_limit: TimeLimit | None = None
        self._on_dev: dict[str, Evaluation] = {}  # of the latest few weights, by their checksum
        self._dev_seconds = 0.0  # that the last of those took
        self._setup = ClusterSetup(cluster, warm_start.settings, warm_start.task, membership, record, self._monitor)

    def run(self) -> None:
        self._record.begin(is_new_command=self._membership.worker_history.is_blank)
        with self._sized_task, self._monitor:
            self._read_data()
            self._leave_out_shared_clips()
            self._setup.gather(self._sets["train"])
            self._introduce()
            if self._settings.auto_size and not self._checkpoints.latest:
                self._take_size(self._setup.size(self._trained_on, self._sets.get("dev")))
            backend, training = self._membership.while_watching(self._set_up)
            with backend.on_chief():
                if training:
                    self._train(training)
                self._export_and_test()

    def _train(self, training: TrainingLoop) -> None:
        self._monitor.follow(training)
        with closing(training.snapshots(meanwhile=self._checkpointer.measure_start)) as snapshots:
            for snapshot in snapshots:
                if self._late_rows:
                    self._late_rows.record()
                self._checkpointer.validate_and_save(snapshot)
                if self._time_limit and not self._checkpointer.is_done and not stop_request.signal:
                    self._time_limit.rehearse(snapshot.weights, self._checkpointer.save_seconds, self._dev_seconds)
                del snapshot  # so that two are never in memory
                if self._checkpointer.has_stalled:
                    break
        if not self._checkpointer.is_done and not stop_request.signal:
            raise StartAgain(str(self._membership.why_regroup))
        if self._late_rows:
            self._membership.await_last_words()
            self._late_rows.record()
        self._setup.end_training()
        self._monitor.end_training()

    def _take_size(self, sized: dict[str, Any]) -> None:
        """Makes what depends on the model's size, which --auto_size settles only once the workers are known."""
        given = self._agreed.settings.model_fields_set
        self._record.sized = {name: value for name, value in sized.items() if name not in given}
        warm_start = self._agreed.resized(self._record.sized)
        self._settings, self._task = warm_start.settings, warm_start.task
        if self._record.sized:
            self._sized_task.callback(self._task.close)
        self._checkpointer = Checkpointer(warm_start, self._checkpoints, self._record, self._monitor, self._evaluate)
        Parameters(self._task.weight_specs, self._settings)  # a wrong --freeze is refused before any waiting
        self._formats = plan_export(self._settings, self._task, None)

    def _read_data(self) -> None:
        splits: tuple[Split, ...] = ("train", "dev", "metrics", "test")
        for split in splits:
            if getattr(self._settings, f"{split}_files") and (split != "test" or self._settings.test):
                self._sets[split] = self._agreed.task.corpus(split)
                self._record.skipped += self._sets[split].skipped

    def _leave_out_shared_clips(self) -> None:
        whole, others = self._sets["train"], [self._sets[split] for split in ("dev", "test") if split in self._sets]
        left_out = whole.shared_with(*others)
        self._trained_on, sounds = whole.without(left_out), list[int]()
        self._record.clips_in_common = len(left_out)
        if whole.first_use and not whole.is_examined:
            sounds = [sound for other in others for sound in other.sounds.view("<i8").tolist()]
            self._late_rows = LateRows(whole.first_use, self._membership.peers.news.rows_left_out, self._record)
        self._terms = Terms(left_out, sounds)
        if left_out:
            first, clips = whole.rows[left_out[0]], console.count(len(left_out), "clip")
            console.say(
                f"Left out of training, for being in the dev or test set too: {clips}. "
                f"The first is {first.audio} ({first.manifest}, line {first.line})"
            )

    def _introduce(self) -> None:
        self._monitor.introduce_tasks()
        sizes = (
            f"{split} {console.count(len(corpus), 'clip')} ({console.duration(corpus.seconds.sum())})"
            for split, corpus in (self._sets | {"train": self._trained_on}).items()
        )
        console.say(f"Data: {', '.join(sizes)}")

    def _set_up(self) -> tuple[Backend, TrainingLoop | None]:
        backend = self._setup.connect()
        with backend.on_chief():
            self._record.precision = backend.hardware.precision
            start = self._checkpointer.restore(self._sets["train"], self._trained_on, self._sets.get("dev"))
            if self._checkpointer.is_done:
                console.say("There is nothing left to train")
                self._record.run_start(self._settings.model_dump(mode="json"), weights_on=[])
                return backend, None
            return backend, self._prepare_training(backend, start)

    def _prepare_training(self, backend: Backend, start: Snapshot) -> TrainingLoop:
        corpus = self._trained_on
        settings = self._setup.settle_scheme(backend, self._settings, self._task, corpus)
        shares = Shares(self._task, corpus, self._record.worker_count)
        batches, terms = len(shares.plan(0)), self._terms._replace(sized=self._record.sized)
        stepper = Stepper(settings, self._task, backend, batches, start.optimiser, terms, start.weights, shares)
        began = time.monotonic()
        scheme = SCHEMES[settings.scheme](stepper, start)
        length = f"{console.count(settings.epochs, 'epoch')} of {console.count(batches, 'batch')}"
        if settings.time_limit:
            tracing = (time.monotonic() - began) * len(self._formats)
            self._time_limit = TimeLimit(settings, self._task, self._sets, start.progress, tracing)
            stepper.schedule.clock = self._time_limit.clock
            self._checkpointer.training_seconds_left = self._time_limit.seconds_left
            length = f"at most {length}" if settings.total_epochs else f"epochs of {console.count(batches, 'batch')}"
            length += f" for about {console.duration(self._time_limit.seconds_left())}"
        console.say(
            f"Training {settings.model} ({stepper.parameters}) {self._setup.describe(backend)}: {length}, "
            f"learning rate {settings.learning_rate:g}"
        )
        self._setup.invite()
        self._record.run_start(self._settings.model_dump(mode="json"), scheme.weights_on)
        stopwatch, set_rate = self._monitor.stopwatch, partial(self._set_rate, stepper)
        return TrainingLoop(stepper, corpus, scheme, self._membership, stopwatch, start.progress, set_rate)

    def _set_rate(self, stepper: Stepper, epoch: int) -> None:
        if (factor := self._checkpointer.rate_factor(epoch)) != stepper.schedule.plateau_factor:
            stepper.schedule.plateau_factor = factor
            rate = factor * self._settings.learning_rate
            console.say(f"After a plateau in the dev loss, the learning rate is {rate:g} from epoch {epoch + 1}")

    def _export_and_test(self) -> None:
        settings, record = self._settings, self._record
        stop_request.check()
        if not has_ended(settings, record.progress):
            record.status = "stopped_early"
            console.say(f"Stopping early: {why_stalled(settings)}")
        # The export comes first, so that nothing which goes wrong in a long test can cost it.
        with self._checkpointer.choosing() as chooser:
            choice = chooser.choose(settings.use_epoch or settings.load_evaluate)
            finaliser = self._export(choice)
        if "dev" in self._sets:
            result = self._evaluate(choice.weights, "dev")
            self._record_result("dev", result)
            if finaliser.calibration or settings.average_best > 1:
                console.say(f"Dev: {describe_scores(result.scores)}")
        if "test" in self._sets:
            with explaining_out_of_memory(self._role, settings, "test_batch_size"):
                result = finaliser.test(self._sets["test"])
            self._record_result("test", result)
            record.event("test", **result.scores, files=result.parts)
            self._monitor.scored("test", record.progress.steps, result.scores, result.worst)
            console.say(describe_test(result.scores, result.worst, result.parts))
        finaliser.show_one_clip()
        console.say(f"For a page on this run: ps-trainer report {shlex.quote(str(record.folder))}")

    def _record_result(self, split: Split, result: Evaluation) -> None:
        """The test set's details replace the dev set's."""
        record = self._record
        record.scores[split], record.worst, record.score_counts = result.scores, result.worst, result.score_counts
        if result.clips:
            record.analysis = analyse(result.clips)
            keep_clip_errors(record, clip_errors(result.clips))

    def _export(self, choice: ChosenWeights) -> Finaliser:
        settings, record = self._settings, self._record
        record.chosen = provenance(choice)
        with explaining_out_of_memory(self._role, settings, "dev_batch_size"):
            finaliser = Finaliser(settings, self._task, choice, self._sets.get("dev"))
        keep_calibration(record, finaliser.calibration)
        if finaliser.calibration:
            self._on_dev.clear()
        if settings.export_dir:
            finaliser.export(self._formats)
            record.event("export", **record.chosen)
        else:
            console.say(f"The weights to use: {choice}")
        return finaliser

    def _evaluate(self, weights: Arrays, split: Split) -> Evaluation:
        """The chosen weights have mostly been scored on dev already, which takes minutes for a large model."""
        checksum, timer = weights_checksum(weights) if split == "dev" else "", unhindered_timer()
        if checksum in self._on_dev:
            return self._on_dev[checksum]
        with explaining_out_of_memory(self._role, self._settings, "dev_batch_size"):
            result = self._task.evaluate(weights, self._sets[split], self._settings.dev_batch_size)
        if checksum:
            self._on_dev = dict([*self._on_dev.items(), (checksum, result)][-_REMEMBERED_SCORES:])
            self._dev_seconds = timer()
        return result
