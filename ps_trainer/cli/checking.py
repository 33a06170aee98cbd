"""`ps-trainer data check`: the same reading as in training, without TensorFlow or the cache."""

import itertools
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
from ps_trainer.data.corpus import Corpus, index_corpus
from ps_trainer.data.manifest import read_manifests
from ps_trainer.errors import BadInput
from ps_trainer.report import console
from ps_trainer.storage.paths import locate


def check_data(arguments: Arguments, options: CommandOptions) -> int:
    console.reserve_output_for_data()
    settings = arguments.settings()
    framing = Framing.of(settings)
    alphabet = Alphabet.from_file(settings.alphabet_config_path) if settings.alphabet_config_path else None
    sets = {argument: read_manifests(map(locate, _names(argument))) for argument in arguments.positional}
    if alphabet:
        usability.report_unknown_characters(alphabet, itertools.chain(*sets.values()))

    def measure(path: str) -> Measured:
        return Measured(len(load_audio(path, framing.sample_rate)))

    objection = partial(usability.ctc_objection, alphabet)
    corpora = {name: index_corpus(f"Checking {name}", rows, framing, measure, objection) for name, rows in sets.items()}
    console.write(sys.stdout, _findings(corpora, as_json=options.as_json))
    for name, corpus in corpora.items():
        if reason := usability.refusal(f"set {name}", corpus, strict=settings.strict):
            raise BadInput(f"Training would stop here. {reason}")
    return 0


def _findings(corpora: dict[str, Corpus], *, as_json: bool) -> str:
    each = corpora.values()
    skipped = [row for corpus in each for row in corpus.skipped]
    characters = "".join(Alphabet.from_texts(row.text for corpus in each for row in corpus.rows).labels)
    if as_json:
        totals = {"usable": sum(map(len, each)), "seconds": round(sum(corpus.seconds.sum() for corpus in each), 3)}
        return json.dumps({**totals, "characters": characters, "skipped": [row._asdict() for row in skipped]})
    contents = [f"{name}: {usability.contents(corpus)}" for name, corpus in corpora.items()]
    return "\n".join([*map(str, skipped), *contents, f"Characters ({len(characters)}): {characters!r}"])


def _names(argument: str) -> list[str]:
    """Lists with commas work here as they do in --train_files."""
    return [argument] if Path(argument).exists() else [name.strip() for name in argument.split(",") if name.strip()]
