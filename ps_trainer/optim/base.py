"""What the engine knows of an optimiser."""

from collections.abc import Mapping
from typing import Protocol

import tensorflow as tf


class Variable(Protocol):
    """A `tf.Variable` on a ps, or a worker's own copy of one."""

    handle: tf.Tensor
    device: str

    def read_value(self) -> tf.Tensor: ...

    def assign(self, value: tf.Tensor) -> object: ...

    def assign_add(self, value: tf.Tensor) -> object: ...


class Optimiser(Protocol):
    """The engine holds the variables, clips the gradient and decays the weights. An optimiser supplies the formula."""

    @property
    def is_elementwise(self) -> bool:
        """If so, it is given tensors joined or cut into vectors. If not, whole ones of one shape, as a stack."""

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its state. Each slot has the shape of the weights, and starts at zero."""

    @property
    def scale_slots(self) -> tuple[str, ...]:
        """Those that estimate the squared gradient. Workers with their own optimisers share these, and no others."""

    @property
    def momentum(self) -> float: ...

    @property
    def hyperparameters(self) -> dict[str, float]:
        """For TensorBoard and the report."""

    def retuned(self, momentum: float, batches: int) -> "Optimiser":
        """A copy with another momentum, for a scheme in which one update stands for this many batches."""

    def apply(
        self, weights: Variable, slots: Mapping[str, Variable], gradient: tf.Tensor, rate: tf.Tensor, updates: tf.Tensor
    ) -> None:
        """Add one update to the graph. `updates` counts from 1."""
