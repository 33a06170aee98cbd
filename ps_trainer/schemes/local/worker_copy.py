"""A worker's side of local rounds: its own copy of the weights, and what it has yet to push."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ps_trainer.engine.buckets import Bucket
from ps_trainer.engine.graphs import in_turn
from ps_trainer.engine.model_state import ModelState, pull
from ps_trainer.engine.updates import UpdateRule
from ps_trainer.engine.worker_variables import WorkerLocalVariable
from ps_trainer.schemes.local.outer import OuterStore
from ps_trainer.schemes.local.shared_scales import SharedScales

REHEARSAL = -3  # the number of a round that counts for nothing
_NO_ROUND = -9  # too long ago to catch up from, even in a rehearsal


class WorkerCopy:
    """Make it inside the traced function, at the start of a round. All its arithmetic stays on its device."""

    def __init__(
        self, name: str, device: str, rule: UpdateRule, store: OuterStore, scales: SharedScales, round_number: tf.Tensor
    ) -> None:
        self._device, self._buckets, self._store, self._round_number = device, rule.buckets, store, round_number
        self.model = ModelState.on_worker(rule, name, device)
        # The shared weights as last pulled, the point from which unpushed progress counts, and what rounding left out.
        self._shared, self._base, self._remainder = (
            [WorkerLocalVariable(f"{name}_{part}_{bucket.number}", device, bucket.shape) for bucket in rule.buckets]
            for part in ("shared", "base", "remainder")
        )
        self._last_round = WorkerLocalVariable(f"{name}_round", "/device:CPU:0", (), tf.int64)
        last_round, self.set_up_bytes = tf.cond(
            self._last_round.is_set(),
            lambda: (self._last_round.read_value(), tf.constant(0, tf.int64)),
            lambda: (tf.constant(_NO_ROUND, tf.int64), scales.start_worker(self.model)),
        )
        self._rounds_behind = round_number - last_round  # 0 if it also takes the closure of a worker that is away
        self.is_current = self._rounds_behind <= 1
        with tf.control_dependencies([self.set_up_bytes]):
            self._last_round.assign(_NO_ROUND)  # for good, if this closure is cut off

    def weights(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self.model.weights]

    def pull(self) -> tf.Tensor:
        """Fetch the round's weights, leaving the copy alone. Returns the bytes that it took."""

        def start_afresh() -> tf.Tensor:
            pulled = pull(self._buckets, self._store.weights, tf.float32, self._device)
            for shared, remainder, weights in zip(self._shared, self._remainder, pulled, strict=True):
                shared.assign(weights)
                with tf.device(self._device):
                    remainder.assign(weights - weights)  # TensorFlow would keep a constant of zeros in memory
            return tf.constant(self._store.weight_bytes, tf.int64)

        def follow() -> tf.Tensor:
            with tf.device(self._device):
                in_turn(self._buckets, lambda each: self._shared[each.number].assign_add(self._store.last_change(each)))
            return tf.constant(self._store.message_bytes, tf.int64)

        def follow_if_behind() -> tf.Tensor:
            return tf.cond(self._rounds_behind == 1, follow, lambda: tf.constant(0, tf.int64))

        return tf.cond(self.is_current, follow_if_behind, start_afresh)

    def merge(self) -> None:
        """Move the copy to the pulled weights, with its unpushed progress unless it has been away."""

        def move(*, with_progress: bool) -> tf.Tensor:
            for weights, shared, base in zip(self.model.weights, self._shared, self._base, strict=True):
                with tf.device(self._device):
                    pulled = shared.read_value()
                    weights.assign(pulled + (weights.read_value() - base.read_value()) if with_progress else pulled)
                    base.assign(pulled)
            return tf.constant(True)

        tf.cond(self.is_current, lambda: move(with_progress=True), lambda: move(with_progress=False))

    def push(self, slot: tf.Tensor, weights: Sequence[tf.Tensor], share: tf.Tensor) -> None:
        """The progress up to `weights`, an earlier reading of the copy, which may be trained meanwhile."""

        def send(bucket: Bucket) -> Any:
            base, remainder = self._base[bucket.number], self._remainder[bucket.number]
            difference = share * (weights[bucket.number] - base.read_value()) + remainder.read_value()
            base.assign(weights[bucket.number])
            return remainder.assign(self._store.push(bucket, self._round_number, slot, difference))

        with tf.device(self._device):
            in_turn(self._buckets, send)

    def end_round(self, after: Any) -> None:
        with tf.control_dependencies([after]):
            self._last_round.assign(self._round_number)
