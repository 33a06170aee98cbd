"""How much sooner several workers reach the error of one process, if communication costs them nothing.

Some steps of a run cannot be shared, because each needs the result of the one before. Their number is assumed
to grow with the root of the run's length. The factors are rough fits to the short trials in docs/benchmarks.md.
"""

import math

WORTHWHILE_GAIN = 1.3  # from twice the workers
# Those steps, over that root. One large batch makes less of its clips than steps on its parts do.
_SERIAL_STEPS = {"local": 5.0, "async": 5.0, "sync": 9.0, "allreduce": 9.0}


def speed_up(scheme: str, workers: int, steps: float) -> float:
    """`steps` are those of all the workers, in the whole run."""
    serial = min(1.0, _SERIAL_STEPS.get(scheme, 0.0) / math.sqrt(max(1.0, steps)))
    return 1 / (serial + (1 - serial) / workers)
