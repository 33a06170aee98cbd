"""Making the task that the settings name."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from ps_trainer.config.model_options import with_options_checked
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.tasks import plugins
from ps_trainer.tasks.asr.task import SpeechRecognition
from ps_trainer.tasks.base import Task
from ps_trainer.tasks.clip_task import ClipTask
from ps_trainer.tasks.pretrained.ctc_task import Wav2Vec2Recognition
from ps_trainer.tasks.pretrained.whisper_task import WhisperRecognition
from ps_trainer.tasks.speaker.task import SpeakerVerification

_TASKS = {"asr": SpeechRecognition, "speaker": SpeakerVerification}
_PRETRAINED = {"wav2vec2": Wav2Vec2Recognition, "whisper": WhisperRecognition}


def create_task(settings: Settings, state: dict[str, Any] | None = None) -> Task:
    """From a checkpoint's stored state if it is given, else from the training data."""
    task: Task = _factory(settings)(resolve_options(settings), state)
    return task


def resolve_options(settings: Settings) -> Settings:
    """The settings, checked against the `Options` of the task and its model. This imports a plug-in that they name."""
    owner = f"--model {settings.model}" if settings.pretrained else f"--task {settings.task}"
    factories = {owner: (task := _factory(settings))}
    if models := getattr(task, "models", None):
        owner = f"--model {settings.model}"
        factories[owner] = plugins.find("--model", settings.model, models)
    schemas = {name: factory.Options for name, factory in factories.items() if hasattr(factory, "Options")}
    for name, schema in schemas.items():
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise BadInput(f"{name}: its Options is not a pydantic model. Derive it from pydantic.BaseModel.")
    return with_options_checked(settings, list(schemas.values()), " with ".join(schemas) or owner)


def _factory(settings: Settings) -> Callable[..., Any]:
    if settings.pretrained and settings.model in _PRETRAINED:
        return _PRETRAINED[settings.model]
    if settings.pretrained:
        raise BadInput(f"--pretrained does not go with a checkpoint of --model {settings.model}. Give one of the two.")
    for name in ("tune", "lora_rank", "frozen_layers", "recompute", *["model"] * (settings.model in _PRETRAINED)):
        if getattr(settings, name) != Settings.model_fields[name].default:
            raise BadInput(f"This --{name} is for a pretrained model. Name one with --pretrained, or leave it out.")
    return plugins.find("--task", settings.task, _TASKS)


def resized_task(task: Task, settings: Settings) -> Task:
    """The same task with the settings that --auto_size chose. Those leave its corpus and its features as they are."""
    resized = create_task(settings, task.state())
    if isinstance(task, ClipTask) and isinstance(resized, ClipTask):
        resized.share_cache_of(task)
    return resized
