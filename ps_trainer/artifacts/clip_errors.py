"""errors.json: each clip's errors in a run's final scores, so that two runs can be compared clip by clip."""

import json
from contextlib import suppress

from ps_trainer.analysis.errors import ClipErrors
from ps_trainer.artifacts.reading import ABSENT, whole_content
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.errors import check_format_version
from ps_trainer.storage.paths import Location

FORMAT_VERSION = 1

_NAME = "errors.json"


def keep_clip_errors(record: RunRecord, errors: ClipErrors) -> None:
    record.write_file(_NAME, json.dumps({"format_version": FORMAT_VERSION, **errors.model_dump()}) + "\n")


def read_clip_errors(folder: Location) -> ClipErrors | None:
    """A damaged file counts as missing, since `evaluate --against` can make the comparison without it."""
    with suppress(*ABSENT, ValueError, KeyError, TypeError, RecursionError):
        stored = json.loads(whole_content(folder / _NAME))
        check_format_version(stored["format_version"], FORMAT_VERSION, folder / _NAME)
        return ClipErrors.model_validate(stored)
    return None
