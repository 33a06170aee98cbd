"""A round's turns, which the chief posts on the ps and the workers claim there.

Turns come in waves of one for each worker, and each holds batches that are meant for its worker. A worker takes
another's only when it is a whole wave ahead, so a faster machine trains more and none waits long.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ps_trainer.engine.backend import Backend
from ps_trainer.engine.graphs import INTEGER, INTEGERS, traced
from ps_trainer.engine.worker_variables import resizable

# A round's phases. In the first and the last, a worker trains while a message travels.
PULLING, TRAINING, PUSHING, ENDED = range(4)
_FIRST, _END, _PHASE, _SLOT, _RANK = range(5)  # a turn's columns
TAKEN = 2**30  # in place of a rank
_HEADER = 2


class Turn(NamedTuple):
    """It travels as one vector, since each tensor would be a message of its own."""

    phase: tf.Tensor
    batches: tf.Tensor
    rates: tf.Tensor
    later: tf.Tensor  # the batches that its worker is likely to get next

    @classmethod
    def unpacked(cls, packed: tf.Tensor) -> Self:
        count, values = tf.cast(packed[1], tf.int32), packed[_HEADER:]
        batches, later = tf.cast(values[:count], tf.int64), tf.cast(values[2 * count :], tf.int64)
        return cls(tf.cast(packed[0], tf.int32), batches, tf.cast(values[count : 2 * count], tf.float32), later)


EMPTY_TURN = np.array([PULLING, 0], np.float64)  # after which its worker claims one
NO_TURN = np.array([ENDED, 0], np.float64)


class Posted(NamedTuple):
    """A round's turns on the chief."""

    turns: NDArray[np.int64]
    batches: NDArray[np.float64]  # each one's number and rate, in the order of the turns
    slots: int

    @classmethod
    def of(cls, starts: list[int], phase_ends: list[int], batches: NDArray[np.float64], slots: int) -> Self:
        """`starts` and `phase_ends` count batches."""
        places = np.arange(len(starts) - 1)
        phases = np.searchsorted(phase_ends, starts[:-1], "right")
        ranks = 2 * (phases * len(places) + places // slots)
        return cls(np.stack([starts[:-1], starts[1:], phases, places % slots, ranks], 1), batches, slots)

    def first_turn(self, slot: int, later: int) -> NDArray[np.float64]:
        """Packed, with so many `later` batches. These first turns are dealt, and need no claim."""
        if slot >= min(self.slots, len(self.turns)):
            return EMPTY_TURN
        own, *others = (self.batches[first:end] for first, end in self.turns[slot :: self.slots][:2, :_PHASE])
        header = self.turns[slot, _PHASE], len(own)
        return np.concatenate([header, *own.T, *(each[:later, 0] for each in others)])


class Turns:
    rank_of_anothers = 1  # which puts it behind the worker's own in the same wave

    def __init__(self, backend: Backend) -> None:
        self._round = backend.zeros((), tf.int64, 0)
        tables = [INTEGERS, tf.TensorSpec([None, 5], tf.int64), tf.TensorSpec([None, 2], tf.float64)]
        self._tables = [resizable(self._round.device, tuple(spec.shape), spec.dtype) for spec in tables]
        self._post = traced(self._assign, INTEGER, *tables)
        self._send(-1, np.zeros(1, np.int64), np.zeros((1, 5), np.int64), np.zeros((0, 2)))

    def post(self, round_number: int, posted: Posted) -> None:
        """A round whose turns are all dealt costs no message."""
        if len(posted.turns) > posted.slots:
            claims = (np.arange(len(posted.turns)) < posted.slots).astype(np.int64)
            self._send(round_number, claims, posted.turns, posted.batches)

    def claim(self, claimant: tf.Tensor, later: int) -> tf.Tensor:
        """In a closure: the next turn, packed. A `claimant` is a round, a slot, and the most claims that it may follow.

        Claiming takes no lock, which a frozen worker could hold. Of two that want one turn at once, both may lose it,
        and its batches then go into the next round.
        """
        counts, *tables = (table() for table in self._tables)
        with tf.device(self._round.device):
            round_number, slot, most_claims = tf.unstack(claimant, 3)
            claims, turns, batches = (table.read_value() for table in (counts, *tables))
            is_own = turns[:, _SLOT] == slot
            ranks = turns[:, _RANK] + TAKEN * claims + self.rank_of_anothers * tf.cast(~is_own, tf.int64)
            # Workers that take another's turn start from different places.
            best = tf.argmin(ranks * tf.size(ranks, tf.int64) + (turns[:, _SLOT] - slot) % tf.size(ranks, tf.int64))
            is_open = (self._round.read_value() == round_number) & (tf.math.count_nonzero(claims) <= most_claims)
            is_open &= ranks[best] < TAKEN
            marked = tf.one_hot(best, tf.size(claims), dtype=tf.int64)
            with tf.control_dependencies([counts.assign_add(marked * tf.cast(is_open, tf.int64))]):
                is_won = is_open & (counts.read_value()[best] == 1)
            own = batches[turns[best, _FIRST] : turns[best, _END] * tf.cast(is_won, tf.int64)]
            is_to_come = is_own & (claims + marked == 0)
            following = turns[tf.argmax(tf.cast(is_to_come, tf.int32))] * tf.cast(tf.reduce_any(is_to_come), tf.int64)
            header = [tf.where(is_open, turns[best, _PHASE], ENDED), tf.shape(own, tf.int64)[0]]
            next_ones = batches[following[_FIRST] : following[_END], 0][:later]
            return tf.concat([tf.cast(header, tf.float64), own[:, 0], own[:, 1], next_ones], 0)

    def _send(self, round_number: int, *tables: NDArray[Any]) -> None:
        self._post(*map(tf.constant, (np.int64(round_number), *tables)))

    def _assign(self, round_number: tf.Tensor, *values: tf.Tensor) -> None:
        self._round.assign(round_number, read_value=False)
        for table, value in zip(self._tables, values, strict=True):
            table().assign(value)
