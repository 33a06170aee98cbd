"""Finding the recording that an annotation file belongs to, though it was made on another computer."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ps_trainer.data.annotations.document import Link
from ps_trainer.data.annotations.subtitles import LANGUAGE
from ps_trainer.data.rows import AUDIO_SUFFIXES, absolute, folder_of, locate_audio
from ps_trainer.files import files_below, is_file, names_in
from ps_trainer.storage.paths import Location, locate

_MEDIA_FOLDERS = ("audio", "audios", "media", "recordings", "sound", "sounds", "video", "videos", "wav", "wavs")
_Listing = dict[str, list[str]]  # recordings by their stems


class Recordings:
    def __init__(self, corpus: Location | None) -> None:
        """A `corpus` folder is searched as a whole, as the last resort."""
        self._corpus = corpus and absolute(corpus)
        self._listing = cache(_listing)

    def find(self, annotations: Location, links: Sequence[Link]) -> tuple[str, float] | None:
        """Its path, and the second in it at which the annotations' time starts. Sound is preferred to video."""
        folder, own = folder_of(annotations), annotations.name.rpartition(".")[0]
        links = sorted((link for link in links if link.paths), key=lambda link: _rank(link.paths[0]))
        for link in links:
            paths = [path for path in link.paths if "://" not in path]
            for path in (*paths, *(path.rpartition("/")[2] for path in link.paths)):
                if path and is_file(locate(found := locate_audio(folder, path))):
                    return found, link.origin
        names = [(path.rpartition("/")[2], link.origin) for link in links for path in link.paths]
        names += [(name, links[0].origin if links else 0.0) for name in (own, f"{own}.", f"{LANGUAGE.sub('', own)}.")]
        for listing in self._listings(folder):
            for name, origin in names:
                if alike := _the_one(listing, name):
                    return alike, origin
        return None

    def _listings(self, folder: Location) -> Iterator[_Listing]:
        yield self._listing(folder, deep=False)
        for above in (folder, folder.parent):
            yield self._listing(above, deep=False, only_media_folders=True)
        if self._corpus:
            yield self._listing(self._corpus, deep=True)


def _listing(folder: Location, *, deep: bool, only_media_folders: bool = False) -> _Listing:
    listing: _Listing = defaultdict(list)
    with suppress(PermissionError):
        if only_media_folders:
            inner = {name.partition("/")[0] for name in names_in(folder)}
            names = [
                f"{name}/{each}" for name in inner if name.lower() in _MEDIA_FOLDERS for each in _in(folder / name)
            ]
        else:
            names = files_below(folder) if deep else _in(folder)
        for name in sorted(names):
            if name.lower().endswith(AUDIO_SUFFIXES):
                listing[_stem(name.rpartition("/")[2])].append(str(folder / name))
    return listing


def _in(folder: Location) -> list[str]:
    return [name for name in names_in(folder) if "/" not in name and not name.startswith(".")]


def _the_one(listing: _Listing, name: str) -> str | None:
    """One recording may be there in several formats. In several folders, a name may be that of several."""
    found = listing.get(_stem(name), []) if name.endswith(".") or name.lower().endswith(AUDIO_SUFFIXES) else []
    found = [path for path in found if _folded(Path(path).name) == _folded(name)] or found
    best = [path for path in found if _rank(path) == min(map(_rank, found))]
    return best[0] if len(best) == 1 else None


def _rank(name: str) -> int:
    suffix = f".{name.rpartition('.')[2].lower()}"
    return AUDIO_SUFFIXES.index(suffix) if suffix in AUDIO_SUFFIXES else len(AUDIO_SUFFIXES)


def _stem(name: str) -> str:
    return _folded(name.rpartition(".")[0])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
