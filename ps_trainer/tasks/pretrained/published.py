"""Between our weights and transformers' tensors, whose axes are in the opposite order except in embeddings."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ps_trainer.artifacts.arrays import as_new_array
from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.hub.fetching import weight_files
from ps_trainer.hub.tensor_files import tensors_in
from ps_trainer.tasks.base import WeightSpec, initial_weights
from ps_trainer.tasks.pretrained.transformer import DOWN, LORA_SCALE, UP

HEAD, MASK_VECTOR = "lm_head", "masked_spec_embed"
_PREFIXES = {"wav2vec2": "wav2vec2.", "whisper": "model."}
_NEWER_NAMES = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}


def read(
    base: BaseModel, specs: Mapping[str, WeightSpec], seed: int, refit_head: Callable[[Arrays], Arrays] = dict
) -> Arrays:
    """Tensors that the model has no use for, such as a quantiser's, are passed over."""
    found: Arrays = {}
    for path in weight_files(base):
        for theirs, tensor in tensors_in(path):
            for newer, older in _NEWER_NAMES.items():
                theirs = theirs.replace(newer, older)
            if (name := theirs.removeprefix(_PREFIXES[base.family]).replace(".", "/")) not in specs:
                continue
            if _turned(name, tensor).shape != specs[name].shape and not name.startswith(HEAD):
                raise BadInput(
                    f"{path}: {theirs} has the shape {tensor.shape}, which its config.json does not give. "
                    "Take both files from one model."
                )
            found[name] = as_new_array(_turned(name, tensor))
    head = {name: found.pop(name) for name in list(found) if name.startswith(HEAD)}
    found |= {name: as_new_array(array) for name, array in refit_head(head).items()}
    absent = {name: spec for name, spec in specs.items() if name not in found}
    if lacking := [name for name in absent if not (name.endswith((DOWN, UP, MASK_VECTOR)) or name.startswith(HEAD))]:
        raise BadInput(
            f"--pretrained {base.name} lacks {len(lacking):,} of its tensors, such as {lacking[0].replace('/', '.')}. "
            "Check that every file of its weights is there."
        )
    return found | initial_weights(absent, seed)


def for_transformers(base: BaseModel, weights: Arrays) -> dict[str, NDArray[Any]]:
    """With LoRA merged."""
    tensors = {}
    for name, array in weights.items():
        layer, _, kind = name.rpartition("/")
        if kind == "weight" and f"{layer}/{UP}" in weights:
            array = array + np.float32(LORA_SCALE) * weights[f"{layer}/{DOWN}"] @ weights[f"{layer}/{UP}"]
        if kind not in (DOWN, UP):
            prefix = "" if layer == HEAD else _PREFIXES[base.family]
            tensors[prefix + name.replace("/", ".")] = np.ascontiguousarray(_turned(name, array))
    return tensors


def _turned(name: str, array: NDArray[Any]) -> NDArray[Any]:
    return array if "/embed_" in name else array.T
