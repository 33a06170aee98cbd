"""`ps-trainer transcribe` and `align`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from ps_trainer.cli.arguments import Arguments
from ps_trainer.cli.command_options import TranscribeOptions
from ps_trainer.cli.transcript_files import TranscriptFiles
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.data import inputs
from ps_trainer.data.clips import Clip, Progress
from ps_trainer.data.folding import Folding
from ps_trainer.data.rows import place_of
from ps_trainer.data.timed_text import Transcript
from ps_trainer.errors import BadInput
from ps_trainer.export import folder as exports
from ps_trainer.telemetry.scores import clip_name
from ps_trainer.terminal import console
from ps_trainer.terminal.progress import progress_bar
from ps_trainer.tf_setup import start_tensorflow

if TYPE_CHECKING:
    from ps_trainer.tasks.asr.recogniser import Recogniser
    from ps_trainer.tasks.pretrained.whisper_recogniser import WhisperRecogniser


def transcribe(arguments: Arguments) -> int:
    settings, options = _checked(arguments)
    clips = inputs.to_transcribe(arguments.positional, tuple(settings.tier))
    files = TranscriptFiles.if_asked(options, clips)
    with open_recogniser(settings) as recogniser, _progress() as progress:
        return _deliver(arguments, options, zip(clips, recogniser.transcribe(clips, progress), strict=True), files)


def align(arguments: Arguments) -> int:
    settings, options = _checked(arguments)
    assert settings.export_dir
    if (description := exports.read_description(settings.export_dir, task="asr")).get("model") == "whisper":
        raise BadInput(f"`align` needs a CTC model, and {settings.export_dir} is of Whisper. Give another export.")
    clips = inputs.to_align(arguments.positional, tuple(settings.tier))
    options = options.model_copy(update={"word_times": True})
    files = TranscriptFiles.if_asked(options, clips)
    with open_recogniser(settings.with_stored({"lm_binary_path": None})) as recogniser, _progress() as progress:
        from ps_trainer.tasks.asr.recogniser import Recogniser

        assert isinstance(recogniser, Recogniser)
        fold = folding_for(description, recogniser.alphabet.labels)
        return _deliver(arguments, options, zip(clips, recogniser.align(clips, fold, progress), strict=True), files)


def folding_for(description: dict[str, Any], labels: Sequence[str]) -> Folding:
    """Into an export's spelling. An alphabet of one case takes any text in that case."""
    letters = "".join(labels)
    case = {letters.upper(): "upper", letters.lower(): "lower"}.get(letters, "keep")
    values = {"letter_case": case, "punctuation": description.get("punctuation", "keep")}
    return Folding(Settings.model_validate(values | {"language": description.get("language")}), labels)


@contextmanager
def open_recogniser(settings: Settings) -> Iterator["Recogniser | WhisperRecogniser"]:
    """It decodes as the export says, unless the settings say otherwise."""
    folder = settings.export_dir
    assert folder
    description = exports.read_description(folder, task="asr")
    decoder, mean_clip_seconds = description.get("decoder"), description.get("mean_clip_seconds")
    if decoder and "lm_binary_path" not in settings.model_fields_set:
        path = folder / decoder["lm_binary_path"]
        settings = Settings.model_validate({**decoder, **settings.given(), "lm_binary_path": path})
    if (is_whisper := description.get("model") == "whisper") and settings.lm_binary_path:
        raise BadInput("--lm_binary_path is for CTC models, and this export is of Whisper. Leave it out.")
    checks.check_language_model(settings.lm_binary_path)
    start_tensorflow()
    from ps_trainer.tasks.asr.recogniser import Recogniser
    from ps_trainer.tasks.pretrained.whisper_recogniser import WhisperRecogniser

    with exports.on_this_disk(folder) as local:
        recogniser = WhisperRecogniser(local) if is_whisper else Recogniser(local, settings, mean_clip_seconds)
        with closing(recogniser):
            yield recogniser


def _checked(arguments: Arguments) -> tuple[Settings, TranscribeOptions]:
    console.reserve_output_for_data()
    checks.require(settings := arguments.settings(), "export_dir")
    return settings, arguments.options_as(TranscribeOptions)


@contextmanager
def _progress() -> Iterator[Progress]:
    with progress_bar("Seconds of audio", None) as advance:
        unshown = 0.0

        def progress(seconds: float) -> None:
            nonlocal unshown
            whole, unshown = divmod(unshown + seconds, 1)
            advance(int(whole))

        yield progress


def _deliver(
    arguments: Arguments,
    options: TranscribeOptions,
    results: Iterator[tuple[Clip, Transcript]],
    files: TranscriptFiles | None,
) -> int:
    """A file that cannot be read keeps its line, so that the output still lines up with the input."""
    given, exit_code = arguments.positional, 0
    with_names = any(map(inputs.is_a_collection, given)) or (len(given) > 1 and sys.stdout.isatty())
    for clip, transcript in results:
        line = place_of(transcript.audio, transcript.part) | {"text": transcript.text}
        plain = transcript.text
        if options.word_times:
            line["words"] = [word._asdict() for word in transcript.words]
            plain = " ".join(f"{word} [{start:.2f}-{end:.2f}]" for word, start, end, _ in transcript.words)
        if transcript.error:
            console.error(f"{console.one_line(transcript.error)}. Check the file.")
            line |= {"text": None, "error": transcript.error}
            exit_code = BadInput.exit_code
        if files:
            files.add(clip, transcript)
        if options.as_json:
            console.output(json.dumps(line), is_data=True)
        elif not files:
            console.output(f"{console.one_line(clip_name(line))}\t{plain}" if with_names else plain, is_data=True)
    if files:
        files.finish()
    return exit_code
