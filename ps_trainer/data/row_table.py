"""Millions of rows in two flat arrays, which can be mapped from a file. A `Row` is made only when it is asked for."""

import json
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ps_trainer.data.rows import WHOLE, Part, Row, folder_of
from ps_trainer.storage.paths import Location, locate

_encode, _decode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode, json.JSONDecoder().raw_decode
_CHUNK_ROWS = 4096
_USUAL: list[Any] = [None, None, "", 0.0]  # the fields that most rows leave out


@dataclass(frozen=True, eq=False)
class RowTable(Sequence[Row]):
    content: NDArray[np.uint8]  # each row as a JSON list
    bounds: NDArray[np.int64]  # where each starts, and where the last ends
    manifests: list[Location]
    folders: list[str]  # of those, which the clips' paths mostly start with
    # Of all the rows, which spares a pass over them:
    characters: str
    speakers: list[str]
    has_parts: bool
    numbers: NDArray[np.int64] | None = None  # of the rows that a selection holds
    amended: dict[int, Row] = field(default_factory=dict)  # by number. All selections share it

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        content, bounds, places, folders = bytearray(), array("q", [0]), dict[Location, int](), list[str]()
        characters, speakers, has_parts = set[str](), set[str](), False
        manifest, place = None, 0
        for row in rows:
            if row.manifest is not manifest:
                manifest, place = row.manifest, places.setdefault(row.manifest, len(places))
                if place == len(folders):
                    folders.append(str(folder_of(manifest)))
            rest = row.audio.removeprefix(folders[place])
            fields: list[Any] = [place, row.line, int(len(rest) < len(row.audio)), rest, row.text, row.speaker]
            if row.problem or row.name or row.duration or row.part != WHOLE:
                fields += [row.problem, row.part, row.name, row.duration]
                has_parts |= row.part != WHOLE
            content += _encode(fields).encode(errors="surrogatepass")
            bounds.append(len(content))
            characters.update(row.text)
            speakers.add(row.speaker)
        arrays = np.frombuffer(content, np.uint8), np.frombuffer(bounds, np.int64)
        return cls(*arrays, list(places), folders, "".join(sorted(characters)), sorted(speakers), has_parts)

    @classmethod
    def from_stored(cls, arrays: dict[str, NDArray[Any]], values: dict[str, Any]) -> Self:
        fields: dict[str, Any] = arrays | values | {"manifests": list(map(locate, values["manifests"]))}
        return cls(**fields)

    def to_store(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        values = {name: getattr(self, name) for name in ("folders", "characters", "speakers", "has_parts")}
        return {"content": self.content, "bounds": self.bounds}, values | {"manifests": list(map(str, self.manifests))}

    def only(self, kept: NDArray[np.bool_] | slice) -> Self:
        return replace(self, numbers=(np.arange(len(self)) if self.numbers is None else self.numbers)[kept])

    def __len__(self) -> int:
        return len(self.bounds) - 1 if self.numbers is None else len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Row | Self:
        if isinstance(index, slice):
            return self.only(index)
        number = range(len(self))[index] if self.numbers is None else int(self.numbers[index])
        return self._row(number, self.bounds[number], self.bounds[number + 1])

    def __iter__(self) -> Iterator[Row]:
        everything = np.arange(len(self)) if self.numbers is None else self.numbers
        for numbers in np.array_split(everything, max(1, math.ceil(len(self) / _CHUNK_ROWS))):
            yield from map(
                self._row, numbers.tolist(), self.bounds[numbers].tolist(), self.bounds[numbers + 1].tolist()
            )

    def _row(self, number: int, start: int, end: int) -> Row:
        if number in self.amended:
            return self.amended[number]
        fields, _ = _decode(str(self.content.data[start:end], "utf-8", "surrogatepass"))
        place, line, is_in_folder, rest, text, speaker, *rare = fields
        problem, part, name, duration = rare or _USUAL
        audio = self.folders[place] + rest if is_in_folder else rest
        return Row(
            self.manifests[place],
            line,
            audio,
            text,
            problem,
            Part(*part) if part else WHOLE,
            speaker,
            name,
            "",
            duration,
        )


def characters_in(rows: Sequence[Row]) -> set[str]:
    return set(rows.characters) if isinstance(rows, RowTable) else set().union(*(row.text for row in rows))


def speakers_in(rows: Sequence[Row]) -> set[str]:
    return set(rows.speakers) if isinstance(rows, RowTable) else {row.speaker for row in rows}


def may_have_parts(rows: Sequence[Row]) -> bool:
    return rows.has_parts if isinstance(rows, RowTable) else any(row.part != WHOLE for row in rows)
