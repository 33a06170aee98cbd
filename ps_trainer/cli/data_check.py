"""`ps-trainer data check`: training's own reading of its sets, without TensorFlow or the cache."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ps_trainer.cli.arguments import Arguments
from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.cache import Measured, examine
from ps_trainer.data.corpus import Corpus, Skipped
from ps_trainer.data.ctc_rules import TranscribedSets
from ps_trainer.data.manifest import SPLITS, splits_in
from ps_trainer.data.rows import Part, Reading, Split
from ps_trainer.data.sets import NAMES, Sets
from ps_trainer.data.speakers import SpeakerSets
from ps_trainer.data.splits import split_of
from ps_trainer.data.survey import Survey
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location, locate
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow

_OUR_SETS: dict[str, type[Sets]] = {"asr": TranscribedSets, "speaker": SpeakerSets}
_PIECES_AT_ONCE = 4096


def check_data(arguments: Arguments) -> None:
    console.reserve_output_for_data()
    sets = _sets_of(_with_files(arguments.settings(), arguments.positional))
    settings = sets.settings
    splits = [split for split in NAMES if _files(settings, split) and (split != "test" or settings.test)]
    if not splits:
        raise BadInput("Name at least one file, or give --train_files. See `ps-trainer data check --help`.")

    def measure(path: str, part: Part, longest: float) -> Measured:
        return examine(path, sets.framing.sample_rate, part, longest)

    corpora = {split: sets.index(split, measure) for split in splits}
    places: list[dict[str, Any]] = []
    try:
        accepted = {split: sets.accept(split, corpus) for split, corpus in corpora.items()}
        if train := accepted.get("train"):
            shared = train.shared_with(*(accepted[split] for split in ("dev", "test") if split in accepted))
            places = [{"file": str(train.rows[at].manifest), "line": train.rows[at].line} for at in shared]
            train.without(shared)
    except BadInput as refusal:
        reason, _, _ = str(refusal).partition("\n  ")  # its rows are in the findings
        raise BadInput(f"Training would stop here. {reason}") from None
    finally:
        pieces = _findings(settings, corpora, places, as_json=arguments.options.as_json)
        while text := "".join(itertools.islice(pieces, _PIECES_AT_ONCE)):
            console.output(text, end="")


def _sets_of(settings: Settings) -> Sets:
    """Only the user's own code, a model's own settings, a checkpoint or a pretrained model needs TensorFlow."""
    needs_the_model = (
        ":" in settings.model or settings.model_settings or settings.load_checkpoint_dir or settings.pretrained
    )
    if settings.task in _OUR_SETS and not needs_the_model:
        return _OUR_SETS[settings.task](settings)
    start_tensorflow(gpus=False)
    from ps_trainer.training.warm_start import resolve_warm_start

    task = resolve_warm_start(settings, is_chief=True).task
    return task if isinstance(task, Sets) else Sets(settings)


def _with_files(settings: Settings, arguments: Sequence[str]) -> Settings:
    """Gives each argument its role: by what it holds, by its name, or else by its place."""
    files = {split: list(_files(settings, split)) for split in SPLITS}
    known = {str(path) for split in NAMES for path in _files(settings, split)}
    is_alone = len(arguments) == 1 and not any(files.values())
    reading = Reading(settings.task == "asr", tuple(settings.tier))
    unnamed: list[list[Location]] = []
    for argument in arguments:
        others = []
        for path in (path for path in _paths(argument) if str(path) not in known):
            named = None if is_alone else split_of(path.parent.name if path.name == "wav.scp" else path.name)
            roles = splits_in(path, reading) or ([named] if named else [])
            for split in roles:
                files[split].append(path)
            others += [] if roles else [path]
        unnamed += [others] if others else []
    free = (split for split in SPLITS if not files[split])
    for paths in unnamed:
        files[next(free, "dev")] += paths
    return settings.model_copy(update={f"{split}_files": paths for split, paths in files.items()})


def _paths(argument: str) -> Iterator[Location]:
    """Lists with commas work here as they do in --train_files."""
    return map(locate, [argument] if os.path.exists(argument) else filter(None, map(str.strip, argument.split(","))))  # noqa: PTH110


def _files(settings: Settings, split: Split) -> list[Location]:
    files: list[Location] = getattr(settings, f"{split}_files")
    return files


def _findings(
    settings: Settings, corpora: dict[Split, Corpus], shared: list[dict[str, Any]], *, as_json: bool
) -> Iterator[str]:
    """The output in pieces, since each of a million rows may have a finding."""
    each, text = corpora.values(), {"letter_case": settings.letter_case, "punctuation": settings.punctuation}
    skipped = [row for corpus in each for row in corpus.skipped]
    characters = "".join(Alphabet.from_texts(row.text for corpus in each for row in corpus.rows).labels)
    files = {split: list(map(str, _files(settings, split))) for split in corpora}
    survey = Survey(corpora)
    if as_json:
        totals = {"usable": sum(map(len, each)), "seconds": round(sum(corpus.seconds.sum() for corpus in each), 3)}
        rows = {"skipped": [row._asdict() for row in skipped], "clips_in_common": len(shared), "in_common": shared}
        found = {**totals, "characters": characters, **text, **rows, "sets": files, **survey.as_json()}
        return itertools.chain(json.JSONEncoder().iterencode(found), "\n")
    in_common = (Skipped(**row, reason="dev or test has this audio too") for row in shared)
    ending = [f"{NAMES[at].capitalize()}, {', '.join(files[at])}: {own.contents()}" for at, own in corpora.items()]
    if shared:
        ending.append(f"Training would leave out {console.count(len(shared), 'clip')} in common with dev or test")
    folded = " ".join(f"--{name} {value}" for name, value in text.items())
    ending.append(f"Characters ({len(characters)}, with {folded}): {characters!r}")
    lines = itertools.chain(survey.tables(), survey.doubtful(), skipped, in_common, ending)
    return (f"{console.one_line(line)}\n" for line in lines)
