"""`ps-trainer transcribe`."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ps_trainer.cli.arguments import Arguments
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.export import folder as exports
from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow

if TYPE_CHECKING:
    from ps_trainer.tasks.asr.recogniser import Recogniser
    from ps_trainer.tasks.pretrained.whisper_recogniser import WhisperRecogniser


def transcribe(arguments: Arguments) -> int:
    """A file that cannot be read keeps its line, so that the output still lines up with the input."""
    console.reserve_output_for_data()
    settings, options = arguments.settings(), arguments.options
    checks.require(settings, "export_dir")
    exit_code = 0
    with open_recogniser(settings) as recogniser:
        for transcript in recogniser.transcribe(arguments.positional, word_times=options.word_times):
            line: dict[str, object] = {"audio": transcript.audio, "text": transcript.text}
            plain = transcript.text
            if options.word_times:
                line["words"] = [word._asdict() for word in transcript.words]
                plain = " ".join(f"{word} [{start:.2f}-{end:.2f}]" for word, start, end in transcript.words)
            if transcript.error:
                console.error(f"{console.one_line(transcript.error)}. Check the file.")
                line |= {"text": None, "error": transcript.error}
                exit_code = BadInput.exit_code
            console.output(json.dumps(line) if options.as_json else plain, is_data=True)
    return exit_code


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
        if is_whisper:
            yield WhisperRecogniser(local)
        else:
            with closing(Recogniser(local, settings, mean_clip_seconds)) as recogniser:
                yield recogniser
