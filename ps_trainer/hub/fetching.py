"""Finding a pretrained model's files, in a folder or on the Hugging Face Hub."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from ps_trainer.config.settings import PRETRAINED_MODELS
from ps_trainer.errors import BadInput, Failure
from ps_trainer.hub.base_model import BaseModel, json_object
from ps_trainer.terminal import console

TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "tokenizer_config.json")
_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json", "generation_config.json")
_CARD = "README.md"
_SMALL_FILES = (*_CONFIGS, *TOKENIZER_FILES, _CARD)
_LARGEST_FILE = 2**26  # bytes. Whisper's tokenizer has 4 MB
_WEIGHTS = (("model.safetensors", "model-*-of-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*-of-*.bin"))


def describe(name: str) -> BaseModel:
    """It fetches no weights."""
    is_folder = Path(name).expanduser().is_dir()
    folder = Path(name).expanduser() if is_folder else _from_hub(name, None, _SMALL_FILES)
    files = {each: _text(folder / each) for each in _SMALL_FILES if (folder / each).is_file()}
    if "config.json" not in files:
        raise BadInput(f"--pretrained {name} has no config.json. Name a model that transformers saved.")
    if (family := json_object(files["config.json"], f"{name}/config.json").get("model_type")) not in PRETRAINED_MODELS:
        raise BadInput(
            f"--pretrained {name} is of the architecture {str(family)[:40]!r}. Name a model whose model_type is "
            "wav2vec2, such as facebook/wav2vec2-base-960h, XLS-R or MMS, or whisper, such as openai/whisper-small."
        )
    if "tokenizer.json" in files and family == "whisper":  # which holds the other three
        files = {each: text for each, text in files.items() if each not in TOKENIZER_FILES[1:4]}
    revision, licence = None if is_folder else folder.name, _licence(files.pop(_CARD, ""))
    return BaseModel(name=name, revision=revision, family=family, licence=licence, files=files)


def weight_files(base: BaseModel) -> list[Path]:
    """A later file's tensors replace an earlier one's."""
    if base.revision:
        console.say(f"Fetching the weights of {base.name}, unless they are in Hugging Face's cache")
    if not (files := _first_found(base, _WEIGHTS)):
        raise BadInput(
            f"--pretrained {base.name} has no model.safetensors or pytorch_model.bin. Name one with weights."
        )
    if base.family == "wav2vec2" and base.language:
        if not (
            adapter := _first_found(base, [[f"adapter.{base.language}.{kind}"] for kind in ("safetensors", "bin")])
        ):
            raise BadInput(f"--pretrained {base.name} lacks adapter.{base.language}.safetensors. Copy it there.")
        files += adapter
    return files


def _first_found(base: BaseModel, choices: Sequence[Sequence[str]]) -> list[Path]:
    for patterns in choices:
        folder = _from_hub(base.name, base.revision, patterns) if base.revision else Path(base.name).expanduser()
        if files := sorted(path for pattern in patterns for path in folder.glob(pattern)):
            return files
    return []


def _from_hub(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    import huggingface_hub
    from huggingface_hub import errors, utils

    utils.disable_progress_bars()  # type: ignore[attr-defined]
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except errors.HFValidationError:
        raise BadInput(
            f"--pretrained {name} is no folder on this machine, and no name of the form owner/model. Check the path."
        ) from None
    except errors.GatedRepoError:
        raise BadInput(
            f"--pretrained {name} is gated. Accept its terms on its Hugging Face page, and give the chief your "
            "token in HF_TOKEN or with `hf auth login`."
        ) from None
    except errors.RepositoryNotFoundError:
        raise BadInput(
            f"--pretrained {name} is no folder on this machine, and Hugging Face has no such model. Check the name. "
            "For a private model, give the chief your token in HF_TOKEN."
        ) from None
    except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]
        cause = console.one_line(str(error.__cause__ or error).strip().partition("\n")[0][:200])
        raise Failure(
            f"--pretrained {name} is no folder on this machine, and Hugging Face did not deliver it ({cause}). Check "
            "the name and the network, or download it elsewhere and name its folder."
        ) from None


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise BadInput(f"{path} is larger than {console.size(_LARGEST_FILE)}. Check that this is the right file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8, which transformers needs too. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


def _licence(card: str) -> str | None:
    with suppress(yaml.YAMLError, RecursionError):
        if found := re.match(r"\s*---\n(?:(?!---).*\n)*?license:(.*\n(?:\s*- .*\n)*)", card):
            value = yaml.load(found[1], yaml.BaseLoader)
            return str(value[0] if isinstance(value, list) else value) if value else None
    return None
