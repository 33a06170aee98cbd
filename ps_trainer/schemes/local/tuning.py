"""The two optimisers' settings in local rounds. docs/benchmarks.md has the runs by which they were chosen.

The workers' mean difference moves no further than one worker does. A higher rate and the ps's momentum make up the
rest, as in BMUF, and that momentum takes the place of some of the workers' own. A lone worker changes nothing.
"""

import math

from ps_trainer.config.settings import Settings
from ps_trainer.optim.schedule import RATE_EXPONENTS

_MOST_SCALED_WORKERS = 16  # a worker steps on one batch however many there are, so its rate cannot grow for ever
# AdamW bears little more than its own rate, so the ps does most of the work.
_ADAMW_OUTER_MOMENTUM, _ADAMW_INNER_MOMENTUM, _ADAMW_RATE = 0.7, 0.4, 0.5
# Muon's steps have a bounded size, so the workers can do it.
_MUON_OUTER_MOMENTUM, _MORE_FOR_A_DOUBLING, _MUON_LEAST_INNER_MOMENTUM, _MUON_EXPONENT = 0.45, 0.05, 0.6, 0.62
_MOST_SCALED_UNDER_MUON = 6  # at the rate of twelve, whole blocks of a deep model stop responding
# Many workers get through an epoch in a few steps each, and a rate that rises so fast leaves a model unable to learn.
_MUON_STEPS_TO_GROW_BY_ONE = 45
# Averaging hurts most early in a run, and with many workers. A round is at most this share of the run so far, divided
# by their number. Under Muon, many workers lose more by the shortest rounds than they gain, so only two of them count.
_SHARE_OF_RUN, _MOST_COUNTED_UNDER_MUON = 1 / 4, 2


def round_growth(settings: Settings, workers: int) -> float:
    """The share of the steps so far that a round may take. Copies of a pretrained model average well from the start."""
    if settings.pretrained:
        return 1.0
    return _SHARE_OF_RUN / (min(workers, _MOST_COUNTED_UNDER_MUON) if settings.optimizer == "muon" else workers)


class RoundTuning:
    def __init__(self, settings: Settings, workers: int) -> None:
        self._workers, self._is_muon = min(workers, _MOST_SCALED_WORKERS), settings.optimizer == "muon"
        scaled, exponent = self._workers, RATE_EXPONENTS[settings.lr_scaling]
        if workers == 1 or settings.pretrained:  # whose run has too few rounds for momentum to settle in
            momentum, self.rate_share = 0.0, 1.0
        elif self._is_muon:
            momentum, self.rate_share = _MUON_OUTER_MOMENTUM + _MORE_FOR_A_DOUBLING * math.log2(self._workers), 1.0
            if settings.lr_scaling == "sqrt":
                scaled, exponent = min(scaled, _MOST_SCALED_UNDER_MUON), _MUON_EXPONENT
        else:
            momentum, self.rate_share = _ADAMW_OUTER_MOMENTUM, _ADAMW_RATE
        self.momentum = momentum if settings.outer_momentum is None else settings.outer_momentum
        self.rate_growth = float(scaled**exponent)  # over the warm-up, from `rate_share` of the rate
        self.least_warmup_steps = self._is_muon * _MUON_STEPS_TO_GROW_BY_ONE * (self.rate_growth - 1)  # of each worker
        # Decay holds the weights small, and so keeps Muon's steps large beside them. At the grown rate, that is noise.
        self.decay_share = 1 / self.rate_growth if self._is_muon else 1.0

    def inner_momentum(self, own: float) -> float:
        if not self.momentum:
            return own
        if self._is_muon:
            return min(own, max(_MUON_LEAST_INNER_MOMENTUM, 1 - (1 - own) * math.sqrt(self._workers)))
        return min(own, _ADAMW_INNER_MOMENTUM)
