"""`ps-trainer data check`: the same reading as in training, without TensorFlow or the cache."""

import itertools
import json
import os
from collections.abc import Iterator
from functools import partial

from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.data import ctc_rules, usability
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.data.cache import Measured
from ps_trainer.data.corpus import Corpus, Objection, index_corpus
from ps_trainer.data.manifest import collect, read_corpus
from ps_trainer.data.rows import Part, Row
from ps_trainer.data.speakers import speaker_objection
from ps_trainer.data.transcripts import folding
from ps_trainer.errors import BadInput
from ps_trainer.report import console
from ps_trainer.storage.paths import locate


def check_data(arguments: Arguments, options: CommandOptions) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings()
    framing = Framing.of(settings)
    alphabet = Alphabet.from_file(settings.alphabet_config_path) if settings.alphabet_config_path else None
    sets = {argument: collect(_rows(argument), settings) for argument in arguments.positional}
    if alphabet:
        ctc_rules.report_unknown_characters(alphabet, itertools.chain(*sets.values()))

    def measure(path: str, part: Part) -> Measured:
        return Measured(len(load_audio(path, framing.sample_rate, part, settings.max_duration)))

    by_task: dict[str, Objection] = {
        "asr": partial(ctc_rules.ctc_objection, alphabet, settings.frame_stride),
        "speaker": speaker_objection,
    }
    objection = by_task.get(settings.task, lambda *_: None)
    corpora = {name: index_corpus(f"Checking {name}", rows, framing, measure, objection) for name, rows in sets.items()}
    console.output(_findings(corpora, folding(settings), as_json=options.as_json))
    for name, corpus in corpora.items():
        if reason := usability.refusal(f"set {name}", corpus, strict=settings.strict):
            raise BadInput(f"Training would stop here. {reason}")
    return 0


def _findings(corpora: dict[str, Corpus], text: dict[str, str], *, as_json: bool) -> str:
    each = corpora.values()
    skipped = [row for corpus in each for row in corpus.skipped]
    characters = "".join(Alphabet.from_texts(row.text for corpus in each for row in corpus.rows).labels)
    if as_json:
        totals = {"usable": sum(map(len, each)), "seconds": round(sum(corpus.seconds.sum() for corpus in each), 3)}
        return json.dumps({**totals, "characters": characters, **text, "skipped": [row._asdict() for row in skipped]})
    contents = [f"{name}: {usability.contents(corpus)}" for name, corpus in corpora.items()]
    folded = " ".join(f"--{name} {value}" for name, value in text.items())
    return "\n".join([*map(str, skipped), *contents, f"Characters ({len(characters)}, with {folded}): {characters!r}"])


def _rows(argument: str) -> Iterator[Row]:
    """Lists with commas work here as they do in --train_files."""
    names = [argument] if os.path.exists(argument) else filter(None, map(str.strip, argument.split(",")))  # noqa: PTH110
    return (row for name in names for row in read_corpus(locate(name)))
