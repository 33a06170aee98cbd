"""Tables with a header: DeepSpeech's CSV, and Common Voice's TSV. Every field stays text."""

import csv
import itertools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ps_trainer.data.rows import AUDIO_SUFFIXES, Row, folder_of, locate_audio, unreadable_row
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import is_file
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import LONGEST_LINE, text_lines

# The columns of the audio, and of the text or the speaker. Either of the two is enough.
_LAYOUTS = {"wav_filename": (["transcript"], ["speaker", "speaker_id"]), "path": (["sentence"], ["client_id"])}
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

    @property
    def is_common_voice(self) -> bool:
        return self.columns[self.audio] == "path"


def find_header(path: Location, opening: list[str]) -> Header | None:
    for (number, line), separator, audio in itertools.product(enumerate(opening, 1), _SEPARATORS, _LAYOUTS):
        columns = _column_names(line.split(separator))
        text, speaker = (next((name for name in names if name in columns), None) for names in _LAYOUTS[audio])
        if audio in columns and (text or speaker):
            if twice := [name for name in (audio, text, speaker) if name and columns.count(name) > 1]:
                raise BadInput(f"{path}, line {number}: a column is named twice. Keep one {twice[0]}.")
            places = (columns.index(name) if name else None for name in (text, speaker))
            return Header(number, separator, columns, columns.index(audio), *places)
    return None


def read(path: Location, header: Header) -> Iterator[Row]:
    lines = itertools.islice(enumerate(text_lines(path), 1), header.line, None)
    is_unquoted = header.is_common_voice and header.separator == "\t"
    folder, audio_column = folder_of(path), header.columns[header.audio]
    for line, fields in _unquoted_records(lines) if is_unquoted else _records(lines, header.separator):
        if fields is None:
            yield unreadable_row(path, line, 'a quote is never closed; close it, and write a quote within quotes as ""')
        elif not "".join(fields).strip() or _column_names(fields[header.audio :][:1]) == [audio_column]:
            continue  # an empty row, or the header again where files were joined
        elif problem := _problem(fields, header):
            yield unreadable_row(path, line, problem)
        else:
            name = fields[header.audio].strip()
            audio = _common_voice_clip(folder, name) if header.is_common_voice else locate_audio(folder, name)
            text, speaker = (
                "" if at is None else tidy("".join(fields[at : at + 1])) for at in (header.text, header.speaker)
            )
            yield Row(path, line, audio, text, speaker=sys.intern(speaker))


def _common_voice_clip(folder: Location, name: str) -> str:
    usual = locate_audio(folder, f"clips/{name}")
    if "/" not in name and "." in name:
        return usual
    # Early releases leave the suffix out, and people's own tables may name the folder.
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

    Quotes may hold line breaks, but never a line that names an audio file: a stray quote must not swallow other rows.
    """
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(lines, None):
        number, text = first
        fields = _split(text, separator)
        if fields is None:
            ahead.extend(itertools.islice(lines, _MOST_LINES_IN_A_FIELD - len(ahead)))
            for used, (_, more) in enumerate(itertools.takewhile(lambda line: not _A_CLIP.search(line[1]), ahead), 1):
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
