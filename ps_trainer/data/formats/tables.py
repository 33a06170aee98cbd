"""Tables: the CSV of DeepSpeech and audiofolders, and the TSV of Common Voice and FLEURS. Every field stays text."""

import csv
import itertools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ps_trainer.data.formats.shards import SPEAKER_NAMES, TEXT_NAMES
from ps_trainer.data.rows import (
    AUDIO_SUFFIXES,
    PART_COLUMNS,
    WHOLE,
    Part,
    Row,
    Split,
    folder_of,
    locate_audio,
    unreadable_row,
)
from ps_trainer.data.splits import split_of
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import is_file, is_folder
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import LONGEST_LINE, text_lines


class _Layout(NamedTuple):
    """The names of its columns. Either the text or the speaker is enough."""

    audio: str
    texts: tuple[str, ...]
    speakers: tuple[str, ...]
    clips: str = ""  # the folder that bare names of files are in
    split: str = ""


_DEEPSPEECH = _Layout("wav_filename", ("transcript",), ("speaker", "speaker_id"))
_AUDIOFOLDER = _Layout("file_name", TEXT_NAMES, SPEAKER_NAMES)
_LAYOUTS = (
    _DEEPSPEECH,
    _Layout("path", ("sentence",), ("client_id",), "clips"),
    _Layout("audio_file", ("transcription",), ("client_id",), "audios", "split"),  # Common Voice's spontaneous speech
    _AUDIOFOLDER,
)
# FLEURS has no header. Its `transcription` is the normalised one, on which its published results are scored.
_FLEURS_COLUMNS = ["id", "file_name", "raw_transcription", "transcription", "characters", "num_samples", "gender"]
_FLEURS_ROW = re.compile(r'[^\t]*+\t[^\t]+\.\w++[" ]*(\t[^\t]*+){4}\t[" ]*(MALE|FEMALE|OTHER)["\s]*', re.IGNORECASE)
_SEPARATORS = ",;\t|"
_MOST_LINES_IN_A_FIELD = 20
_A_CLIP = re.compile(rf"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_QUOTED_WITH_QUOTES = re.compile(r'"(?=.*"")((?:[^"]|"")*+)"')

csv.field_size_limit(max(csv.field_size_limit(), _MOST_LINES_IN_A_FIELD * LONGEST_LINE))


class Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]
    audio: int
    text: int | None
    speaker: int | None
    clips: str = ""
    split: int | None = None
    is_unquoted: bool = False
    has_parts: bool = False


def find_header(path: Location, opening: list[str], *, only_audio: bool = False) -> Header | None:
    for (number, line), separator, layout in itertools.product(enumerate(opening, 1), _SEPARATORS, _LAYOUTS):
        columns = _column_names(line.split(separator))
        choices = (layout.texts, layout.speakers, (layout.split,))
        names = [next((name for name in own if name in columns), "") for own in choices]
        if layout.audio in columns and (any(names[:2]) or only_audio):
            if layout is _AUDIOFOLDER and (fleurs := _fleurs_header(path, opening)):
                return fleurs  # with a header that someone has added
            if twice := [name for name in (layout.audio, *names, *PART_COLUMNS) if name and columns.count(name) > 1]:
                raise BadInput(f"{path}, line {number}: a column is named twice. Keep one {twice[0]}.")
            text, speaker_at, split = (columns.index(name) if name else None for name in names)
            is_unquoted = bool(layout.clips) and separator == "\t"
            places = columns.index(layout.audio), text, speaker_at, layout.clips, split
            return Header(number, separator, columns, *places, is_unquoted, any(map(columns.count, PART_COLUMNS)))
    return _fleurs_header(path, opening)


def is_spontaneous_speech(name: str) -> bool:
    return name.startswith("ss-corpus-") and name.endswith(".tsv")


def splits_in(path: Location, header: Header) -> list[Split | None]:
    """The sets that a column assigns its rows to. None stands for the whole table, where there is no choice."""
    if header.split is None:
        return [None]
    found = {_split_of(fields, header) for _, fields in _all_records(path, header) if fields}
    return [split for split in ("train", "dev", "test") if split in found] or [None]


def read(path: Location, header: Header, split: Split | None = None) -> Iterator[Row]:
    folder = folder_of(path)
    for line, fields in _all_records(path, header):
        if fields is None:
            yield unreadable_row(path, line, 'a quote is never closed; close it, and write a quote within quotes as ""')
        elif split == "train" and _is_in_no_known_set(fields, header):
            yield unreadable_row(path, line, "its split is none of train, dev, test and unassigned; correct the row")
        elif split is None or _split_of(fields, header) == split:
            text, speaker = tidy(_field(fields, header.text)), sys.intern(tidy(_field(fields, header.speaker)))
            if problem := _problem(fields, header):
                is_last = header.text == len(header.columns) - 1  # so that the fields beyond it are its own
                whole = tidy(header.separator.join(fields[header.text :])) if is_last else text
                yield unreadable_row(path, line, problem, whole, speaker)
            else:
                audio = _clip(folder, header.clips, fields[header.audio].strip())
                try:
                    yield Row(path, line, audio, text, part=_part(fields, header), speaker=speaker)
                except BadInput as problem:
                    yield unreadable_row(path, line, str(problem), text, speaker)


def _part(fields: list[str], header: Header) -> Part:
    if not header.has_parts:
        return WHOLE
    values: dict[str, Any] = {}
    for name, column in zip(Part._fields, PART_COLUMNS, strict=False):
        if text := _field(fields, header.columns.index(column) if column in header.columns else None).strip():
            # Where commas part the fields, one in a number may stand between thousands.
            number = text if header.separator == "," else text.replace(",", ".")
            is_whole = name in ("channel", "byte_offset")
            if not re.fullmatch(r"\d{1,15}" if is_whole else r"\d{0,9}\.?\d+|\d{1,9}\.", number, re.ASCII):
                raise BadInput(f"{column} is {text[:20]!r}; write a number such as {'1' if is_whole else '62.5'}")
            values[name] = int(number) if is_whole else float(number)
    if (part := Part(**values)).end is not None and part.end <= part.start:
        raise BadInput("wav_end is not after wav_start")
    return part


def _fleurs_header(path: Location, opening: list[str]) -> Header | None:
    if not (whole := next(filter(_FLEURS_ROW.fullmatch, opening), None)):
        return None
    titles = next(number for number, line in enumerate(opening) if line == whole or _A_CLIP.search(line))
    folder, split, clip = folder_of(path), path.name.partition(".")[0], whole.split("\t")[1].strip('" ')
    places = [f"{above}{name}" for name in (split, "train", "dev", "test") for above in ("audio/", "")] + ["audio"]
    clips = next((place for place in places if is_file(folder / f"{place}/{clip}")), None)
    if not clips and not is_folder(folder / places[0]) and is_file(archive := folder / f"{places[0]}.tar.gz"):
        raise BadInput(f"{path} is of FLEURS, and its clips are still in {archive}. Unpack that where it is.")
    clips = clips or ("." if is_file(folder / clip) else places[0])
    return Header(titles, "\t", _FLEURS_COLUMNS, 1, 3, None, clips, None, is_unquoted=True)


def _all_records(path: Location, header: Header) -> Iterator[tuple[int, list[str] | None]]:
    """The table's records, except empty rows and repeats of the header where files were joined."""
    lines = itertools.islice(enumerate(text_lines(path), 1), header.line, None)
    for line, fields in _unquoted_records(lines) if header.is_unquoted else _records(lines, header.separator):
        is_header = fields and _column_names([_field(fields, header.audio)]) == [header.columns[header.audio]]
        if fields is None or ("".join(fields).strip() and not is_header):
            yield line, fields


def _field(fields: list[str], place: int | None) -> str:
    return fields[place] if place is not None and place < len(fields) else ""


def _split_of(fields: list[str], header: Header) -> Split | None:
    return split_of(_field(fields, header.split))


def _is_in_no_known_set(fields: list[str], header: Header) -> bool:
    is_unassigned = [field.strip().lower() for field in fields[header.split :][:1]] in ([""], ["unassigned"])
    return not is_unassigned and not _split_of(fields, header)


def _clip(folder: Location, clips: str, name: str) -> str:
    if clips in ("", "."):
        return locate_audio(folder, name)
    usual = locate_audio(folder, f"{clips}/{name}")
    if "/" not in name and "." in name:
        return usual
    # Common Voice's early releases leave the suffix out, and people's own tables may name the folder.
    places = (f"{usual}.mp3", usual, locate_audio(folder, name))
    return next((place for place in places if is_file(locate(place))), places[0 if "." not in name else -1])


def _column_names(fields: Iterable[str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", field.strip().strip("\"'").strip().lower()) for field in fields]
    while names and not names[-1]:
        names.pop()
    return names


def _unquoted_records(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str] | None]]:
    """Common Voice's quotes are the sentence's own, and need not pair up. One release doubled them, as CSV does."""
    for number, line in lines:
        fields = line.rstrip("\n").split("\t")
        if line.startswith('"'):  # a speaker's number has no quote, so a spreadsheet has quoted every field
            fields = _split(line, "\t") or fields
        elif '""' in line:
            fields = [
                field[1:-1].replace('""', '"') if _QUOTED_WITH_QUOTES.fullmatch(field) else field for field in fields
            ]
        yield number, fields


