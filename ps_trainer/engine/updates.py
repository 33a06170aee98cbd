"""The rule for an update: clipping, and each parameter group's rate, weight decay and optimiser."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.engine.buckets import Bucket, Buckets
from ps_trainer.optim.base import Variable
from ps_trainer.tasks.base import ParameterGroup


class UpdateRule:
    def __init__(
        self,
        settings: Settings,
        buckets: Buckets,
        batches: int = 1,
        momentum: Callable[[float], float] = float,
        decay_share: float = 1.0,
    ) -> None:
        """A scheme says how many workers' `batches` an update stands for, and what it leaves of momentum and decay."""
        self.buckets, self._settings, self._decay_share = buckets, settings, decay_share
        self.scheme_values: dict[str, float] = {}  # a scheme's own hyperparameters, to be logged with the rest
        self.optimisers = {
            group: optimiser.retuned(momentum(optimiser.momentum), batches)
            for group, optimiser in buckets.parameters.optimisers.items()
        }

    def apply(
        self,
        bucket: Bucket,
        weights: Variable,
        slots: Mapping[str, Variable],
        gradient: tf.Tensor,
        *,
        norm: tf.Tensor,
        rate: tf.Tensor,
        updates: tf.Tensor,
    ) -> None:
        """`norm` is that of the whole gradient, over all the buckets."""
        group, limit = bucket.group, self._settings.clip_norm
        rate *= group.rate_factor
        if limit:
            gradient *= limit / tf.maximum(norm, limit)
        if decay := self._decay(group):
            shrinking = {"alpha": rate * decay, "delta": weights.read_value()}
            tf.raw_ops.ResourceApplyGradientDescent(var=weights.handle, **shrinking, use_locking=True)
        self.optimisers[group].apply(weights, slots, gradient, rate, updates)

    def applied(self, rate: float, norm: float) -> dict[str, float]:
        """The values in an update with this rate and gradient norm, for TensorBoard and the report."""
        values = {"gradient_norm": norm, "clipped_gradient_norm": min(norm, self._settings.clip_norm or norm)}
        for group, optimiser in self.optimisers.items():
            own = {"learning_rate": rate * group.rate_factor, "weight_decay": self._decay(group)}
            prefix = "" if group.name == ParameterGroup().name else f"{group.name}/"
            values |= {prefix + name: value for name, value in (own | optimiser.hyperparameters).items()}
        return values | self.scheme_values

    def _decay(self, group: ParameterGroup) -> float:
        return self._decay_share * (self._settings.weight_decay if group.weight_decay is None else group.weight_decay)
