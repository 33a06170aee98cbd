"""DeepSpeech 0.9's rule: stop after --es_epochs in which the dev loss did not beat the best by --es_min_delta."""

import math

from ps_trainer.artifacts.state import Epoch
from ps_trainer.config.settings import EvaluationSettings


def has_stalled(settings: EvaluationSettings, history: list[Epoch]) -> bool:
    best, waited = math.inf, 0
    for epoch in history:
        if epoch.dev and epoch.dev_digest == history[-1].dev_digest:
            loss = epoch.dev.get("loss")
            loss = math.inf if loss is None else loss
            waited = 0 if loss < best - settings.es_min_delta else waited + 1
            best = min(best, loss)
    return settings.early_stop and waited >= settings.es_epochs
