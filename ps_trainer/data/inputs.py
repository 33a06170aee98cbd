"""The clips that the arguments of `transcribe` and `align` stand for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ps_trainer.data import archives
from ps_trainer.data.annotations import corpus as annotated
from ps_trainer.data.clips import Clip
from ps_trainer.data.formats.folders import clips_among
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Reading
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from ps_trainer.files import files_below, is_file, is_folder
from ps_trainer.storage.paths import Location, locate
from ps_trainer.text_files import whole_text

_MANIFESTS = (".csv", ".tsv", ".json", ".jsonl", ".lst", ".scp", ".parquet", ".tar", ".trans.txt", "transcripts.txt")
_TRANSCRIPTS = (".txt", ".lab")


def is_a_collection(argument: str) -> bool:
    """Any other file is taken for audio, whose format shows in its content."""
    return is_folder(locate(argument)) or _is_a_manifest(argument)


def to_transcribe(arguments: Sequence[str], tiers: tuple[str, ...]) -> list[Clip]:
    reading = Reading(tiers=tiers, only_audio=True)
    return _named_apart([clip for argument in arguments for clip in _clips(argument, reading)])


def to_align(arguments: Sequence[str], tiers: tuple[str, ...]) -> list[Clip]:
    """A recording's text is in the file that follows it, or in a .txt or .lab file beside it."""
    clips: list[Clip] = []
    reading = Reading(needs_text=True, tiers=tiers)
    for place, argument in enumerate(arguments):
        if argument.lower().endswith(_TRANSCRIPTS) and not _is_a_manifest(argument):
            if not place or is_a_collection(arguments[place - 1]) or clips[-1].text:
                raise BadInput(f"{argument} follows no recording. Give each transcript after its recording.")
            clips[-1] = clips[-1]._replace(text=tidy(whole_text(locate(argument))))
        else:
            own = list(_clips(argument, reading._replace(needs_text=False)))
            is_corpus = is_folder(locate(argument)) and not any(_beside(clip.audio) for clip in own)
            clips += _listed(locate(argument), reading) if is_corpus else own
    for place, clip in enumerate(clips):
        if not clip.text and not clip.problem:
            text = tidy(whole_text(path)) if (path := _beside(clip.audio)) else ""
            problem = None if text else f"{clip.audio} has no transcript, after it or beside it as a .txt file"
            clips[place] = clip._replace(text=text, problem=problem)
    return _named_apart(clips)


def _is_a_manifest(argument: str) -> bool:
    is_listing = argument.lower().removesuffix(".gz").endswith(_MANIFESTS) or annotated.recognises(argument)
    return is_listing and archives.file_of(argument) == argument


def _beside(audio: str) -> Location | None:
    return next(filter(is_file, (locate(audio.rpartition(".")[0] + suffix) for suffix in _TRANSCRIPTS)), None)


def _clips(argument: str, reading: Reading) -> Iterator[Clip]:
    path = locate(argument)
    if is_folder(path) and (names := clips_among(files_below(path))):
        yield from (Clip(str(path / name), name=name) for name in names)
    elif is_a_collection(argument):
        yield from _listed(path, reading)
    else:
        yield Clip(argument, name=argument.rpartition("/")[2])


def _listed(path: Location, reading: Reading) -> Iterator[Clip]:
    for row in read_corpus(path, None, reading):
        problem = row.problem and f"{row.manifest}, line {row.line}: {row.problem}"
        yield Clip(row.audio, row.part, row.text, row.audio.rpartition("/")[2], problem, speaker=row.speaker)


def _named_apart(clips: list[Clip]) -> list[Clip]:
    """A name loses its suffix. Recordings that would then share one keep it, and take as many folders as they need."""
    names = {clip.audio: clip.name.rpartition(".")[0] or clip.name for clip in clips}
    for depth in range(1, 1 + max((audio.count("/") + 1 for audio in names), default=0)):
        sharing = defaultdict(list)
        for audio, name in names.items():
            sharing[name].append(audio)
        if len(sharing) == len(names):
            break
        for audio in (audio for own in sharing.values() if own[1:] for audio in own):
            names[audio] = "/".join([part for part in audio.split("/") if part not in ("", ".", "..")][-depth:])
    return [clip._replace(name=names[clip.audio]) for clip in clips]
