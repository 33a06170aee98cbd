"""What the chief leaves on the first ps for a machine that wants to join."""

from typing import Any, Self

from pydantic import BaseModel

from ps_trainer import __version__
from ps_trainer.cluster.spec import CHIEF, FIRST_PS, Address, Cluster
from ps_trainer.config.settings import ModelSettings, SchemeSettings, Settings, TrainingSettings

_SHARED = {
    *(name for group in (ModelSettings, TrainingSettings, SchemeSettings) for name in group.model_fields),
    *("tier", "limit_train", "max_duration", "augment", "best_by", "cpu_devices", "startup_timeout"),
}


class Invitation(BaseModel):
    version: str = __version__
    chief: Address
    ps: Address
    settings: dict[str, Any]  # that the run was given, and every worker needs
    task_state: dict[str, Any] | None = None  # where that comes from a file that the machine may not have

    @classmethod
    def to(cls, cluster: Cluster, settings: Settings, task_state: dict[str, Any] | None) -> Self:
        shared = settings.model_dump(mode="json", include=settings.model_fields_set & _SHARED)
        return cls(
            chief=cluster.addresses[CHIEF], ps=cluster.addresses[FIRST_PS], settings=shared, task_state=task_state
        )
