"""Corpora with one file of transcripts beside their clips: Hugging Face's audiofolder, LJSpeech and MLS."""

import re
from collections.abc import Iterable, Iterator

from ps_trainer.data import splits
from ps_trainer.data.rows import Row, Split, absolute, folder_of, locate_audio, unreadable_row
from ps_trainer.data.transcripts import tidy
from ps_trainer.files import is_file, is_folder
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import text_lines

NAMES = ("metadata.csv", "metadata.jsonl", "transcripts.txt")
_LJSPEECH_ROW = re.compile(r"[^|,;\t]+\|.")
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_MLS_ROW = re.compile(r"\s*+((\d+)_(\d+)_\d+)(?:\s++([^\t]*+))?\s*")


def is_ljspeech(path: Location, opening: list[str]) -> bool:
    return any(map(_LJSPEECH_ROW.match, opening)) and is_folder(folder_of(path) / "wavs")


def read_ljspeech(path: Location) -> Iterator[Row]:
    """A name, the text, and that text with its numbers spelt out. Quotes are the text's own."""
    folder = folder_of(path) / "wavs"
    for number, line in enumerate(text_lines(path), 1):
        name, *texts = _unquoted([field.strip() for field in line.split("|")])
        while texts and not texts[-1]:
            texts.pop()
        if len(texts) in (1, 2):
            audio = locate_audio(folder, f"{name.removeprefix('wavs/').removesuffix('.wav')}.wav")
            yield Row(path, number, audio, tidy(texts[-1]))
        elif name or texts:
            yield unreadable_row(path, number, "expected a name and one or two texts, separated by |")


def _unquoted(fields: list[str]) -> list[str]:
    """A spreadsheet doubles the quotes within a text, or else quotes every field. LJSpeech itself does neither."""
    is_from_a_spreadsheet = fields[0].startswith('"') or any('""' in field for field in fields)
    return [
        field[1:-1].replace('""', '"') if is_from_a_spreadsheet and _QUOTED.fullmatch(field) else field
        for field in fields
    ]


def is_mls(path: Location, opening: list[str]) -> bool:
    return any(map(_MLS_ROW.fullmatch, opening)) and is_folder(folder_of(path) / "audio")


def read_mls(path: Location) -> Iterator[Row]:
    folder, suffixes = folder_of(path) / "audio", ["flac", "opus", "wav"]
    for number, line in enumerate(text_lines(path), 1):
        if row := _MLS_ROW.fullmatch(line):
            name, speaker, book, text = row.groups("")
            stem = locate_audio(folder, f"{speaker}/{book}/{name}")
            suffix = next((each for each in suffixes if is_file(locate(f"{stem}.{each}"))), suffixes[0])
            suffixes.sort(key=lambda each: each != suffix)  # the other clips are likely to have it too
            yield Row(path, number, f"{stem}.{suffix}", tidy(text), speaker=speaker)
        elif line.strip():
            yield unreadable_row(path, number, "expected SPEAKER_BOOK_NUMBER, a tab and the transcript")


def by_their_folders(folder: Location, rows: Iterable[Row]) -> dict[Split | None, list[Row]]:
    """An audiofolder's one list may hold the clips of `train/` and of `test/`."""
    root = f"{absolute(folder)}/"
    return splits.by_their_folders(rows, lambda row: row.audio.removeprefix(root) if row.audio.startswith(root) else "")
