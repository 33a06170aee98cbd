"""A folder that transformers' `from_pretrained` and `pipeline` load, with a model card."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from numpy.typing import NDArray

from ps_trainer.files import write_text
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.telemetry.scores import Scores, describe_scores

_OF_THE_BASE_MODEL_ONLY = ("_name_or_path", "auto_map", "torch_dtype", "transformers_version")
_LISTED = ("model_version", "author_id", "contact_info")


def write(folder: Path, tensors: dict[str, NDArray[Any]], files: Mapping[str, Any], card: str) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    folder.mkdir()
    try:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    config = {key: value for key, value in files["config.json"].items() if key not in _OF_THE_BASE_MODEL_ONLY}
    for name, content in {**files, "config.json": config | {"dtype": "float32"}, "README.md": card}.items():
        write_text(folder / name, content if isinstance(content, str) else json.dumps(content, indent=1) + "\n")


def model_card(base: BaseModel, card: Mapping[str, str], training: str, scores: Mapping[str, Scores]) -> str:
    """`card` has the user's own fields, and `scores` are by set. A folder's path is left out: cards get shared."""
    origin = base.name if base.revision else None
    header = {
        "library_name": "transformers",
        "pipeline_tag": "automatic-speech-recognition",
        "base_model": origin,
        "license": card.get("license") or base.licence,
        "language": card.get("language"),
        "metrics": ["wer", "cer"],
    }
    terms = f"The base model's licence is {base.licence}." if base.licence else "The base model states no licence."
    results = [f"- {name}, {each['samples']:,} clips: {describe_scores(each)}" for name, each in scores.items()]
    about = [f"- {name.replace('_', ' ').capitalize()}: {text}" for name, text in card.items() if name in _LISTED]
    paragraphs = [
        f"---\n{yaml.safe_dump({key: value for key, value in header.items() if value}, allow_unicode=True)}---",
        f"# {card.get('model_name') or 'A speech recogniser'}",
        card.get("description"),
        f"This is {origin or f'a {base.family} model'}, {training}. {terms}",
        "\n".join(about),
        *(["## Scores", "\n".join(results)] if results else []),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
