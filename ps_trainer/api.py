"""The Python API. docs/python.md describes it.

Training and evaluating run the commands in a process of their own, since a cluster's TensorFlow cannot be set up twice
in one, and a crash of it must not take a notebook along.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ps_trainer.artifacts.reading import whole_content
from ps_trainer.artifacts.record import SUMMARY
from ps_trainer.cli.commands import PROGRAM
from ps_trainer.cli.transcribe import open_recogniser
from ps_trainer.config.settings import Settings
from ps_trainer.data.channels import mixed_down
from ps_trainer.data.clips import Clip
from ps_trainer.data.timed_text import Transcript as Transcript
from ps_trainer.errors import BadInput, Failure
from ps_trainer.processes import LAUNCHER_PID, shell_exit_code

PathLike = str | os.PathLike[str]
Value = PathLike | bool | float | Sequence[PathLike] | Mapping[str, Any] | None

_ERROR = re.compile(r"^(\[[^\]\n]*\] )?Error: (.*(?:\n\1?  .*)*)", re.MULTILINE)
_MOST_CHANNELS = 8


def train(cluster: PathLike | None = None, **settings: Value) -> dict[str, Any]:
    """Trains in one process, or on a `cluster` such as "1:2:0" or a cluster file. Returns the run's summary.json.

    The settings are the flags of `ps-trainer train`. Interrupting it saves a checkpoint, and the same call resumes.
    """
    name, words = ("launch", [os.fspath(cluster)]) if cluster else ("train", [])
    given = _parsed(name, words := [*words, *_flags(settings)])
    if not (given.train_files and given.checkpoint_dir):
        raise BadInput("train() needs train_files and checkpoint_dir.")
    _run([name, *words])
    try:
        return dict(json.loads(whole_content(given.checkpoint_dir / SUMMARY)))
    except FileNotFoundError:
        return {}  # the job was only submitted, or its folder is on another host


def evaluate(
    checkpoint_dir: PathLike | None, test_files: PathLike | Sequence[PathLike], **settings: Value
) -> dict[str, Any]:
    """Scores a run's best weights. Returns what `ps-trainer evaluate --json` prints, and takes its flags."""
    words = _flags({"checkpoint_dir": checkpoint_dir, "test_files": test_files, **settings, "json": True})
    _parsed("evaluate", words)
    return dict(json.loads(_run(["evaluate", *words], wants_output=True)))


def load(export_dir: PathLike, **settings: Value) -> "Model":
    """Opens an export of a speech recogniser. The settings are the decoder's flags of `ps-trainer transcribe`."""
    return Model(_parsed("transcribe", [*_flags({"export_dir": export_dir, **settings}), "audio"]))


class Model:
    """What `load` returns. It frees its temporary files when it is closed or dropped."""

    def __init__(self, settings: Settings) -> None:
        opened = ExitStack()
        self._recogniser = opened.enter_context(open_recogniser(settings))
        self.close = weakref.finalize(self, opened.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def transcribe(self, audio: PathLike) -> Transcript: ...

    @overload
    def transcribe(self, audio: NDArray[Any], sample_rate: int) -> Transcript: ...

    def transcribe(self, audio: PathLike | NDArray[Any], sample_rate: int | None = None) -> Transcript:
        """A file of any length, or samples with their rate: floats from -1 to 1, or signed integers."""
        is_file = isinstance(audio, str | os.PathLike)
        clip = Clip(os.fspath(audio)) if is_file else Clip("", samples=_mono(np.asarray(audio), sample_rate))  # type: ignore[arg-type]
        (transcript,) = self._recogniser.transcribe([clip])
        if transcript.error:
            raise BadInput(f"{transcript.error}. Check the file.")
        return transcript


def _mono(samples: NDArray[Any], rate: int | None) -> tuple[NDArray[np.float32], int]:
    if not rate or not 1000 <= rate <= 768_000:
        raise BadInput(f"The samples' rate is {rate}. Give it in hertz, as in transcribe(samples, 16000).")
    channels = np.atleast_2d(samples)
    channels = channels.T if len(channels) > channels.shape[1] else channels
    is_audio = samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)
    if not is_audio or samples.ndim not in (1, 2) or not samples.size or len(channels) > _MOST_CHANNELS:
        raise BadInput(
            f"The samples are {samples.dtype} of the shape {samples.shape}. "
            "Give floats, int16 or int32, for one recording."
        )
    scale = np.iinfo(samples.dtype).max + 1.0 if samples.dtype.kind == "i" else 1.0
    if not np.abs(channels := (channels / scale).astype(np.float32)).max() < 100:
        raise BadInput("The samples are far outside the range -1 to 1, or are not numbers. Scale them.")
    return mixed_down(channels, int(rate)), int(rate)


def _flags(settings: Mapping[str, Value]) -> list[str]:
    return [f"--{name}={text}" for name, value in settings.items() if value is not None for text in _texts(name, value)]


def _texts(name: str, value: Value) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield json.dumps(value)
    elif isinstance(value, list | tuple) and name in ("config", "augment"):
        yield from map(str, value or [""] * (name == "augment"))
    elif isinstance(value, list | tuple):
        if with_comma := [item for item in map(str, value) if "," in item]:
            raise BadInput(f"{name} has an entry with a comma, {with_comma[0]}, which no list can hold. Rename it.")
        yield ",".join(map(str, value))
    else:
        yield str(value).lower() if isinstance(value, bool) else str(value)


def _parsed(name: str, words: list[str]) -> Settings:
    """So that a mistake in a setting is raised at once."""
    settings: Settings = PROGRAM.commands[name].make_context(f"ps-trainer {name}", list(words)).obj.settings()
    return settings


def _run(words: list[str], *, wants_output: bool = False) -> str:
    """Its log is printed as it comes, because a notebook does not show what a child writes by itself."""
    package = str(Path(__file__).parents[1])
    # The user's own models are found as they are here.
    paths = os.pathsep.join([*(str(Path(path).absolute()) for path in sys.path), package])
    variables = os.environ | {"PYTHONPATH": paths, LAUNCHER_PID: str(os.getpid())}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        pipes = {"stdout": output, "stderr": subprocess.PIPE} if wants_output else pipes
        command = [sys.executable, "-m", "ps_trainer", *words]
        with subprocess.Popen(command, env=variables, encoding="utf-8", errors="replace", **pipes) as process:
            log = _relayed(process)
        output.seek(0)
        if not process.returncode:
            return output.read()
    error = _ERROR.search(log)
    message = error[2].replace(f"\n{error[1] or ''}", "\n") if error else log.strip().rpartition("\n")[2]
    if process.returncode == BadInput.exit_code:
        raise BadInput(message)
    raise Failure(
        message if error else f"The command ended with exit code {shell_exit_code(process.returncode)}. {message}"
    )


def _relayed(process: "subprocess.Popen[str]") -> str:
    """Its log from the first error on, or else its last line. An interrupt is passed on, and raised at its end."""
    stream, kept, interrupt = process.stdout or process.stderr, "", None
    assert stream
    while True:
        try:
            for line in stream:
                print(line, end="", flush=True)
                kept = kept + line if _ERROR.match(kept) else line
            break
        except KeyboardInterrupt as error:
            interrupt = error
            process.send_signal(signal.SIGINT)
    if interrupt:
        raise interrupt
    return kept
