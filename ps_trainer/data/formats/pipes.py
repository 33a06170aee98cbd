"""The audio that a command in Kaldi's wav.scp would write, found by reading the command. Nothing is ever run.

A command may decode a file, change its encoding or rate, and take one channel or one stretch of it.
"""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ps_trainer.data.rows import WHOLE, Part

_STANDARD_STREAM = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_WORD = re.compile(r"""\||(?:[^\s|'"\\]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")++|(\S)""")
_QUIETENING = re.compile(r"\s2>\s*/dev/null")
_LONGEST = 10_000  # characters


class UnreadableCommand(Exception):
    @property
    def for_a_row(self) -> str:
        return f"the recording is a shell command, which is never run, and {self}; save its output as a file"


@dataclass
class _Stage:
    """One program of a pipeline."""

    program: str
    words: Iterator[str]
    files: list[str] = field(default_factory=list)
    part: Part = WHOLE

    def refusal(self, what: str) -> UnreadableCommand:
        return UnreadableCommand(f"{self.program}'s `{what[:80]}` may change the audio")

    def options(self, switches: str, valued: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each option that takes a value, with it; and each operand, with "" for an option."""
        for word in self.words:
            name, equals, value = word.partition("=")
            if word == "-" or not word.startswith("-"):
                yield "", word
            elif word in valued:
                yield word, next(self.words, "")
            elif equals and name in valued:
                yield name, value
            elif word[:2] in valued and self.program != "ffmpeg":
                yield word[:2], word[2:]
            elif not re.fullmatch(switches, word):
                raise self.refusal(word)


def source_of(command: str) -> tuple[str, Part]:
    """The file that the command reads, and the part of it that it writes."""
    file, part = "-", WHOLE
    for program, *words in _pipeline(command):
        stage = _Stage(posixpath.basename(program), iter(words))
        if stage.program not in _READERS:
            raise UnreadableCommand(f"`{stage.program[:80]}` is none of {', '.join(_READERS)}")
        try:
            _READERS[stage.program](stage)
        except ValueError:
            raise UnreadableCommand(f"{stage.program} has a channel or time that is not a number") from None
        source, *outputs = stage.files or ["-"]
        if any(name not in _STANDARD_STREAM for name in outputs) or (source in _STANDARD_STREAM) == (file == "-"):
            raise UnreadableCommand(f"{stage.program} does not pass on exactly one file")
        file, part = source if file == "-" else file, within(part, stage.part)
    if not 0 <= part.start < (1e9 if part.end is None else part.end) <= 1e9 or (part.channel or 0) < 0:
        raise UnreadableCommand("it selects no audio")
    return file, part


def within(outer: Part, inner: Part) -> Part:
    """`inner`, which is relative to `outer`, as a part of the whole file."""
    ends = [end for end in (outer.end, None if inner.end is None else outer.start + inner.end) if end is not None]
    if outer.channel is not None and inner.channel:
        raise UnreadableCommand("a second channel is taken from the one that it writes")
    channel = inner.channel if outer.channel is None else outer.channel
    return outer._replace(start=outer.start + inner.start, end=min(ends, default=None), channel=channel)


def _pipeline(command: str) -> list[list[str]]:
    stages: list[list[str]] = [[]]
    if len(command) > _LONGEST:
        raise UnreadableCommand(f"it is longer than {_LONGEST:,} characters")
    for word in _WORD.finditer(_QUIETENING.sub(" ", command.removesuffix("|"))):
        unquoted = re.sub(r"""\\.|'[^']*'|"[^"$`]*\"""", "", word[0])
        if word[1] or re.search(r"[$`;&<>]", unquoted):
            raise UnreadableCommand(f"`{word[0][:80]}` needs a shell")
        if word[0] == "|":
            stages.append([])
        else:
            stages[-1] += shlex.split(word[0])
    if not all(stages):
        raise UnreadableCommand("a program is missing")
    return stages


def _seconds(time: str) -> float:
    """[[HH:]MM:]SS"""
    if not re.fullmatch(r"([0-9]{1,9}:){0,2}[0-9.]{1,30}", time):
        raise ValueError
    return sum(float(each) * 60.0**power for power, each in enumerate(reversed(time.split(":"))))


