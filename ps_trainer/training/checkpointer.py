"""The chief's memory of the run: restoring it, validating each epoch, and saving it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ps_trainer.artifacts.checkpoints import Checkpoint, Checkpoints
from ps_trainer.artifacts.choosing import Chooser, DevSet
from ps_trainer.artifacts.record import FolderRefused, RunRecord
from ps_trainer.artifacts.state import Arrays, CorpusIdentity, Epoch, Measurement, Progress, Snapshot, State
from ps_trainer.config.settings import ModelSettings
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.plan import frame_limit
from ps_trainer.data.rows import Split
from ps_trainer.engine.parameters import Parameters
from ps_trainer.errors import Interrupted
from ps_trainer.tasks.base import Evaluation, shelves_of
from ps_trainer.telemetry.scores import Scores, describe_parts, describe_scores
from ps_trainer.terminal import console
from ps_trainer.training import changes
from ps_trainer.training.divergence import Probe, diverged
from ps_trainer.training.early_stopping import has_stalled, rate_factor
from ps_trainer.training.monitor import Monitor
from ps_trainer.training.resolution import with_stored_model
from ps_trainer.training.time_limit import has_ended
from ps_trainer.training.warm_start import WarmStart

_FOR_A_NEW_RUN = ("load_checkpoint_dir", "load_train", "drop_source_layers")


class Checkpointer:
    def __init__(
        self,
        warm_start: WarmStart,
        checkpoints: Checkpoints,
        record: RunRecord,
        monitor: Monitor,
        evaluate: Callable[[Arrays, Split], Evaluation],
    ) -> None:
        self._settings, self._task, self._warm_start = warm_start.settings, warm_start.task, warm_start
        self._checkpoints, self._record, self._evaluate = checkpoints, record, evaluate
        self._monitor, self._stopwatch = monitor, monitor.stopwatch
        self._plan, self.save_seconds, self._validation_seconds = "", 0.0, 0.0
        self.training_seconds_left: Callable[[], float] = lambda: math.inf
        self._dev: DevSet | None = None
        self._measurements: list[Measurement] = []
        self._epoch_began = Progress()
        self._corpus: CorpusIdentity | None = None
        self._probe: Probe | None = None
        self._start: Snapshot | None = None
        if checkpoints.latest:
            self._check_same_model(checkpoints.latest.state)
        elif not warm_start.source:
            self._check_nothing_was_to_be_loaded()

    @property
    def has_stalled(self) -> bool:
        return has_stalled(self._settings, self._record.history)

    @property
    def _dev_digest(self) -> str | None:
        return self._dev.digest if self._dev else None

    def rate_factor(self, epoch: int) -> float:
        """For an epoch, counted from 0. The one before it may still be in validation, so that has no say yet."""
        return rate_factor(self._settings, self._record.history[: max(0, epoch - 1)])

    @property
    def is_done(self) -> bool:
        return has_ended(self._settings, self._record.progress) or self.has_stalled

    def restore(self, whole: Corpus, train: Corpus, dev: Corpus | None) -> Snapshot:
        """Where training starts: the newest sound checkpoint, or new weights. `train` is what is used of `whole`."""
        settings = self._settings
        self._corpus = CorpusIdentity(
            digest=whole.digest, clips=len(whole), left_out=len(whole) - len(train), is_examined=whole.is_examined
        )
        self._plan = f"{train.digest}, batch size {settings.train_batch_size}, seed {settings.random_seed}"
        self._plan += f", {frame_limit(settings, settings.train_batch_size):g} frames"
        self._plan += ", by shelves" * (shelves_of(self._task, train) is not None)
        self._dev = DevSet(dev.digest, lambda weights: self._evaluate(weights, "dev").scores) if dev else None
        self._probe = probe = Probe(settings, self._task, train)
        restored = self._checkpoints.restore(partial(probe.finds_diverged, self._corpus))
        start = self._resume(*restored) if restored else self._begin()
        self._start = None if self.is_done else start._replace(optimiser={})
        if self._start and Parameters(self._task.weight_specs, settings).is_large:
            probe.untrained_loss(start.weights)  # before the scheme makes its own copies
        return start

    def measure_start(self) -> None:
        """Measures the starting weights, which later ones are compared with, and lets go of them."""
        assert self._probe and self._start
        start, self._start = self._start, None
        if self._settings.pretrained and self._dev and not self._checkpoints.latest:
            self._keep_as_candidate(start, self._dev)
        self._probe.start_from(start)

    def validate_and_save(self, snapshot: Snapshot) -> None:
        assert self._probe
        with self._stopwatch.chief_at("checkpoints"):
            has_diverged = self._probe.check(snapshot)
        for progress in snapshot.passed:
            self._record_epoch(progress, None, {})
        try:
            if len(self._record.history) < snapshot.progress.epochs:
                self._end_epoch(snapshot)
        finally:
            self._save(snapshot, has_diverged)  # even if validation fails or is interrupted
        if has_diverged and self.is_done:
            raise diverged(self._settings, snapshot.progress, "the model does worse than an untrained one")

    @contextmanager
    def choosing(self) -> Iterator[Chooser]:
        """What it measures is stored afterwards, so that `export` and `evaluate` make the same choice."""
        latest = self._checkpoints.latest
        assert latest
        asked = self._settings.model_dump(include={"best_by", "average_best"})
        chooser = Chooser(self._checkpoints, latest.state.model_copy(update=asked), self._dev)
        yield chooser
        self._measurements = chooser.state.measurements
        if chooser.state != latest.state:
            self._checkpoints.amend(chooser.state.model_copy(update={"changes": list(self._record.changes)}))

    def _keep_as_candidate(self, start: Snapshot, dev: DevSet) -> None:
        """As epoch 0, so that a run never exports worse weights than it began with."""
        with self._validating(), suppress(Interrupted):  # a resumed run scores them
            scores = dev.score(start.weights)
            self._measurements.append(Measurement(epochs=[0], dev=scores, dev_digest=dev.digest))
            self._record.event("start_scored", dev=scores)
            self._monitor.scored("dev", 0, scores)
            console.say(f"Before training: dev {describe_scores(scores)}")
        frozen = tuple(Parameters(self._task.weight_specs, self._settings).frozen)
        self._save(start._replace(frozen=frozen), has_diverged=False)

    def _begin(self) -> Snapshot:
        record = self._record
        console.say(f"A new run, in {record.folder}")
        if self._settings.task == "asr" and "model" not in self._settings.model_fields_set:
            console.say("No model was named, so this is DeepSpeech's. --config general learns much sooner.")
        record.progress, record.history, record.changes = Progress(), [], []  # those of any run that diverged
        for name, text in self._task.files().items():
            record.write_file(name, text)
        return self._warm_start.first_snapshot()

    def _resume(self, checkpoint: Checkpoint, snapshot: Snapshot) -> Snapshot:
        record, state = self._record, checkpoint.state
        console.say(f"Resuming from {checkpoint.path} ({state.progress.place})")
        if given := [f"--{name}" for name in _FOR_A_NEW_RUN if name in self._settings.model_fields_set]:
            console.say(f"Only a new run uses {' and '.join(given)}. For one, give another --checkpoint_dir.")
        record.progress, record.history, record.changes = state.progress, list(state.history), list(state.changes)
        self._report_changes(state)
        if len(record.history) < state.progress.epochs:  # the last run stopped before it had validated this epoch
            self._end_epoch(snapshot)
            self._checkpoints.amend(state.model_copy(update={"history": list(record.history)}))
        with self.choosing() as chooser:
            chooser.rescore()
        progress = state.progress.model_copy(deep=True)
        if progress.batch and state.plan != self._plan:
            console.say(f"The corpus or its plan of batches has changed, so epoch {progress.epochs + 1} starts again")
            progress.batch = 0
        record.progress = self._epoch_began = progress
        return snapshot._replace(progress=progress)

    def _report_changes(self, state: State) -> None:
        assert self._corpus
        record = self._record
        found = changes.since(state, record.folder, self._settings, self._corpus, self._dev_digest)
        if self.is_done:
            changes.refuse_new_data(found, record.folder, state, has_stalled=self.has_stalled)
        if found:
            heading = f"Changed since then{', with no training left to apply it to' * self.is_done}:"
            console.say(console.lines([heading, *(f"  {change}" for change in found)]))
            record.event("changed", changes=[change.model_dump() for change in found])
            record.changes += [change for change in found if change not in record.changes]

    def _end_epoch(self, snapshot: Snapshot) -> None:
        progress, step = snapshot.progress, self._settings.validation_step
        # One that outlasted training would hold up the last epoch's, and take the run past its --time_limit.
        has_time = self._validation_seconds <= self.training_seconds_left()
        dev = metrics = None
        if has_ended(self._settings, progress) or (step > 0 and progress.epochs % step == 0 and has_time):
            with self._validating():
                dev = self._evaluate(snapshot.weights, "dev") if self._dev_digest else None
                metrics = self._evaluate(snapshot.weights, "metrics") if self._settings.metrics_files else None
        files = dict(dev.parts if dev else {})
        if metrics:
            files |= metrics.parts or {str(self._settings.metrics_files[0]): metrics.scores}
        began, self._epoch_began = self._epoch_began, progress
        speed = (progress.audio_seconds - began.audio_seconds) / (progress.training_seconds - began.training_seconds)
        self._record_epoch(progress, dev, files, speed)

    @contextmanager
    def _validating(self) -> Iterator[None]:
        began = time.monotonic()
        with self._stopwatch.chief_at("evaluation"):
            yield
        self._validation_seconds = time.monotonic() - began

    def _record_epoch(
        self, progress: Progress, dev: Evaluation | None, files: dict[str, Scores], speed: float | None = None
    ) -> None:
        epoch = Epoch(
            epoch=progress.epochs,
            train_loss=progress.mean_loss,
            dev=dev.scores if dev else None,
            dev_digest=self._dev_digest,
        )
        self._record.history.append(epoch)
        totals = progress.model_dump(include={"steps", "samples", "audio_seconds", "training_seconds", "wire_bytes"})
        scores = epoch.model_dump(exclude={"dev_digest"})
        self._record.event("epoch_end", **scores, files=files, applied=progress.applied, **totals)
        self._monitor.scored("optimiser", progress.steps, progress.applied)
        self._monitor.scored("train", progress.steps, {"loss": epoch.train_loss, "epoch": epoch.epoch})
        if dev:
            self._monitor.scored("dev", progress.steps, dev.scores, dev.worst)
        parts = [
            f"train {describe_scores({'loss': epoch.train_loss}) or 'loss not finite'}",
            *([f"dev {describe_scores(epoch.dev)}"] if epoch.dev else []),
            *([] if speed is None else [f"{speed:,.0f} s of audio a second"]),
        ]
        total = self._settings.total_epochs
        line = f"Epoch {epoch.epoch}{f'/{total}' if total else ''}: {'; '.join(parts)}"
        console.say(console.lines([line, *describe_parts(files)]))

    def _save(self, snapshot: Snapshot, has_diverged: bool) -> None:
        progress, began = snapshot.progress, time.monotonic()
        state = State(
            model=self._settings.values_of(ModelSettings),
            task=self._task.state(),
            best_by=self._settings.best_by,
            average_best=self._settings.average_best,
            scheme=str(self._record.scheme),
            choice=self._record.choice,
            precision=self._record.precision,
            plan=self._plan,
            progress=progress,
            history=list(self._record.history),
            time_split=self._monitor.time_split(),
            dev_digest=self._dev_digest,
            measurements=list(self._measurements),
            corpus=self._corpus,
            training=changes.training_settings(self._settings),
            has_diverged=has_diverged,
            changes=list(self._record.changes),
            sized=self._record.sized,
        )
        with self._stopwatch.chief_at("checkpoints"):
            path = self._checkpoints.save(state, snapshot, self._settings.max_to_keep, self._settings.use_epoch)
        self._record.time_split = self._monitor.time_split()
        self._record.progress = progress
        self.save_seconds = time.monotonic() - began
        self._record.event("checkpoint", file=path.name, step=progress.steps, seconds=self.save_seconds)
        if not state.progress.ends_epoch or len(self._record.history) < progress.epochs:
            console.say(f"Saved {path} ({progress.place})")

    def _check_same_model(self, stored: State) -> None:
        folder = self._record.folder
        then, now = (
            each.values_of(ModelSettings) for each in (with_stored_model(self._settings, stored.model), self._settings)
        )
        changed = [f"--{name} is {then[name]} there and {now[name]} here" for name in now if then[name] != now[name]]
        if changed:
            reason: str | None = f"{'; '.join(changed)}. Use its settings"
        elif (reason := self._task.mismatch(stored.task)) and "labels.txt" in self._task.files():
            raise FolderRefused(
                f"The checkpoint in {folder} is of another model: {reason}. To keep its alphabet, give "
                f"--alphabet_config_path {folder / 'labels.txt'}. To learn the new one from its weights, give a new "
                f"--checkpoint_dir with --load_checkpoint_dir {folder} --drop_source_layers 1."
            )
        if reason:
            raise FolderRefused(f"The checkpoint in {folder} is of another model: {reason}, or a new --checkpoint_dir.")

    def _check_nothing_was_to_be_loaded(self) -> None:
        settings = self._settings
        if settings.load_train != "init" and (
            settings.load_checkpoint_dir not in (None, settings.checkpoint_dir)
            or settings.drop_source_layers
            or settings.load_train != "auto"
        ):
            folder = settings.load_checkpoint_dir or self._record.folder
            raise FolderRefused(
                f"There is no checkpoint in {folder} to start from. Name the folder of one as --load_checkpoint_dir, "
                "or start from new weights with --load_train init."
            )
