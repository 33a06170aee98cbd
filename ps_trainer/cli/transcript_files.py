"""The files of `transcribe --format`: one for each recording, or one manifest of what the model is confident of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from ps_trainer.cli.command_options import TranscribeOptions
from ps_trainer.config import checks
from ps_trainer.data.annotations import elan, praat, subtitles
from ps_trainer.data.clips import Clip
from ps_trainer.data.formats.writing import manifest_text
from ps_trainer.data.rows import Row
from ps_trainer.data.timed_text import Transcript
from ps_trainer.errors import BadInput
from ps_trainer.own_files import check_replaceable, write_own
from ps_trainer.storage.paths import Location
from ps_trainer.terminal import console

_WRITERS: dict[str, tuple[str, Callable[[Transcript, Location], str]]] = {
    "srt": (".srt", subtitles.as_srt),
    "vtt": (".vtt", subtitles.as_vtt),
    "textgrid": (".TextGrid", praat.written),
    "eaf": (".eaf", elan.written),
}
_MANIFEST = "transcripts.csv"


class TranscriptFiles:
    def __init__(self, options: TranscribeOptions, clips: Sequence[Clip]) -> None:
        self._options, self._folder = options, options.output_dir or Path()
        self._awaited = Counter(clip.name for clip in clips)  # a manifest may list many parts of one recording
        self._held: defaultdict[str, list[tuple[Clip, Transcript]]] = defaultdict(list)
        checks.check_writable_folder("--output_dir", self._folder)
        check_replaceable({self._path(clip) for clip in clips if not clip.problem}, "--output_dir")

    @classmethod
    def if_asked(cls, options: TranscribeOptions, clips: Sequence[Clip]) -> Self | None:
        if options.output_dir and not options.format:
            raise BadInput("--output_dir needs a --format: srt, vtt, textgrid, eaf or csv.")
        return cls(options, clips) if options.format else None

    def add(self, clip: Clip, transcript: Transcript) -> None:
        """A recording's file is written as soon as it is whole."""
        self._awaited[clip.name] -= 1
        if not transcript.error:
            self._held[clip.name].append((clip, transcript))
        if self._options.format in _WRITERS and not self._awaited[clip.name] and clip.name in self._held:
            parts = {part.part: part for _, part in self._held.pop(clip.name)}.values()  # a clip may be given twice
            utterances = sorted(each for part in parts for each in part.utterances)
            whole = Transcript(clip.audio, seconds=max(part.seconds for part in parts), utterances=utterances)
            self._write(path := self._path(clip), _WRITERS[self._options.format][1](whole, path.parent))
            console.say(f"Wrote {path}: {console.count(len(whole.words), 'word')} from {clip.audio}")

    def finish(self) -> None:
        if self._options.format != "csv":
            return
        path, least = self._folder / _MANIFEST, self._options.min_confidence
        found = [(clip, each) for own in self._held.values() for clip, heard in own for each in heard.utterances]
        kept = [(clip, each) for clip, each in found if each.confidence >= least and each.end > each.start]
        rows = [
            Row(path, 0, clip.audio, each.text, None, clip.part._replace(start=each.start, end=each.end), clip.speaker)
            for clip, each in kept
        ]
        self._write(path, manifest_text(rows, self._folder, {"confidence": [each.confidence for _, each in kept]}))
        console.say(
            f"Wrote {path}: {len(kept):,} of {console.count(len(found), 'utterance')} have a confidence of at least "
            f"{least:g}, and last {console.duration(sum(each.end - each.start for _, each in kept))}"
        )

    def _path(self, clip: Clip) -> Location:
        kind = str(self._options.format)
        return self._folder / (clip.name + _WRITERS[kind][0] if kind in _WRITERS else _MANIFEST)

    def _write(self, path: Location, text: str) -> None:
        check_replaceable([path], "--output_dir")  # again, since hours may have passed
        write_own(path, text)
