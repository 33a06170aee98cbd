"""What corpora of many shards have in common: the names of their fields, and how their files fall into sets."""

from ps_trainer.data.splits import Parts, split_of
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.terminal import console

# The first that is there is used. FLEURS and VoxPopuli score on their normalised text.
TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "normalized_text")
SPEAKER_NAMES = ("speaker", "speaker_id", "client_id", "spk_id")


def by_their_names(folder: Location, names: list[str]) -> Parts:
    """Files by the first part of their path that names a set. Beside a training set, others are left out.

    So Common Voice's `invalidated` and `other` are never trained on.
    """
    sets: Parts = {}
    subsets = set()
    for name in names:
        parts = name.split("/")
        place, split = next(((at, split) for at, part in enumerate(parts) if (split := split_of(part))), (0, None))
        sets.setdefault(split, []).append(folder / name)
        subsets |= {"/".join(parts[:place]) or "."} if split else set()
    if len(subsets) > 1:
        raise BadInput(
            f"{folder} holds {console.count(len(subsets), 'subset')}, such as {' and '.join(sorted(subsets)[:2])}. "
            "Name the folders to use, separated by commas."
        )
    if subsets and (unnamed := sets.pop(None, None)):
        sets.setdefault("train", unnamed)
    return sets
