"""`ps-trainer lm build`."""

import itertools
from pathlib import Path

from ps_trainer.artifacts.checkpoints import Checkpoints
from ps_trainer.artifacts.history import settings_last_trained_with
from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import BuildOptions
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.folding import Folding
from ps_trainer.data.rows import Reading
from ps_trainer.data.transcripts import is_wide
from ps_trainer.errors import BadInput
from ps_trainer.files import atomic_write, is_file, is_folder
from ps_trainer.lm.kneser_ney import Model
from ps_trainer.lm.texts import HELD_OUT, Texts
from ps_trainer.storage.paths import Location, locate
from ps_trainer.terminal import console

_USUAL_ORDERS = {"word": 3, "character": 6}
_SAMPLED_SENTENCES = 2000
_SPACE = "<space>"


def build(arguments: Arguments) -> None:
    options, sources = arguments.options_as(BuildOptions), arguments.paths()
    if not (output := options.output):
        raise BadInput("Missing --output. See --help.")
    settings, labels = _as_in_the_run(arguments.settings())
    named = {split: getattr(settings, f"{split}_files") for split in HELD_OUT}
    checks.check_files("lm build", [*sources, *itertools.chain(*named.values())])
    _check_output(output)
    texts = Texts(sources, named, Reading(needs_text=True, tiers=tuple(settings.tier)))
    sample = list(itertools.islice(texts.read(keep_held_out=options.keep_held_out), _SAMPLED_SENTENCES))
    fold, unit = Folding(settings, labels, sample), _unit(settings, sample)
    tokens = str.split if unit == "word" else lambda text: [_SPACE if each == " " else each for each in text]
    try:
        sentences = (tokens(fold(text)) for text in texts.read(keep_held_out=options.keep_held_out))
        model = Model(sentences, options.order or _USUAL_ORDERS[unit])
    finally:
        console.say(console.lines(texts.notes()))
    output.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(output) as file:
        file.writelines(map(str.encode, model.arpa()))
    console.say(
        f"Wrote {output}: a {len(model.sizes)}-gram model of {console.count(model.tokens, unit)} in "
        f"{console.count(model.sentences, 'sentence')}, with --letter_case {settings.letter_case} "
        f"--punctuation {settings.punctuation}"
    )


def _as_in_the_run(given: Settings) -> tuple[Settings, list[str]]:
    """A run lends its way of writing, its alphabet, and those of its dev and test sets that are here."""
    if not (folder := given.checkpoint_dir):
        return given, Alphabet.from_file(path).labels if (path := given.alphabet_config_path) else []
    if not (latest := (checkpoints := Checkpoints(folder)).latest):
        raise checkpoints.refusal()
    recorded = settings_last_trained_with(folder)
    own = {name: latest.state.model.get(name) for name in ("letter_case", "punctuation", "language")}
    own |= {"tier": recorded.get("tier")}
    for name in (f"{split}_files" for split in HELD_OUT if f"{split}_files" not in given.model_fields_set):
        own[name] = here = [path for path in map(locate, recorded.get(name, ())) if is_file(path) or is_folder(path)]
        if len(here) < len(recorded.get(name, ())):
            console.warn(f"The run's --{name} are not all here, so their text may get in. Give --{name}.")
    stored = {name: value for name, value in own.items() if value}
    return given.with_stored(stored | given.given()), latest.state.task.get("alphabet", [])


def _unit(settings: Settings, sample: list[str]) -> str:
    text = "".join(sample)
    has_no_words = 2 * sum(map(is_wide, text)) > len(text) and 10 * text.count(" ") < len(text)
    return settings.lm_unit if settings.lm_unit != "auto" else "character" if has_no_words else "word"


def _check_output(output: Location) -> None:
    """It may replace a language model, and nothing else."""
    checks.check_writable_folder("--output", output.parent)
    if isinstance(output, Path) and output.is_dir():
        raise BadInput(f"--output: {output} is a folder. Name a file, such as {output / 'lm.arpa'}.")
    if is_file(output):
        with output.open("rb") as file:
            if (start := file.read(6)) and start != b"\\data\\":
                raise BadInput(f"--output: {output} exists, and is no ARPA model. Name another file.")
