"""Which of a corpus's files and folders are for training, dev and test, going by their names."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from ps_trainer.data.rows import Split
from ps_trainer.files import is_file, is_folder, names_in
from ps_trainer.storage.paths import Location

Parts = dict[Split | None, list[Location]]
Item = TypeVar("Item")

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_PLAIN_NAMES = ("train", "dev", "test")
_TABLES = (".tsv", ".csv")
_MANIFESTS = (*_TABLES, ".jsonl", ".json", ".lst")
_MOST_ENTRIES, _DEEPEST = 200, 3  # of a corpus's root, and of the folders around it


def split_of(name: str) -> Split | None:
    """The split that a name such as `train-clean-100` or `TEST` means. In Kaldi's `train_dev` the last word wins."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    return next((_WORDS[word] for word in reversed(words) if word in _WORDS), None)


def sets_in(folder: Location, depth: int = 0) -> Parts:
    """Manifests or folders that are named after their sets. Empty where there are none."""
    for suffix in _MANIFESTS:
        sets = _grouped(folder, (word + suffix for word in _WORDS if is_file(folder / (word + suffix))))
        if len(sets) > 1 or (sets and suffix in _TABLES):  # a lone test.lst may be a list of trials
            return sets
    entries = sorted({name.partition("/")[0] for name in names_in(folder) if not name.startswith(".")})
    if len(entries) > _MOST_ENTRIES:
        entries = [name for name in entries if name.lower() in _PLAIN_NAMES]
    inner = [name for name in entries if is_folder(folder / name)]
    sets = _grouped(folder, inner)
    # A speaker may be called Dev or Val, so one such name among others is not enough.
    are_most = 2 * sum(map(len, sets.values())) > len(inner)
    if are_most or ("train" in sets and len(sets) > 1) or any(name in _PLAIN_NAMES for name in inner):
        return sets
    below = inner if len(inner) == 1 else [name for name in inner if name in ("wav", "aac")]
    return sets_in(folder / below[0], depth + 1) if below and depth < _DEEPEST else {}


def by_their_folders(items: Iterable[Item], path_of: Callable[[Item], str]) -> dict[Split | None, list[Item]]:
    """By the first folder of each one's path within the corpus that names a set. The others are for training."""
    sets: dict[Split | None, list[Item]] = {}
    is_divided = False
    for item in items:
        split = next(filter(None, map(split_of, path_of(item).split("/")[:-1])), None)
        is_divided |= split is not None
        sets.setdefault(split or "train", []).append(item)
    return sets if is_divided else {None: sets.get("train", [])}


def _grouped(folder: Location, names: Iterable[str]) -> Parts:
    """Groups names by split. A plain `train` wins over `train_sp` or `train_10k`, which are derived from it."""
    named = [(split_of(name), name) for name in names]
    sets: Parts = {}
    for split in ("train", "dev", "test"):
        if own := [name for each, name in named if each == split]:
            plain = [name for name in own if name.partition(".")[0].lower() == split]
            sets[split] = [folder / name for name in plain or own]
    return sets
