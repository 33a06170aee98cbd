"""Muon: Nesterov momentum whose step has all its singular values near one, for the matrices inside a network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.optim.base import Optimiser, Variable

# Odd polynomials a x + b x^3 + c x^5, each the closest to 1 over the range that the one before leaves. Together they
# take singular values from between 0.01 and 1 to between 0.7 and 1.3. More of them cost time and gained nothing.
_POLYNOMIALS = ((7.2994, -20.1711, 14.4541), (3.9054, -3.3347, 0.7484), (2.6749, -1.9562, 0.4369))
_STEP_SIZE = 0.2  # the root mean square of AdamW's usual step, so that one learning rate serves both


@dataclass(frozen=True)
class Muon:
    momentum: float

    is_elementwise = False
    slots = ("momentum",)
    scale_slots = ()

    @classmethod
    def from_settings(cls, settings: Settings) -> Optimiser:
        return cls(settings.beta1)

    @property
    def hyperparameters(self) -> dict[str, float]:
        return {"momentum": self.momentum}

    def retuned(self, momentum: float, batches: int) -> Optimiser:
        return replace(self, momentum=momentum)

    def apply(
        self, weights: Variable, slots: Mapping[str, Variable], gradient: tf.Tensor, rate: tf.Tensor, updates: tf.Tensor
    ) -> None:
        velocity = self.momentum * slots["momentum"].read_value() + gradient
        slots["momentum"].assign(velocity)
        matrices = tf.reshape(gradient + self.momentum * velocity, [gradient.shape[0], -1, gradient.shape[-1]])
        size = rate * _STEP_SIZE * math.sqrt(max(matrices.shape[1:]))
        step = tf.reshape(orthogonalised(matrices), gradient.shape)
        tf.raw_ops.ResourceApplyGradientDescent(var=weights.handle, alpha=size, delta=step, use_locking=True)


def orthogonalised(matrices: tf.Tensor) -> tf.Tensor:
    """Each matrix of a stack with its singular vectors kept, by the Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    identity = tf.eye(min(matrices.shape[1:]))
    # Four powers of a gradient could leave the range of float32.
    matrices *= _inverse(tf.reduce_max(tf.abs(matrices), [1, 2], keepdims=True))
    for number, (linear, cubic, quintic) in enumerate(_POLYNOMIALS):
        gram = tf.matmul(matrices, matrices, transpose_a=is_tall, transpose_b=not is_tall)
        if number == 0:  # the Gram matrix's norm bounds the largest singular value more tightly than the matrix's own
            scale = _inverse(tf.sqrt(tf.reduce_sum(tf.square(gram), [1, 2], keepdims=True)))
            gram, matrices = gram * scale, matrices * tf.sqrt(scale)
        factor = tf.matmul(gram, quintic * gram + cubic * identity) + linear * identity
        matrices = tf.matmul(matrices, factor) if is_tall else tf.matmul(factor, matrices)
    return matrices


def multiplications(shape: tuple[int, ...]) -> int:
    """In one update of a tensor."""
    short, long = sorted((math.prod(shape[:-1]), shape[-1]))
    return len(_POLYNOMIALS) * short**2 * (2 * long + short)


def _inverse(sizes: tf.Tensor) -> tf.Tensor:
    return 1 / tf.maximum(sizes, 1e-30)