def _cat(stage: _Stage) -> None:
    stage.files = [name for _, name in stage.options("", ())]


def _flac(stage: _Stage) -> None:
    switches = "-[cdsfF]+|--(decode|stdout|silent|totally-silent|force|decode-through-errors)"
    stage.files = [name for _, name in stage.options(switches, ("-o", "--output-name"))]
    stage.files.sort(key=_STANDARD_STREAM.__contains__)


def _sph2pipe(stage: _Stage) -> None:
    for option, value in stage.options("-[pua]", ("-f", "-c", "-t")):
        if option == "-c":
            stage.part = stage.part._replace(channel=int(value) - 1)
        elif option == "-t":
            start, end = value.split(":")
            stage.part = stage.part._replace(start=_seconds(start or "0"), end=_seconds(end) if end else None)
        elif not option:
            stage.files.append(value)


def _sox(stage: _Stage) -> None:
    """Options before the input say how to read it, and the words after the output are effects."""
    valued = ("-t", "--type", "-r", "--rate", "-b", "--bits", "-c", "--channels", "-e", "--encoding", "--endian")
    for option, value in stage.options(
        r"-[qRDGLs2]|-V[0-9]?|--(no-dither|guard|ignore-length|no-show-progress)", valued
    ):
        if not option:
            stage.files.append(value)
        elif not stage.files and option in ("-r", "--rate"):
            raise stage.refusal(f"{option} {value}")
        if len(stage.files) == 2:
            break
    effects = " ".join(stage.words)
    harmless = r"rate( -[a-zA-Z])* [0-9.]+k?|channels 1|remix (-|1,2|1-2)|dither( -[sa])?|(speed|tempo|vol) 1(\.0*)?"
    known = re.compile(rf"(?:{harmless}|remix (?P<channel>\d+)|trim (?P<start>[\d:.]+)(?: (?P<end>=?[\d:.]+))?)(?: |$)")
    while effects:
        if not (effect := known.match(effects)):
            raise stage.refusal(effects)
        start, end = _seconds(effect["start"] or "0"), effect["end"]
        last = None if end is None else _seconds(end[1:]) if end.startswith("=") else start + _seconds(end)
        stage.part = within(stage.part, Part(start, last, int(effect["channel"]) - 1 if effect["channel"] else None))
        effects = effects[effect.end() :]


def _ffmpeg(stage: _Stage) -> None:
    harmless = ("-f", "-ar", "-ac", "-ab", "-b:a", "-acodec", "-c:a", "-codec:a", "-sample_fmt", "-v", "-loglevel")
    selecting = ("-i", "-map", "-map_channel", "-af", "-filter:a")
    switches, times = "-(y|n|vn|sn|dn|nostdin|nostats|hide_banner|bitexact)", ("-ss", "-t", "-to")
    given: dict[str, str] = {}
    sides: set[bool] = set()  # of the input, since a time after it counts from one before it
    for option, value in stage.options(switches, (*harmless, *selecting, *times, "-threads")):
        one_channel = re.fullmatch(r"0\.0\.(\d+)|pan=(?:mono|1c)\|c0=c(\d+)", value)
        if option in ("", "-i"):
            stage.files.append(value)
        elif option in times:
            sides |= set() if option == "-t" and "-ss" in given else {bool(stage.files)}
            if option in given or len(sides) > 1:
                raise stage.refusal(f"{option} {value}")
            given[option] = value
        elif option in selecting and one_channel and stage.part.channel is None:
            stage.part = Part(channel=int(one_channel[1] or one_channel[2]))
        elif (option in selecting and value not in ("0:a", "0:a:0")) or (option == "-ar" and not stage.files):
            raise stage.refusal(f"{option} {value}")
    start = _seconds(given.get("-ss", "0"))
    end = start + _seconds(given["-t"]) if "-t" in given else _seconds(given["-to"]) if "-to" in given else None
    stage.part = stage.part._replace(start=start, end=end)


_READERS = {"flac": _flac, "sph2pipe": _sph2pipe, "sox": _sox, "ffmpeg": _ffmpeg, "cat": _cat}
