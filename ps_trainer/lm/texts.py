"""The sentences that a language model is built from, kept apart from those that it will be scored on."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ps_trainer.data.formats import kaldi
from ps_trainer.data.manifest import UnknownLayout, read_corpus, splits_in
from ps_trainer.data.rows import Part, Reading, Row, Split
from ps_trainer.data.splits import split_of
from ps_trainer.data.transcripts import sentence_of, tidy
from ps_trainer.files import files_below, is_file, is_folder, names_in
from ps_trainer.storage.paths import Location, is_url
from ps_trainer.terminal import console
from ps_trainer.text_files import text_lines

HELD_OUT: tuple[Split, ...] = ("dev", "test")
_MANIFESTS = (".csv", ".tsv", ".json", ".jsonl", ".lst")
_PLAIN = (".txt", ".txt.gz")
_OUR_OWN_TEXTS = (".trans.txt", "transcripts.txt")  # LibriSpeech's and MLS's


class Texts:
    """A training row stays even if dev has its sentence, as in training itself. Plain text loses such a sentence."""

    def __init__(self, sources: Sequence[Location], named: dict[Split, list[Location]], reading: Reading) -> None:
        """`named` are the dev and test sets that the user gave. Those beside the sources are found."""
        self._sources, self._reading = sources, reading
        sets = [*((path, split) for split in HELD_OUT for path in named[split]), *self._held_out_nearby()]
        self.held_out = list({(_identity(str(path)), split): (path, split) for path, split in sets}.values())
        rows = [row for path, split in self.held_out for row in self._rows(path, split)]
        self._sentences = {sentence_of(row.text) for row in rows} - {""}
        self._clips = {_clip(row) for row in rows if row.audio}
        self.left_out: Counter[Location] = Counter()
        self.shared: Counter[Location] = Counter()
        self.unreadable: list[Row] = []

    def read(self, *, keep_held_out: bool) -> Iterator[str]:
        self.left_out, self.shared, self.unreadable = Counter(), Counter(), []
        for source in self._sources:
            for row in self._rows(source, None if keep_held_out else "train"):
                is_shared = bool(self._sentences) and sentence_of(row.text) in self._sentences
                if row.problem and not row.text:
                    self.unreadable.append(row)
                elif is_shared and not keep_held_out and (not row.audio or _clip(row) in self._clips):
                    self.left_out[source] += 1
                else:
                    self.shared[source] += is_shared
                    yield row.text

    def notes(self) -> Iterator[str]:
        if self.unreadable:
            first, rows = self.unreadable[0], console.count(len(self.unreadable), "row")
            yield f"Skipped {rows}. The first is in {first.manifest}, line {first.line}: {first.problem}"
        if not self.held_out:
            yield "No dev or test set was given or found, so their text was not kept out. Name --dev_files, if any."
            return
        yield f"Checked against {', '.join(dict.fromkeys(str(path) for path, _ in self.held_out))}"
        for source, count in self.left_out.items():
            yield f"Left out {console.count(count, 'sentence')} of {source}, for being dev or test text"
        for source, count in (+self.shared).items():
            yield f"Kept {console.count(count, 'sentence')} of {source} that dev or test has too, which flatters them"

    def _rows(self, path: Location, split: Split | None) -> Iterable[Row]:
        name = path.name.lower()
        if name == "text" and is_file(path.parent / kaldi.RECORDINGS):
            path = path.parent
        try:
            if not name.endswith(_PLAIN) or name.endswith(_OUR_OWN_TEXTS):
                return read_corpus(path, split, self._reading)
        except UnknownLayout:
            if plain := _plain_files(path):
                return itertools.chain.from_iterable(map(_lines, plain))
            if is_folder(path) or name.removesuffix(".gz").endswith(_MANIFESTS):
                raise
        return _lines(path)

    def _held_out_nearby(self) -> Iterator[tuple[Location, Split]]:
        """A corpus's own dev and test sets, those beside a training manifest, and sources that are named so."""
        for source in self._sources:
            files = [source]
            try:
                own = splits_in(source, self._reading) if is_folder(source) else []
                yield from ((source, split) for split in own if split in HELD_OUT)
            except UnknownLayout:
                files = _plain_files(source)
            stem, _, suffix = source.name.partition(".")
            names = [name for name in names_in(source.parent) if "/" not in name] if split_of(stem) == "train" else []
            files += (source.parent / name for name in sorted(names) if suffix and name.partition(".")[2] == suffix)
            for path in files:
                if (split := split_of(path.name.partition(".")[0])) in HELD_OUT:
                    yield path, split


def _plain_files(folder: Location) -> list[Location]:
    return [folder / name for name in files_below(folder) if name.lower().endswith(_PLAIN)] if is_folder(folder) else []


def _lines(path: Location) -> Iterator[Row]:
    return (Row(path, number, "", tidy(line)) for number, line in enumerate(text_lines(path), 1) if line.strip())


def _clip(row: Row) -> tuple[str, Part]:
    return _identity(row.audio), row.part


def _identity(path: str) -> str:
    return path if is_url(path) else str(Path(path).resolve())
