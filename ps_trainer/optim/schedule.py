"""The learning rate, as a function of the position in the run."""

import math
from collections.abc import Callable

from ps_trainer.config.settings import Settings

RATE_EXPONENTS = {"none": 0.0, "sqrt": 0.5, "linear": 1.0}  # of the number of workers, by --lr_scaling
_MOST_WARMUP_SHARE = 0.1  # of a run with a time limit, which may end before its first epoch does
_DECAY_SHARE = 0.7  # of a trapezoid


class Schedule:
    """Epochs and batches count from 0. A batch's number may lie past its epoch's end."""

    def __init__(self, settings: Settings, batches: int) -> None:
        self._settings, self._batches = settings, batches
        self.plateau_factor = 1.0  # what plateaus have left of the rate
        # Under --time_limit, the seconds of training that are spent and that are left.
        self.clock: Callable[[], tuple[float, float]] = lambda: (0.0, math.inf)

    @property
    def share_of_time(self) -> float:
        return self._share_of_time_in(0.0)

    def rate(self, epoch: int, batch: int, growth: float = 1.0, least_warmup: float = 0.0, ahead: float = 0.0) -> float:
        """The `growth` is a scheme's, for its number of workers. The rate takes it on over the warm-up.

        A scheme may draw the warm-up out to `least_warmup` batches, as far as the run has room for that.
        The batch is expected to be trained so many seconds `ahead`.
        """
        settings, of_time, epochs = self._settings, self._share_of_time_in(ahead), epoch + batch / self._batches
        share = max(of_time, epochs / settings.epoch_limit)
        warmed = of_time / _MOST_WARMUP_SHARE
        drawn_out = (epochs * self._batches + 1) / least_warmup if least_warmup else 1.0
        most = min(1.0, max(drawn_out, share / (1 - _DECAY_SHARE)))
        rate = settings.learning_rate * self.plateau_factor
        rate *= 1 + (growth - 1) * min(most, max(warmed, epochs / max(1.0, settings.warmup_epochs)))
        if settings.warmup_epochs:
            rate *= min(most, max(warmed, (epochs + 1 / self._batches) / settings.warmup_epochs))
        match settings.lr_schedule:
            case "cosine":
                return rate * (1 + math.cos(math.pi * share)) / 2
            case "trapezoid":
                return rate * min(1.0, (1 - share) / _DECAY_SHARE)
        return rate

    def joined_rate(self, epoch: int, batch: int, gradients: int) -> float:
        """For an update that averages several workers' gradients, of which the first is on that batch."""
        return self.rate(epoch, batch, gradients ** RATE_EXPONENTS[self._settings.lr_scaling])

    def _share_of_time_in(self, seconds: float) -> float:
        spent, left = self.clock()
        return (spent + seconds) / (spent + left) if left > seconds else 1.0
