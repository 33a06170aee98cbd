"""The batches of an epoch that are still to be trained, for schemes that may have to hand one out again."""

from collections.abc import Callable, Sequence

from ps_trainer.telemetry.steps import StepReport


class BatchQueue:
    """After a pause it yields only what was left untrained, so that all before `position` end up trained."""

    def __init__(self, batches: range, pause: Callable[[], bool]) -> None:
        self.position = batches.start
        self._end, self._pause = batches.stop, pause
        self._returned: list[int] = []

    def __len__(self) -> int:
        return len(self._returned) + self._end - self.position

    @property
    def first_untrained(self) -> int:
        """Once all that was taken has been settled."""
        return self._returned[0] if self._returned else self.position

    def has_more(self) -> bool:
        return bool(self._returned) or (self.position < self._end and not self._pause())

    def take(self, count: int) -> list[int]:
        taken, self._returned = self._returned[:count], self._returned[count:]
        if not self._pause():
            fresh = range(self.position, min(self._end, self.position + count - len(taken)))
            taken += fresh
            self.position = fresh.stop
        return taken

    def settle(self, taken: Sequence[int], trained: Sequence[StepReport], report: Callable[[StepReport], None]) -> None:
        """Report what was trained, and hand the rest out again."""
        self._returned = sorted([*self._returned, *set(taken) - {step.batch for step in trained}])
        for step in trained:
            report(step)
