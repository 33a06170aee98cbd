"""`ps-trainer data check`: the same reading as in training, without TensorFlow or the cache."""

import json
import sys
from functools import partial
from pathlib import Path

from ps_trainer.cli.commands import CommandOptions
from ps_trainer.cli.options import Arguments
from ps_trainer.data import usability
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.data.cache import Measured
from ps_trainer.data.corpus import index_corpus
from ps_trainer.data.manifest import read_manifests
from ps_trainer.errors import BadInput
from ps_trainer.report import console


def check_data(arguments: Arguments, options: CommandOptions) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings()
    framing = Framing.of(settings)
    alphabet = Alphabet.from_file(settings.alphabet_config_path) if settings.alphabet_config_path else None
    rows = read_manifests(Path(name) for argument in arguments.positional for name in _names(argument))
    if alphabet:
        usability.report_unknown_characters(alphabet, rows)

    def measure(path: str) -> Measured:
        return Measured(len(load_audio(path, framing.sample_rate)))

    corpus = index_corpus("Checking", rows, framing, measure, partial(usability.ctc_objection, alphabet))
    characters = "".join(Alphabet.from_texts(row.text for row in corpus.rows).labels)
    if options.as_json:
        totals = {"usable": len(corpus), "seconds": round(float(corpus.seconds.sum()), 3), "characters": characters}
        console.write(sys.stdout, json.dumps({**totals, "skipped": [row._asdict() for row in corpus.skipped]}))
    else:
        totals_lines = [f"Usable: {usability.contents(corpus)}", f"Characters ({len(characters)}): {characters!r}"]
        console.write(sys.stdout, "\n".join([*map(str, corpus.skipped), *totals_lines]))
    if reason := usability.refusal("set", corpus, strict=settings.strict):
        raise BadInput(f"Training would stop here. {reason}")
    return 0


def _names(argument: str) -> list[str]:
    """Lists with commas work here as they do in --train_files."""
    return [argument] if Path(argument).exists() else [name.strip() for name in argument.split(",") if name.strip()]
