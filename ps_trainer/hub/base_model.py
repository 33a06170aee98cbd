"""All of a pretrained model but its weights. Each checkpoint holds this, and the chief sends it to the workers."""

import json
from typing import Any, Literal, Self, TypeVar

import pydantic

from ps_trainer.config.sources import Given, validate
from ps_trainer.errors import BadInput
from ps_trainer.hub.configs import Preprocessing, Wav2Vec2Config, WhisperConfig

Schema = TypeVar("Schema", bound=pydantic.BaseModel)
STATE_KEY = "base_model"  # in a task's state


class BaseModel(pydantic.BaseModel):
    name: str  # on the hub, or its folder
    revision: str | None  # None for a folder
    family: Literal["wav2vec2", "whisper"]
    licence: str | None
    files: dict[str, str]  # its configs and its tokenizer
    language: str | None = None  # whose adapter or language token is used

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls.model_validate(state[STATE_KEY])

    @classmethod
    def if_in(cls, state: dict[str, Any]) -> Self | None:
        return cls.from_state(state) if STATE_KEY in state else None

    def as_state(self) -> dict[str, Any]:
        return {STATE_KEY: self.model_dump()}

    @property
    def architecture(self) -> Wav2Vec2Config | WhisperConfig:
        schema: type[Wav2Vec2Config | WhisperConfig] = WhisperConfig if self.family == "whisper" else Wav2Vec2Config
        return self.parsed("config.json", schema)

    @property
    def preprocessing(self) -> Preprocessing:
        """transformers 5 saves a processor's feature extractor within the processor's own file."""
        if nested := self.json_file("processor_config.json").get("feature_extractor"):
            return _validated(nested, Preprocessing, f"{self.name}/processor_config.json")
        return self.parsed("preprocessor_config.json", Preprocessing)

    def json_file(self, name: str) -> dict[str, Any]:
        """Empty if the model has no such file."""
        return json_object(self.files.get(name, "{}"), f"{self.name}/{name}")

    def parsed(self, name: str, schema: type[Schema]) -> Schema:
        return _validated(self.json_file(name), schema, f"{self.name}/{name}")


def _validated(values: dict[str, Any], schema: type[Schema], place: str) -> Schema:
    for key, field in schema.model_fields.items():
        if field.is_required() and key not in values:
            raise BadInput(f"{place} is missing, or has no {key}. Copy it from the model that this one came from.")
    known = {field.alias or key for key, field in schema.model_fields.items()}
    return validate(schema, {key: Given(values[key], f"{place}: {key}") for key in values if key in known})


def json_object(text: str, place: str) -> dict[str, Any]:
    try:
        return pydantic.TypeAdapter(dict[str, Any]).validate_python(json.loads(text))
    except (ValueError, RecursionError):
        raise BadInput(f"{place} is damaged, or is not a JSON object. Copy or download it again.") from None
