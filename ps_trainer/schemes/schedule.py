"""The learning rate, as a function of the position in the run."""

import math

from ps_trainer.config.settings import TrainingSettings


def learning_rate(settings: TrainingSettings, epoch: int, batch: int, batches: int) -> float:
    """For one of an epoch's `batches`. Epochs and batches count from 0."""
    rate = settings.learning_rate
    if settings.warmup_epochs:
        rate *= min(1.0, (epoch + (batch + 1) / batches) / settings.warmup_epochs)
    if settings.lr_schedule == "cosine":
        rate *= (1 + math.cos(math.pi * (epoch + batch / batches) / settings.epochs)) / 2
    return rate
