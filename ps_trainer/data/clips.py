"""What is given to transcribe: a file, a stretch of one, or samples."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ps_trainer.data.audio import Floats, UnusableAudio, audio_blocks, is_silent, resampled
from ps_trainer.data.rows import WHOLE, Part
from ps_trainer.data.timed_text import Transcript

Progress = Callable[[float], None]  # is told of each so many seconds that are read


class Clip(NamedTuple):
    audio: str
    part: Part = WHOLE
    text: str = ""  # where it is known
    name: str = ""  # for the files that are written of it: its path within the folder that was given, or its last part
    problem: str | None = None  # of the manifest's row
    speaker: str = ""
    samples: tuple[Floats, int] | None = None  # in place of a file's, with their rate

    def begin(self) -> Transcript:
        return Transcript(self.audio, self.part, self.part.start)

    def blocks(self, rate: int, transcript: Transcript, progress: Progress) -> Iterator[Floats]:
        """Its samples, which are counted into the transcript's length."""
        if self.problem:
            raise UnusableAudio(self.problem)
        if self.samples:
            blocks = iter([] if is_silent(*self.samples) else [resampled(*self.samples, rate)])
        else:
            blocks = audio_blocks(self.audio, rate, math.inf, self.part)
        for block in blocks:
            transcript.seconds += len(block) / rate
            progress(len(block) / rate)
            yield block
