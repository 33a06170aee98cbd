"""Choosing the weights to test and export: the best that was measured, and a true account of what they are."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ps_trainer.artifacts.checkpoints import Checkpoint, Checkpoints, ChosenWeights, Lost
from ps_trainer.artifacts.ranking import UNINFORMATIVE_RATE, best_first, rank
from ps_trainer.artifacts.state import Arrays, Measurement, State
from ps_trainer.errors import BadInput
from ps_trainer.telemetry.scores import Scores, describe_scores, score_label
from ps_trainer.terminal import console


class DevSet(NamedTuple):
    digest: str
    score: Callable[[Arrays], Scores]


class Chooser:
    """Goes by the history, --best_by and --average_best of `state`, and adds to its copy what it measures."""

    def __init__(self, checkpoints: Checkpoints, state: State, dev: DevSet | None = None) -> None:
        self._checkpoints, self._dev = checkpoints, dev
        self.state = state.model_copy(deep=True)
        if dev and dev.digest != state.deciding_dev_set:
            self.state.dev_digest = dev.digest

    def rescore(self) -> None:
        """Scores on the dev set the checkpoints that are from before it."""
        if self._dev:
            earlier = [epoch.epoch for epoch in self.state.history if epoch.dev_digest != self._dev.digest]
            self._score([epoch for epoch in (0, *earlier) if epoch in self._checkpoints.by_epoch], self._dev)

    def choose(self, which: str | int) -> ChosenWeights:
        """`which` is auto, best, last, or an epoch."""
        while self._checkpoints.latest:
            with suppress(Lost):
                return self._asked_for(which) if which not in ("auto", "best") else self._best(str(which))
        raise self._checkpoints.refusal()

    @property
    def lacks_scores(self) -> bool:
        """Whether the run's dev set could show a better choice than its stored scores do."""
        scores, kept = self.state.scores_on(self.state.deciding_dev_set), self._checkpoints.by_epoch
        parts = self._ranked(scores)[: self.state.average_best]
        return bool(parts) and (max(kept) not in scores or (len(parts) > 1 and not self._scores_of_mean(parts)))

    def _asked_for(self, which: str | int) -> ChosenWeights:
        if isinstance(which, str):
            return self._last("as asked")
        if not (checkpoint := self._checkpoints.by_epoch.get(which)):
            kept = _listed([epoch for epoch in self._checkpoints.by_epoch if epoch])
            raise BadInput(
                f"There is no checkpoint of epoch {which} in {self._checkpoints.folder}. "
                f"The epochs that --use_epoch can name are: {kept or 'none'}."
            )
        return ChosenWeights(checkpoint, self._checkpoints.weights(checkpoint), "as asked")

    def _last(self, reason: str) -> ChosenWeights:
        last = self._checkpoints.last_sound()
        progress = last.state.progress
        is_the_runs = progress.steps >= self.state.progress.steps and progress.epochs >= len(self.state.history)
        what = "the last" if is_the_runs else "the last sound one that is left"
        return ChosenWeights(last, self._checkpoints.weights(last), f"{what}, {reason}")

    def _best(self, which: str) -> ChosenWeights:
        state, kept = self.state, self._checkpoints.by_epoch
        if self._dev:
            self.rescore()
            self._score(list(kept)[-1:], self._dev)
        digest = state.deciding_dev_set or (state.dev_sets[-1] if which == "best" and state.dev_sets else None)
        scores = state.scores_on(digest)
        if not (ranked := self._ranked(scores)):
            if which == "best":
                raise BadInput(
                    f"No checkpoint in {self._checkpoints.folder} was scored on a dev set. Use --load_evaluate last."
                )
            return self._last(f"since {'it has' if state.dev_sets else 'there are'} no dev scores to choose by")
        best, parts = kept[ranked[0]], ranked[: state.average_best]
        why, lost = self._account(best, scores)
        choice = ChosenWeights(best, {}, why, lost=lost, dev=scores[ranked[0]])
        if len(parts) > 1:
            choice = self._mean_if_no_worse(choice, parts, scores[ranked[0]])
        return choice._replace(weights=self._mean(choice.averaged or ranked[:1]))  # read last, to spare memory

    def _mean_if_no_worse(self, alone: ChosenWeights, parts: list[int], scores: Scores) -> ChosenWeights:
        others = f"the next best, of epoch{'s' * (len(parts) > 2)} {_listed(parts[1:])}"
        if self._dev and not self._scores_of_mean(parts):
            self._measure(parts, self._dev)
        if not (means := self._scores_of_mean(parts)):
            return alone._replace(why=f"{alone.why}; not averaged, since that takes --dev_files to score the mean on")
        if rank(means, self.state.best_by) > rank(scores, self.state.best_by):
            return alone._replace(why=f"{alone.why}; alone, since its mean with {others}, had {describe_scores(means)}")
        why = f"{alone.why}; averaged with {others}, to {describe_scores(means)}"
        return alone._replace(why=why, averaged=tuple(parts), dev=means)

    def _account(self, best: Checkpoint, scores: dict[int, Scores]) -> tuple[str, int | None]:
        """Why it was chosen, and the epoch that would have been if it were still there."""
        state, epoch = self.state, best.state.progress.epochs
        first = best_first(scores, state.best_by, scores)[0]
        is_of_all = first == epoch and all(each.epoch in scores for each in state.history if each.dev)
        by_loss = state.best_by == "loss" or rank(scores[epoch], state.best_by)[0] >= UNINFORMATIVE_RATE
        label = score_label(state.best_by)
        why = f"the lowest dev {'loss' if by_loss else label} of {'the run' if is_of_all else 'those kept'}"
        if by_loss and state.best_by != "loss":
            why += f", as none has a {label} below {UNINFORMATIVE_RATE:.0%}"
        why += f": {describe_scores(scores[epoch])}"
        if not epoch:
            why += "; these are the starting weights, which training did not improve"
        if first != epoch:
            why += f"; epoch {first} was better, with {describe_scores(scores[first])}, but its checkpoint is gone"
        if (last := max(self._checkpoints.by_epoch)) not in scores:
            why += f"; epoch {last} was never scored, which takes --dev_files"
        if state.corpus and best.state.corpus and state.corpus.differs_from(best.state.corpus):
            why += "; it is from before the training set changed"
        return why, first if first != epoch else None

    def _ranked(self, scores: dict[int, Scores]) -> list[int]:
        return best_first(scores, self.state.best_by, self._checkpoints.by_epoch)

    def _score(self, epochs: list[int], dev: DevSet) -> None:
        for epoch in epochs:
            if epoch not in self.state.scores_on(dev.digest):
                with suppress(Lost):
                    console.say(f"Epoch {epoch}, on this dev set: {describe_scores(self._measure([epoch], dev))}")

    def _measure(self, epochs: list[int], dev: DevSet) -> Scores:
        scores = dev.score(self._mean(epochs))
        self.state.measurements.append(Measurement(epochs=sorted(epochs), dev=scores, dev_digest=dev.digest))
        return scores

    def _scores_of_mean(self, epochs: list[int]) -> Scores | None:
        wanted = sorted(epochs), self.state.deciding_dev_set
        return next((each.dev for each in self.state.measurements if (each.epochs, each.dev_digest) == wanted), None)

    def _mean(self, epochs: Sequence[int]) -> Arrays:
        parts = [self._checkpoints.by_epoch[epoch] for epoch in epochs]
        if len(parts) == 1:
            return self._checkpoints.weights(parts[0])
        shared = self._checkpoints.frozen(parts[0]) if len({part.state.frozen_file for part in parts}) == 1 else {}
        total: Arrays = {}
        for part in parts:
            arrays = self._checkpoints.weights(part)
            for name in [name for name in arrays if name not in shared]:
                share = np.asarray(arrays.pop(name) / np.float32(len(parts)))  # a weight may be a scalar
                total[name] = np.add(share, total.get(name, 0), out=share)
        return total | shared


def _listed(epochs: list[int]) -> str:
    return ", ".join(map(str, epochs))