def _records(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with its first line; None where a quote is left open.

    Quotes may hold line breaks, but only one line of a record names a clip: a stray quote must not swallow other rows.
    """
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(lines, None):
        number, text = first
        fields = _split(text, separator)
        if fields is None:
            ahead.extend(itertools.islice(lines, _MOST_LINES_IN_A_FIELD - len(ahead)))
            clips = int(bool(_A_CLIP.search(text)))
            for used, (_, more) in enumerate(ahead, 1):
                if (clips := clips + bool(_A_CLIP.search(more))) > 1:
                    break
                text += more
                if (fields := _split(text, separator)) is not None:
                    ahead = deque(itertools.islice(ahead, used, None))
                    break
        yield number, fields


def _split(text: str, separator: str) -> list[str] | None:
    if '"' in text:
        try:
            return next(csv.reader([text.rstrip(" \n")], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                return None
    return text.rstrip("\n").split(separator)  # any quotes here are part of the text


def _problem(fields: list[str], header: Header) -> str | None:
    width = len(header.columns)
    if len(fields) <= max(header.audio, header.text or 0):
        return f"the row has {len(fields)} of the header's {width} fields; fill in the others"
    if any(field.strip() for field in fields[width:]):
        return f"the row has {len(fields)} fields and the header {width}; quote a field that holds the separator"
    return None if fields[header.audio].strip() else f"{header.columns[header.audio]} is empty"
