"""The rows of a large training set that turn out, when a batch first needs them, to be unusable or held out."""

from collections.abc import Mapping

from ps_trainer.artifacts.record import RunRecord
from ps_trainer.data.corpus import Skipped
from ps_trainer.data.first_use import HELD_OUT, FirstUse
from ps_trainer.terminal import console

_SHOWN_ROWS = 10


class LateRows:
    def __init__(self, first_use: FirstUse, from_workers: Mapping[int, str], record: RunRecord) -> None:
        self._first_use, self._from_workers, self._record = first_use, from_workers, record
        self._recorded: set[int] = set()

    def record(self) -> None:
        """Those that have been found since the last call."""
        found = dict(self._from_workers) | dict(self._first_use.left_out)
        for number in sorted(found.keys() - self._recorded):
            row = self._first_use.rows[number]
            skipped = Skipped(str(row.manifest), row.line, found[number])
            if skipped.reason == HELD_OUT:
                self._record.clips_in_common += 1
            else:
                self._record.skipped.append(skipped)
            self._recorded.add(number)
            if len(self._recorded) <= _SHOWN_ROWS:
                more = ". The summary will have any more" * (len(self._recorded) == _SHOWN_ROWS)
                console.say(f"Left out of training: {skipped}{more}")
