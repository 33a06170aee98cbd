"""What all tasks must agree on. The chief hands out batch numbers, which mean nothing with another corpus or plan."""

import hashlib
import json
from typing import Any

from ps_trainer import __version__
from ps_trainer.config import augmentations
from ps_trainer.config.settings import ModelSettings, SchemeSettings, Settings, TrainingSettings
from ps_trainer.data.corpus import Corpus


def version_fingerprint() -> dict[str, Any]:
    return {"the version of ps-trainer": __version__}


def settings_fingerprint(settings: Settings) -> dict[str, Any]:
    values = settings.values_of(ModelSettings, TrainingSettings, SchemeSettings)
    del values["time_limit"]  # only the chief keeps the time
    augment = list(map(augmentations.parse, settings.augment))
    if not any(each.moves_over_the_run for each in augment):
        del values["epochs"]  # only the chief counts them
    # Each host has paths of its own.
    values["pretrained"] = "given" if settings.pretrained else None
    values["augment"] = f"checksum {_checksum([each._replace(source=None) for each in augment])}"
    return {**version_fingerprint(), **{f"--{name}": value for name, value in values.items()}}


def training_fingerprint(settings: Settings, task_state: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    return {
        **settings_fingerprint(settings),
        **{f"the {name}": f"checksum {_checksum(value)}" for name, value in task_state.items()},
        "the training set": f"{len(corpus):,} usable clips with checksum {corpus.digest}",
    }


def disagreement(name: str, theirs: dict[str, Any], ours: dict[str, Any]) -> str | None:
    differences = [
        f"\n  {item}: {value} there, {ours.get(item)} on the chief"
        for item, value in theirs.items()
        if value != ours.get(item)
    ]
    if not differences:
        return None
    return (
        f"{name} disagrees with the chief. Give every task the same version, settings and data.{''.join(differences)}"
    )


def _checksum(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=4).hexdigest()
