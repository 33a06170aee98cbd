"""Reading a corpus, whose layout is recognised from its content."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from ps_trainer.data import splits
from ps_trainer.data.annotations import corpus as annotated
from ps_trainer.data.formats import (
    folders,
    json_lines,
    kaldi,
    lhotse,
    lists,
    metadata,
    parquet,
    shards,
    tables,
    webdataset,
)
from ps_trainer.data.rows import Reading, Row, Split
from ps_trainer.errors import BadInput
from ps_trainer.files import files_below, is_file, is_folder, names_in
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import text_lines

_OPENING_LINES = 50
_AS_IT_COMES = Reading()
_LAYOUTS = (
    "Common Voice or FLEURS (train.tsv), LibriSpeech (*.trans.txt), Kaldi (wav.scp), THCHS-30 (*.wav.trn), "
    "Lhotse (*cuts*.jsonl.gz), shards (*.parquet, *.tar), audiofolder or LJSpeech (metadata.csv), "
    "MLS (transcripts.txt) or annotated recordings (*.eaf, *.TextGrid, *.srt, *.vtt)"
)
SPLITS: tuple[Split, ...] = ("train", "dev", "test")

_Readers = dict[Split | None, Callable[[], Iterator[Row]]]  # of each set that a path holds; None where it is just one


class UnknownLayout(BadInput):
    """A text file that is no manifest, or a folder that is no corpus."""


def read_manifests(paths: Iterable[Location], split: Split | None = None, reading: Reading = _AS_IT_COMES) -> list[Row]:
    return [row for path in paths for row in read_corpus(path, split, reading)]


def read_corpus(path: Location, split: Split | None = None, reading: Reading = _AS_IT_COMES) -> Iterator[Row]:
    """A corpus's rows. If the path holds several splits, only those of `split`, or all if that is None."""
    readers = _readers(path, reading)
    if split is None or None in readers:
        return (row for read in readers.values() for row in read())
    if (split := "dev" if split == "metrics" else split) not in readers:
        raise BadInput(f"{path} has no {split} set, only {' and '.join(map(str, readers))}. Name the one to use.")
    return readers[split]()


def splits_in(path: Location, reading: Reading = _AS_IT_COMES) -> list[Split]:
    """The splits that a path holds. Empty if it is a single set."""
    return [split for split in _readers(path, reading) if split]


def _readers(path: Location, reading: Reading) -> _Readers:
    return _of_a_folder(path, reading) if is_folder(path) else _of_a_file(path, reading)


def _of_a_file(path: Location, reading: Reading) -> _Readers:
    if annotated.recognises(path.name):
        return {None: partial(annotated.read, path, [path], reading.tiers)}
    if parquet.recognises(path.name):
        return {None: partial(parquet.read, path, needs_text=reading.needs_text)}
    if webdataset.recognises(path.name):
        return {None: partial(webdataset.read, path, needs_text=reading.needs_text)}
    opening = list(itertools.islice(text_lines(path), _OPENING_LINES))
    if header := tables.find_header(path, opening, only_audio=reading.only_audio):
        return {split: partial(tables.read, path, header, split) for split in tables.splits_in(path, header)}
    if json_lines.recognises(opening):
        return {None: partial(json_lines.read, path)}
    if lhotse.recognises(opening):
        return {None: partial(lhotse.read, path, opening)}
    if kaldi.recognises(path):
        return {None: partial(kaldi.read, path.parent)}
    if folders.is_librispeech(path.name):
        return {None: partial(folders.read_librispeech, path)}
    if metadata.is_mls(path, opening):
        return {None: partial(metadata.read_mls, path)}
    if metadata.is_ljspeech(path, opening):
        return {None: partial(metadata.read_ljspeech, path)}
    if lists.is_flags_file(opening):
        named = lists.named_by(lists.read_flags(path))
        readers = _each(lists.read, {split: list(map(locate, named[split])) for split in SPLITS})
        return readers or {None: partial(_joined, lists.read, [])}
    if lists.recognises(opening):
        return {None: partial(lists.read, path)}
    raise UnknownLayout(
        f"{path}: no header names the columns wav_filename and transcript, and it is no manifest of Common Voice, "
        "FLEURS, NeMo, Lhotse, wav2letter, an audiofolder, LJSpeech or MLS. Make its first line "
        "wav_filename,wav_filesize,transcript (the size is optional)."
    )


def _of_a_folder(folder: Location, reading: Reading) -> _Readers:
    if is_file(folder / kaldi.RECORDINGS):
        return {None: partial(kaldi.read, folder)}
    sets = splits.sets_in(folder)
    has_manifests = any(is_file(path) for paths in sets.values() for path in paths)
    if reading.needs_text and not has_manifests and (listed := _of_its_metadata(folder, reading, is_split=bool(sets))):
        return listed
    if sets:
        return _each(partial(read_corpus, reading=reading), sets)
    if len(spontaneous := list(filter(tables.is_spontaneous_speech, names_in(folder)))) == 1:
        return _of_a_file(folder / spontaneous[0], reading)
    names = files_below(folder)
    if chapters := [name for name in names if folders.is_librispeech(name)]:
        grouped = splits.by_their_folders(chapters, str).items()
        return _each(folders.read_librispeech, {split: [folder / name for name in names] for split, names in grouped})
    if folders.is_thchs(folder, names):
        return {None: partial(folders.read_thchs, folder, names)}
    clips = folders.clips_among(names)
    # Loose clips may lie beside the archive that they came in, and a few samples beside a set of Parquet files.
    packed = [*filter(parquet.recognises, names)] if reading.needs_text or not clips else []
    packed = packed or ([] if clips else [*filter(webdataset.recognises, names)])
    if manifests := json_lines.tarred_among(names) or lhotse.manifests_among(names) or packed:
        return _each(partial(read_corpus, reading=reading), shards.by_their_names(folder, manifests))
    # Without a need for text, the folders of a tree are its speakers, whatever lies beside the clips.
    if (reading.needs_text or reading.tiers) and (annotations := [*filter(annotated.recognises, names)]):
        return {None: partial(annotated.read, folder, [folder / name for name in annotations], reading.tiers)}
    if not clips:
        raise UnknownLayout(f"{folder} holds no audio, and is not a folder of {_LAYOUTS}. Name one, or a manifest.")
    if reading.needs_text:
        raise UnknownLayout(
            f"{folder} holds audio, but no transcripts in a known layout: it is not a folder of {_LAYOUTS}. Name a "
            "manifest with the columns wav_filename and transcript, or give --task speaker for a folder of speakers."
        )
    return {None: partial(folders.read_tree, folder, clips)}


def _of_its_metadata(folder: Location, reading: Reading, *, is_split: bool) -> _Readers:
    for path in filter(is_file, (folder / name for name in metadata.NAMES)):
        with suppress(UnknownLayout):
            if None not in (readers := _of_a_file(path, reading)) or not is_split:
                return readers
            return {split: rows.__iter__ for split, rows in metadata.by_their_folders(folder, readers[None]()).items()}
    return {}


def _each(read: Callable[[Location], Iterator[Row]], sets: splits.Parts) -> _Readers:
    return {split: partial(_joined, read, paths) for split, paths in sets.items() if paths}


def _joined(read: Callable[[Location], Iterator[Row]], paths: list[Location]) -> Iterator[Row]:
    return itertools.chain.from_iterable(map(read, paths))
