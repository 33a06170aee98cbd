"""Train speech models on the machines you have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ps_trainer.errors import BadInput, Failure

if TYPE_CHECKING:
    from ps_trainer.api import Model, Transcript, evaluate, load, train

__version__ = "0.2.0"
__all__ = ["BadInput", "Failure", "Model", "Transcript", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, since every command imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("ps_trainer.api"), name)
