"""SubRip (.srt) and WebVTT (.vtt) subtitles."""

import html
import itertools
import re
from collections.abc import Iterator

from ps_trainer.data.annotations.document import Annotation, Document, Tier, lines_of
from ps_trainer.data.timed_text import Transcript, Utterance
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location

LANGUAGE = re.compile(r"\.([a-z]{2,3}(?:[-_][A-Za-z0-9]{2,8})*)$")  # as in talk.pt-BR.srt
_STARTS_A_CUE = re.compile(r"\s*-?\d++\s?:.{0,20}?->")
_TIMES = re.compile(r"\s*(\d[\d:.,]*)\s*-+>\s*(\d[\d:.,]*+)(?!\S)")
_WORD_TIME = re.compile(r"<\d[\d:.]{4,14}>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_VTT_MARKUP = re.compile(r"<rt>[^<]*|<[/\w][^<>]*>")
_SRT_MARKUP = re.compile(r"</?(?:[ibus]|font\b[^<>]*)>|\{\\[^{}]*\}", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,10};")
_LINE, _CUE_SECONDS = 42, 7.0  # the usual limits: two lines of so many characters, shown for so long
_BEFORE, _AFTER = 0.2, 0.4  # seconds for which a cue is shown around its words
# SubRip has no escapes. After this invisible character, no player takes a bracket for the start of markup.
_JOINER, _MARKUP_START = "\u2060", re.compile(r"<(?=[^<>]*>)|\{(?=[^{}]*\})")


def read(path: Location) -> Document:
    """Its one tier is named after the language in the file's name, or else after its format."""
    lines = lines_of(path)
    stem, _, suffix = path.name.rpartition(".")
    is_vtt = next(filter(str.strip, lines), "").lstrip().startswith("WEBVTT") or suffix.lower() == "vtt"
    starts = [place for place, line in enumerate(lines) if _STARTS_A_CUE.match(line)]
    if not starts and not is_vtt and any(map(str.strip, lines)):
        raise BadInput(f"{path} has no line such as 00:00:01,000 --> 00:00:02,500. Save it as SubRip or WebVTT.")
    # Automatic captions time each word, and show each line again in the next cue.
    rolls = is_vtt and any("><c>" in line for line in lines)
    annotations, last_line = [], ""
    for start, end in itertools.pairwise([*starts, len(lines)]):
        own = _cue_lines(lines[start + 1 : end], is_vtt=is_vtt, is_last=end == len(lines))
        voices = {voice.strip() for line in own for voice in _VOICE.findall(line)}
        plain = [text for line in own if (text := _plain(line, is_vtt=is_vtt))]
        if fresh := plain[1:] if rolls and plain[:1] == [last_line] else plain:
            speaker = html.unescape(voices.pop()) if len(voices) == 1 else ""
            annotations.append(_timed(start + 1, lines[start], " ".join(fresh), speaker))
        last_line = plain[-1] if plain else ""
    language = LANGUAGE.search(stem)
    return Document([Tier(language[1] if language else suffix.lower(), annotations)])


def as_srt(transcript: Transcript, _folder: Location) -> str:
    return "".join(
        f"{number}\n{times}\n{_MARKUP_START.sub(lambda start: start[0] + _JOINER, text)}\n\n"
        for number, (times, text) in enumerate(_cues(transcript), 1)
    )


def as_vtt(transcript: Transcript, _folder: Location) -> str:
    cues = (f"{times.replace(',', '.')}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(transcript))
    return "".join(["WEBVTT\n\n", *cues])


def _cue_lines(lines: list[str], *, is_vtt: bool, is_last: bool) -> list[str]:
    """What follows a cue's times. In WebVTT, an empty line ends it. In SubRip, the next cue's number does."""
    if is_vtt:
        return list(itertools.takewhile(lambda line: line != "\n", lines))
    filled = [line for line in lines if line.strip()]
    has_number = not is_last and filled and filled[-1].strip().isdecimal() and (lines[-1].strip() or filled[1:])
    return filled[:-1] if has_number else filled


def _plain(line: str, *, is_vtt: bool) -> str:
    line = _VTT_MARKUP.sub("", _WORD_TIME.sub("", line)) if is_vtt else _SRT_MARKUP.sub("", line).replace("\\N", " ")
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), line).strip()


def _timed(line: int, timing: str, text: str, speaker: str) -> Annotation:
    from pysubs2.time import TIMESTAMP, timestamp_to_ms

    times = _TIMES.match(timing)
    with_hours = (stamp if stamp.count(":") > 1 else f"0:{stamp}" for stamp in (times.groups() if times else ()))
    found = [TIMESTAMP.fullmatch(stamp if re.search("[.,]", stamp) else f"{stamp},0") for stamp in with_hours]
    if len(seconds := [timestamp_to_ms(each.groups()) / 1000 for each in found if each]) < 2:
        return Annotation(line, 0, 0, text, speaker, "expected times such as 00:00:01,000 --> 00:00:02,500")
    return Annotation(line, seconds[0], seconds[1], text, speaker)


def _cues(transcript: Transcript) -> Iterator[tuple[str, str]]:
    from pysubs2.formats.subrip import SubripFormat

    for utterance in transcript.utterances:
        first, last = utterance.words[0].start - _BEFORE, utterance.words[-1].end + _AFTER
        spoken = utterance._replace(start=max(utterance.start, first), end=min(utterance.end, last))
        for cue in _short_enough(spoken):
            start, end = (SubripFormat.ms_to_timestamp(round(1000 * each)) for each in (cue.start, cue.end))
            lines = _halves(cue) if len(cue.text) > _LINE and cue.words[1:] else [cue]
            yield f"{start} --> {end}", "\n".join(line.text for line in lines)


def _short_enough(cue: Utterance) -> Iterator[Utterance]:
    if cue.words[1:] and (len(cue.text) > 2 * _LINE or cue.end - cue.start > _CUE_SECONDS):
        for half in _halves(cue, pause_weight=2.0):
            yield from _short_enough(half)
    else:
        yield cue


def _halves(cue: Utterance, pause_weight: float = 0.0) -> list[Utterance]:
    """Cut near the middle of its text. A second's pause makes up for so large a share of the text's length."""
    words = cue.words
    ends = list(itertools.accumulate(len(word.word) + 1 for word in words))

    def cost(cut: int) -> float:
        return abs(ends[cut - 1] / ends[-1] - 0.5) - pause_weight * min(0.15, words[cut].start - words[cut - 1].end)

    cut = min(range(1, len(words)), key=cost)
    return [
        cue._replace(words=words[:cut], end=words[cut - 1].end),
        cue._replace(words=words[cut:], start=words[cut].start),
    ]
