"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from typing import Any

import jinja2

from ps_trainer import __version__
from ps_trainer.analysis.differences import aligned
from ps_trainer.analysis.errors import ClipErrors, Difference, Rate, compare
from ps_trainer.report import audio, charts, figures
from ps_trainer.report.timeline import timeline_of
from ps_trainer.telemetry import status as text
from ps_trainer.telemetry.errors import describe_interval, describe_unit
from ps_trainer.telemetry.run import Run
from ps_trainer.telemetry.scores import COUNTS, clip_name, describe_scores, score_label
from ps_trainer.telemetry.time_split import PARTS
from ps_trainer.terminal import console


def render(runs: Sequence[Run], errors: Sequence[ClipErrors | None] = (), *, with_audio: bool = False) -> str:
    """`errors` are those of each run, where it has kept them."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ps_trainer.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": console.size,
        "duration": console.duration,
        "scores": describe_scores,
        "score_label": score_label,
        "setting": _setting,
        "interval": describe_interval,
        "unit": describe_unit,
        "clip_name": clip_name,
        "data_url": audio.as_data_url,
    }
    environment.globals |= {"charts": charts, "figures": figures, "text": text, "parts": PARTS}
    environment.globals |= {"timeline_of": timeline_of, "aligned": aligned, "counts": COUNTS, "with_audio": with_audio}
    values = {"runs": runs, "differing": _differing(runs), "paired": _paired(runs, errors), "version": __version__}
    page = environment.get_template("page.html").render(values)
    return page.encode(errors="backslashreplace").decode()  # a file's name need not be Unicode


def _paired(runs: Sequence[Run], errors: Sequence[ClipErrors | None]) -> list[tuple[Run, dict[Rate, Difference]]]:
    """Each later run against the first, where the two were scored on the same clips."""
    first = errors[0] if errors else None
    each = ((run, compare(own, first)) for run, own in zip(runs[1:], errors[1:], strict=False) if own and first)
    return [(run, differences) for run, differences in each if differences]


def _differing(runs: Sequence[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if any(run.settings.get(name) != runs[0].settings.get(name) for run in runs)]


def _setting(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
