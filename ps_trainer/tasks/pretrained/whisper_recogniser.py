"""Transcribing files of any length with an export of Whisper."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ps_trainer.data.audio import UnusableAudio
from ps_trainer.data.clips import Clip, Progress
from ps_trainer.data.timed_text import Transcript
from ps_trainer.export import saved_model
from ps_trainer.tasks.pretrained import whisper_timing, whisper_windows
from ps_trainer.tasks.pretrained.whisper import RATE


class WhisperRecogniser:
    def __init__(self, folder: Path) -> None:
        self._model = saved_model.load(folder)
        self._window = int(self._model.functions["metadata"]()["window_samples"])
        self._decode = whisper_timing.decoder(self._model.functions["timed"])

    def transcribe(self, clips: Iterable[Clip], progress: Progress = lambda _: None) -> Iterator[Transcript]:
        """A transcript for each clip, in order."""
        for clip in clips:
            transcript = clip.begin()
            try:
                blocks = clip.blocks(RATE, transcript, progress)
                transcript.utterances = whisper_windows.transcribe(blocks, self._window, self._decode, clip.part.start)
            except UnusableAudio as problem:
                transcript.error = str(problem)
            yield transcript

    def close(self) -> None:
        """It has no files of its own."""
