"""A model's named tensors, sorted into the groups that say how each is trained."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.optim.adamw import AdamW
from ps_trainer.optim.muon import Muon
from ps_trainer.tasks.base import ParameterGroup, WeightSpec, weight_count
from ps_trainer.tf_setup import LARGE_MODEL


class Parameters:
    def __init__(self, specs: Mapping[str, WeightSpec], settings: Settings) -> None:
        frozen = {name for pattern in settings.freeze for name in _matching(pattern, specs)}
        self.frozen = {name: spec for name, spec in specs.items() if spec.group.frozen or name in frozen}
        self.trained = {
            name: _with_optimiser(spec, settings) for name, spec in specs.items() if name not in self.frozen
        }
        if not self.trained:
            raise BadInput("Every weight of the model is frozen, so there is nothing to train. Shorten --freeze.")
        groups = dict.fromkeys(spec.group for spec in self.trained.values())
        if len({group.name for group in groups}) < len(groups):
            raise BadInput(f"Two parameter groups of {settings.model} have the same name. Give each its own.")
        self.optimisers = {group: (group.optimiser or AdamW.from_settings)(settings) for group in groups}
        self.trained_size, self.frozen_size = weight_count(self.trained), weight_count(self.frozen)
        self.is_large = self.trained_size > LARGE_MODEL

    def __str__(self) -> str:
        whole = f"{self.trained_size + self.frozen_size:,} weights"
        return f"{whole}, of which {self.frozen_size:,} are frozen" if self.frozen else whole


def _with_optimiser(spec: WeightSpec, settings: Settings) -> WeightSpec:
    """Under --optimizer muon, a group's matrices become a group of their own."""
    group, is_matrix = spec.group, spec.mixes_features and sum(size > 1 for size in spec.shape) > 1
    if group.optimiser or settings.optimizer != "muon" or not is_matrix:
        return spec
    name = "muon" if group.name == ParameterGroup().name else f"{group.name}/muon"
    return spec._replace(group=group._replace(name=name, optimiser=Muon.from_settings))


def _matching(pattern: str, specs: Mapping[str, WeightSpec]) -> list[str]:
    """A pattern names tensors, or the layers that hold them."""
    if names := [name for name in specs if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")]:
        return names
    layers = ", ".join(dict.fromkeys(name.split("/")[0] for name in specs))
    raise BadInput(f"--freeze {pattern} matches none of the model's weights. Its layers are: {layers}.")
