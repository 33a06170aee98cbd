"""What a task that starts from a pretrained model adds to `Task`."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ps_trainer.artifacts.state import Arrays
from ps_trainer.hub.base_model import BaseModel

KEPT_FOR_A_WIDTH = 30 * 4  # bytes that a block keeps for the backward pass, for each frame and unit of width


class Effort(NamedTuple):
    """What the model costs, by which a run is sized."""

    training: float  # multiplications for a second of audio
    scoring: float
    window_seconds: float  # to which it pads whatever it is given, or 0
    activation_bytes: float  # for a second of audio in a training step


class FineTuning(ABC):
    base: BaseModel

    @property
    @abstractmethod
    def effort(self) -> Effort: ...

    @abstractmethod
    def pretrained_weights(self) -> Arrays:
        """Only the chief calls it, and only for a new run."""

    @abstractmethod
    def for_transformers(self, weights: Arrays) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """The tensors, and the other files by name, as text or as JSON types."""
