"""Making the task that the settings name."""

from typing import Any

from ps_trainer.config.settings import Settings
from ps_trainer.tasks import plugins
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.speaker.task import SpeakerVerification

_TASKS = {"asr": SpeechRecognition, "speaker": SpeakerVerification}


def create_task(settings: Settings, state: dict[str, Any] | None = None) -> Task:
    """From a checkpoint's stored state if it is given, else from the training data."""
    task: Task = plugins.find("--task", settings.task, _TASKS)(settings, state)
    return task
