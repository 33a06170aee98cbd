"""Reading a corpus, whose layout is recognised from its content."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ps_trainer.config import wav2letter_flags
from ps_trainer.config.settings import ModelSettings, Settings
from ps_trainer.data.formats import folders, json_lines, kaldi, lists, tables
from ps_trainer.data.rows import Row, Split
from ps_trainer.data.transcripts import fold
from ps_trainer.errors import BadInput
from ps_trainer.files import files_below, is_file, is_folder
from ps_trainer.processes import stop_request
from ps_trainer.report.progress import progress_bar
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import text_lines

_OPENING_LINES = 50
_CHUNK_ROWS = 1000
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


def read_set(settings: Settings, split: Split) -> list[Row]:
    """The rows that the settings name, with their text folded."""
    paths = getattr(settings, f"{split}_files")
    scored_apart = split != "train" and len(paths) > 1
    rows = (
        replace(row, origin=origin) if scored_apart else row
        for path, origin in zip(paths, map(str, paths), strict=True)
        for row in read_corpus(path, split)
    )
    return collect(itertools.islice(rows, getattr(settings, f"limit_{split}", 0) or None), settings)


def read_manifests(paths: Iterable[Location], split: Split | None = None) -> list[Row]:
    return [row for path in paths for row in read_corpus(path, split)]


def collect(rows: Iterable[Row], settings: ModelSettings) -> list[Row]:
    """Folds their text, and shows the count while a long manifest is read."""
    if (settings.letter_case, settings.punctuation) != ("keep", "keep"):
        rows = (replace(row, text=fold(row.text, settings)) for row in rows)
    rows = iter(rows)
    collected: list[Row] = []
    with progress_bar("Reading rows", None) as advance:
        while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
            collected += chunk
            advance(len(chunk))
            stop_request.check()
    return collected


def read_corpus(path: Location, split: Split | None = None) -> Iterator[Row]:
    """Where the path holds several sets, that one, or else all."""
    splits = SPLITS if split is None else ("dev" if split == "metrics" else split,)
    return _read_folder(path, splits) if is_folder(path) else _read_file(path, splits)


def _read_file(path: Location, splits: tuple[Split, ...]) -> Iterator[Row]:
    opening = list(itertools.islice(text_lines(path), _OPENING_LINES))
    if header := tables.find_header(path, opening):
        return tables.read(path, header)
    if json_lines.recognises(opening):
        return json_lines.read(path)
    if kaldi.recognises(path):
        return kaldi.read(path.parent)
    if folders.is_librispeech(path.name):
        return folders.read_librispeech(path)
    if wav2letter_flags.recognises(opening):
        named = wav2letter_flags.sets_in(path)
        return (row for split in splits for name in named.get(split, []) for row in lists.read(locate(name)))
    if lists.recognises(opening):
        return lists.read(path)
    raise BadInput(
        f"{path}: no header names the columns wav_filename and transcript, and it is no manifest of Common Voice, NeMo "
        "or wav2letter. Make its first line wav_filename,wav_filesize,transcript (the size is optional)."
    )


def _read_folder(folder: Location, splits: tuple[Split, ...]) -> Iterator[Row]:
    if is_file(folder / kaldi.RECORDINGS):
        return kaldi.read(folder)
    if sets := _sets_in(folder):
        if len(splits) == 1 and splits[0] not in sets:
            raise BadInput(f"{folder} has no {splits[0]} set, only {' and '.join(sets)}. Name the one to use.")
        return (row for split in splits if split in sets for row in read_corpus(sets[split]))
    names = files_below(folder)
    if chapters := [name for name in names if folders.is_librispeech(name)]:
        return (row for name in chapters for row in folders.read_librispeech(folder / name))
    if folders.is_thchs(folder, names):
        return folders.read_thchs(folder, names)
    if folders.is_tree(names):
        return folders.read_tree(folder, names)
    raise BadInput(
        f"{folder} is not a folder of Common Voice (train.tsv), LibriSpeech (*.trans.txt), Kaldi (wav.scp), "
        "THCHS-30 (*.wav.trn) or speakers (SPEAKER/*.wav). Name such a folder, or a manifest."
    )


def _sets_in(folder: Location) -> dict[Split, Location]:
    """Manifests or folders that are named after their sets."""
    for suffix, exists in ((".tsv", is_file), (".csv", is_file), ("", is_folder)):
        if sets := {split: path for split in SPLITS if exists(path := folder / f"{split}{suffix}")}:
            return sets
    return {}
