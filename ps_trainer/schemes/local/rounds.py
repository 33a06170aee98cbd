"""The shape of local rounds: how long each is, and how much of it overlaps with its messages."""

import math

DEFAULT_STEPS = 50
_STEPS_FOR_ONE_OVERLAPPED = 8
_ROUNDS_FOR_A_SNAPSHOT = 8  # the round before one is cut to fit, and its push overlaps with nothing


def longest_round(steps_done: float, growth: float, most: int) -> int:
    """Steps are each worker's, here and below."""
    return min(most, max(1, math.ceil(steps_done * growth)))


def epochs_at_once(epoch_steps: float, most: int) -> int:
    return math.ceil(_ROUNDS_FOR_A_SNAPSHOT * most / epoch_steps)


def round_batches(left: int, abreast: int, longest: int) -> int:
    """The next of the equal rounds that use up the batches that are `left`, at `abreast` batches a step.

    The last round takes the odd batches too, which would leave workers idle in a round of their own.
    """
    steps = left // abreast
    rounds = math.ceil(steps / longest)
    return abreast * math.ceil(steps / rounds) if rounds > 1 else left


def turn_starts(phase_ends: list[int], workers: int) -> list[int]:
    """Where each turn of a round starts, and where the last ends, in steps of all the workers.

    Drawing a turn costs messages, so the first are long. They shrink to one step, so that the workers finish together.
    """
    starts = [0]
    for end in phase_ends:
        while starts[-1] < end:
            length = max(1, min((end - starts[-1]) // workers, (phase_ends[-1] - starts[-1]) // (2 * workers)))
            starts += range(starts[-1] + length, min(end, starts[-1] + workers * length) + 1, length)
    return starts


def overlapped_steps(steps: float) -> int:
    """At each end of a round. They are taken without the latest news, so short rounds have none."""
    return int(steps // _STEPS_FOR_ONE_OVERLAPPED)
