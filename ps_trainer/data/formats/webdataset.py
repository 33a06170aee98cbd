"""WebDataset's shards: tar files in which a clip and its text have one name up to the first dot."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ps_trainer.data import archives
from ps_trainer.data.formats.shards import SPEAKER_NAMES, TEXT_NAMES
from ps_trainer.data.rows import AUDIO_SUFFIXES, Row, absolute, unreadable_row
from ps_trainer.data.transcripts import is_text, tidy
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location
from ps_trainer.text_files import LONGEST_LINE

_READ = {"txt", "json", *TEXT_NAMES, *SPEAKER_NAMES}


def recognises(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def read(path: Location, *, needs_text: bool) -> Iterator[Row]:
    """A sample's number stands for a line."""
    clips: dict[str, list[archives.TarMember]] = defaultdict(list)
    fields: dict[str, dict[str, bytes]] = defaultdict(dict)
    with archives.opened(path) as file:
        for member in archives.tar_members(path, file):
            folder, _, name = member.name.rpartition("/")
            key, suffix = f"{folder}/{name.partition('.')[0]}", name.rpartition(".")[2].lower()
            if f".{suffix}" in AUDIO_SUFFIXES:
                clips[key].append(member)
            elif suffix in _READ:
                file.seek(member.start)
                field = name.partition(".")[2].lower().removesuffix(".txt")
                fields[key]["json" if suffix == "json" else field] = file.read(min(member.size, LONGEST_LINE + 1))
    if not clips or (needs_text and not clips.keys() & fields.keys()):
        raise BadInput(
            f"{path} holds no {'transcripts beside its ' * bool(clips)}clips. A WebDataset shard has NAME.txt or "
            "NAME.json beside each NAME.flac. For NeMo or Lhotse, name the manifest. Unpack any other archive."
        )
    for number, (key, members) in enumerate(clips.items(), 1):
        try:
            values = _values(fields[key])
            text, speaker = (_first(values, names) for names in (("txt", *TEXT_NAMES), SPEAKER_NAMES))
            if len(members) > 1:
                raise BadInput(f"{members[1].name} has the same name up to the first dot; keep one")
            yield Row(path, number, members[0].path_in(absolute(path)), text, speaker=sys.intern(speaker))
        except BadInput as problem:
            yield unreadable_row(path, number, f"beside {members[0].name}, {problem}")


def _values(fields: dict[str, bytes]) -> dict[str, Any]:
    """Those of its JSON file, and each other file's text."""
    if any(len(content) > LONGEST_LINE for content in fields.values()):
        raise BadInput(f"a file has more than {LONGEST_LINE:,} bytes; shorten it")
    try:
        texts = {name: content.decode("utf-8-sig") for name, content in fields.items()}
        return {**json.loads(texts.pop("json", "{}"), parse_int=str, parse_float=str, strict=False), **texts}
    except UnicodeError:
        raise BadInput("a file is not UTF-8 text; save it as that") from None
    except (ValueError, TypeError, RecursionError):
        raise BadInput("the JSON file does not hold one object; correct it") from None


def _first(values: dict[str, Any], names: tuple[str, ...]) -> str:
    name = next((name for name in names if values.get(name) is not None), None)
    if name and not is_text(values[name]):
        raise BadInput(f"the {name} is not text")
    return tidy(values[name]) if name else ""
