"""`ps-trainer data split`."""

import itertools

import numpy as np

from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import SplitOptions
from ps_trainer.config import checks
from ps_trainer.data.cache import Measured, examine
from ps_trainer.data.corpus import Corpus
from ps_trainer.data.dividing import Division, divide
from ps_trainer.data.formats.writing import manifest_text
from ps_trainer.data.manifest import SPLITS, splits_in
from ps_trainer.data.rows import Part, Row, Split
from ps_trainer.data.sets import Sets
from ps_trainer.data.transcripts import sentence_of
from ps_trainer.errors import BadInput
from ps_trainer.own_files import check_replaceable, write_own
from ps_trainer.terminal import console

_WRITTEN_AS_IT_IS = {"letter_case": "keep", "punctuation": "keep", "limit_train": 0}


class _Whole(Sets):
    @property
    def needs_text(self) -> bool:  # type: ignore[override]
        return self.settings.task == "asr"

    def objection(self, split: Split, row: Row, frames: int) -> str | None:
        return "the transcript is empty or missing" if self.needs_text and not row.text else None


def split(arguments: Arguments) -> None:
    options, paths = arguments.options_as(SplitOptions), arguments.paths()
    if not (folder := options.output_dir):
        raise BadInput("Missing --output_dir. See --help.")
    if not 0 < options.dev + options.test < 1:
        raise BadInput(f"--dev and --test add up to {options.dev + options.test:g}. Give shares such as 0.1 each.")
    sets = _Whole(arguments.settings().model_copy(update={"train_files": paths, **_WRITTEN_AS_IT_IS}))
    checks.check_files("data split", paths)
    checks.check_writable_folder("--output_dir", folder)
    files = [folder / f"{name}.csv" for name in SPLITS]
    check_replaceable(files, "--output_dir", inputs={row.manifest for row in sets.training_rows})
    for path in (path for path in paths if splits_in(path, sets.reading)[1:]):
        console.say(f"{path} has sets of its own, so only its training set is divided")

    def measure(path: str, part: Part, longest: float) -> Measured:
        return examine(path, sets.framing.sample_rate, part, longest)

    corpus = sets.accept("train", sets.index("train", measure))
    console.say(f"The corpus: {corpus.contents()}{corpus.first_skipped()}")
    division = divide(corpus, (options.dev, options.test), options.by, sets.settings.random_seed)
    for number, path in enumerate(files):
        if rows := list(itertools.compress(corpus.rows, division.sets == number)):
            write_own(path, manifest_text(rows, folder))
        else:
            path.unlink(missing_ok=True)  # that of an earlier split would overlap with the new training set
    console.say(console.lines(_account(corpus, division, [str(path) for path in files])))


def _account(corpus: Corpus, division: Division, names: list[str]) -> list[str]:
    sets = {
        number: list(itertools.compress(corpus.rows, division.sets == number)) for number in np.unique(division.sets)
    }
    table = [("", "clips", "audio", "share", "speakers")]
    for number, rows in sets.items():
        seconds, speakers = corpus.seconds[division.sets == number].sum(), {row.speaker for row in rows} - {""}
        share = f"{seconds / corpus.seconds.sum():.1%}"
        table.append((names[number], f"{len(rows):,}", console.duration(seconds), share, f"{len(speakers):,}"))
    lines = [f"Split by {division.by}, {division.why}:", *console.table(table, numbers_from=1, indent=2)]
    for noun, key in (("speaker", lambda row: row.speaker), ("sentence", lambda row: sentence_of(row.text))):
        own = [set(map(key, rows)) - {""} for rows in sets.values()]
        if shared := set().union(*itertools.starmap(set.intersection, itertools.combinations(own, 2))):
            lines.append(f"In more than one set: {console.count(len(shared), noun)}")
    return lines
