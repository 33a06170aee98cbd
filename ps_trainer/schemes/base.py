"""What the chief knows of a scheme."""

from collections.abc import Callable, Iterator
from typing import Protocol

from ps_trainer.artifacts.state import Arrays
from ps_trainer.data.audio import Floats
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.telemetry.steps import StepReport


class Scheme(Protocol):
    rule: UpdateRule
    weights_on: list[str]  # devices
    moved_bytes: int  # of weights, updates and snapshots, between tasks
    epochs_at_once: int  # that it would rather train without a snapshot between them

    def train(self, epoch: int, batches: range, pause: Callable[[], bool], report: Callable[[StepReport], None]) -> int:
        """Train these batches until they run out or `pause()` is true. Numbers count on into the next epochs.

        Returns when the weights are at rest, giving the first batch that has not been trained.
        """

    def rehearse(self, worker: int) -> None:
        """Has a newcomer set up its graph and reach the ps, to no effect. The others would have to wait for that."""

    def weights(self) -> Arrays:
        """A copy of the trained weights."""

    def optimiser_state(self) -> Iterator[tuple[str, Floats]]:
        """One tensor at a time, under its name in a checkpoint."""
