"""Transcribing files of any length with an export of Whisper."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from ps_trainer.data.audio import Floats, UnusableAudio, audio_blocks
from ps_trainer.errors import BadInput
from ps_trainer.export import saved_model
from ps_trainer.tasks.asr.recogniser import Transcript
from ps_trainer.tasks.pretrained import whisper_windows
from ps_trainer.tasks.pretrained.whisper import RATE


class WhisperRecogniser:
    def __init__(self, folder: Path) -> None:
        self._model = saved_model.load(folder)
        self._window = int(self._model.functions["metadata"]()["window_samples"])

    def transcribe(self, paths: Iterable[str], *, word_times: bool = False) -> Iterator[Transcript]:
        """A transcript for each path, in order."""
        if word_times:
            raise BadInput("--word_times needs a CTC model, and this export is of Whisper. Leave it out.")
        for path in paths:
            try:
                text = whisper_windows.transcribe(audio_blocks(path, RATE, math.inf), self._window, self._decode)
                yield Transcript(path, text)
            except UnusableAudio as problem:
                yield Transcript(path, error=str(problem))

    def _decode(self, samples: Floats) -> tuple[str, bool]:
        found = self._model.functions["serving_default"](samples)
        return found["text"].numpy().decode(), bool(found["is_whole"])
