"""Corpora that keep their text beside their audio: LibriSpeech and THCHS-30."""

import itertools
from collections.abc import Iterator

from ps_trainer.data.rows import Row, folder_of, locate_audio, unreadable_row
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import is_file, is_folder, names_in
from ps_trainer.storage.paths import Location
from ps_trainer.text_files import text_lines


def is_librispeech(name: str) -> bool:
    return name.lower().endswith(".trans.txt")


def read_librispeech(chapter: Location) -> Iterator[Row]:
    folder = folder_of(chapter)
    # People convert the clips in place, so any suffix will do; the corpus's own wins.
    names = sorted(names_in(folder), key=lambda name: (name.endswith(".flac"), name.endswith(".wav"), name))
    clips = {name.rpartition(".")[0]: name for name in names}
    for number, line in enumerate(text_lines(chapter), 1):
        if fields := line.split(None, 1):
            audio = locate_audio(folder, clips.get(fields[0], f"{fields[0]}.flac"))
            yield Row(chapter, number, audio, tidy("".join(fields[1:])))


def is_thchs(folder: Location, names: list[str]) -> bool:
    clips = _thchs_clips(names)
    return bool(clips) and (any(name.endswith(".trn") for name in names) or is_folder(_thchs_texts(folder)))


def read_thchs(folder: Location, names: list[str]) -> Iterator[Row]:
    """A split's own .trn files only point to those in data/. The first of their three lines has the words."""
    texts = _thchs_texts(folder)
    for name in _thchs_clips(names):
        path = texts / f"{name.rpartition('/')[2]}.trn"
        if not is_file(path):
            path = folder / f"{name}.trn"
        try:
            words = "".join(itertools.islice(filter(str.strip, text_lines(path)), 1)).strip()
        except BadInput as problem:
            yield unreadable_row(path, 1, str(problem))
            continue
        if words.endswith(".trn"):
            yield unreadable_row(path, 1, f"it points to {words}, which is missing")
        else:
            yield Row(path, 1, locate_audio(folder_of(folder / "_"), name), tidy(words.replace("l =", " ")))


def _thchs_clips(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".wav")]


def _thchs_texts(folder: Location) -> Location:
    return folder_of(folder) / "data"
