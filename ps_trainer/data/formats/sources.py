"""Where a recording is, as Kaldi and Lhotse write it: a path, a place in an archive, or a piped command."""

import re
from functools import lru_cache
from pathlib import Path

from ps_trainer.data.formats import pipes
from ps_trainer.data.rows import Part, locate_audio
from ps_trainer.files import is_file
from ps_trainer.storage.paths import Location, locate

_REMEMBERED_RECORDINGS = 1024


class Sources:
    def __init__(self, folder: Location) -> None:
        """A relative path starts at the recipe's folder, which is the working folder or lies above the manifest's."""
        above = folder.parents if isinstance(folder, Path) else [folder / "..", folder / "../.."]
        self._roots: list[Location] = [folder, Path.cwd(), *above]
        self.find = lru_cache(_REMEMBERED_RECORDINGS)(self._find)

    def _find(self, source: str) -> tuple[str, Part]:
        """The file, and the recording's place within it."""
        if source.endswith("|") or source.startswith("|"):
            name, part = pipes.source_of(source)
            return self._found(name), part
        if in_archive := re.fullmatch(r"(.+):([0-9]{1,18})", source):
            return self._found(in_archive[1]), Part(byte_offset=int(in_archive[2]))
        return self._found(source), Part()

    def _found(self, source: str) -> str:
        roots = self._roots
        audio = locate_audio(roots[0], source)
        if audio != source and not is_file(locate(audio)):
            found = next((root for root in roots if is_file(locate(locate_audio(root, source)))), roots[0])
            roots.insert(0, roots.pop(roots.index(found)))  # the others are likely to be there too
            audio = locate_audio(found, source)
        return audio
