"""Carrying a published CTC head over to the user's alphabet."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput
from ps_trainer.hub.base_model import BaseModel
from ps_trainer.hub.configs import Wav2Vec2Config
from ps_trainer.tasks.pretrained.published import HEAD

_NEW_LABEL_BIAS = -2.0  # a new label starts as a less likely twin of its nearest


def adapter_language(base: BaseModel, asked: str | None) -> str | None:
    """MMS has an adapter and a vocabulary for each language. One that it lacks starts from its default's."""
    languages = [name for name, entry in base.json_file("vocab.json").items() if isinstance(entry, dict)]
    choices = (asked, base.json_file("tokenizer_config.json").get("target_lang"), *languages)
    return next((name for name in choices if name in languages), None)


def own_labels(base: BaseModel) -> dict[str, int]:
    """The characters that the model writes, with their rows. Empty if it has no head."""
    vocabulary = base.json_file("vocab.json")
    vocabulary = vocabulary[base.language] if base.language else vocabulary
    space = base.json_file("tokenizer_config.json").get("word_delimiter_token") or "|"
    space = space.get("content") if isinstance(space, dict) else space
    blank = base.parsed("config.json", Wav2Vec2Config).pad_token_id
    rows = {" " if token == space else token: row for token, row in vocabulary.items() if isinstance(row, int)}
    return {label: row for label, row in sorted(rows.items()) if len(label) == 1 and row != blank}


def refitted(base: BaseModel, labels: Sequence[str], head: Arrays) -> Arrays:
    """A label keeps its own row, in either case. A new one takes that of its letter without accents, or the mean."""
    if not (head and (rows := own_labels(base))):
        return {}
    table, blank = np.vstack([head[f"{HEAD}/weight"], head[f"{HEAD}/bias"]]).T, base.architecture.pad_token_id  # type: ignore[union-attr]
    if not all(0 <= row < len(table) for row in (*rows.values(), blank)):
        raise BadInput(f"{base.name}/vocab.json has more labels than the model's head. Take both from one model.")

    def row_of(label: str) -> int | None:
        return next((rows[each] for each in (label, label.upper(), label.lower()) if each in rows), None)

    chosen, mean = [], table[list(rows.values())].mean(axis=0)
    for label in labels:
        own, nearest = row_of(label), row_of(unicodedata.normalize("NFD", label)[0])
        chosen.append((table[own] if own is not None else table[nearest] if nearest is not None else mean).copy())
        chosen[-1][-1] += _NEW_LABEL_BIAS * (own is None)
    columns = np.array([*chosen, table[blank]]).T
    return {f"{HEAD}/weight": columns[:-1], f"{HEAD}/bias": columns[-1]}
