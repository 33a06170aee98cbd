"""The flags that belong to a command and not to a run, and so are no keys of a --config file."""

from typing import Literal

from pydantic import Field
from pydantic.fields import FieldInfo

from ps_trainer.config.settings import ExportFormat, Group, Stored


class CommandOptions(Group):
    """Those that several commands share."""

    config: list[str] = Field(
        [],
        description="A recipe's name, or a YAML file whose keys are these options. "
        "Flags override files, and later files override earlier ones.",
    )
    dry_run: bool = Field(False, description="Print what would be run or submitted, and start nothing.")
    as_json: bool = Field(False, alias="json", description="Print only JSON on standard output.")
    follow: bool = Field(False, description="Keep showing the run until it ends.")
    threshold: float | None = Field(
        None, description="The lowest cosine similarity that counts as the same speaker. Defaults to the export's."
    )

    @classmethod
    def by_flag(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}


class JoinOptions(CommandOptions):
    port: int = Field(
        0, ge=0, le=65535, description="The port on which the cluster reaches this worker. 0 is any free one."
    )


class SplitOptions(CommandOptions):
    output_dir: Stored | None = Field(None, description="The folder for train.csv, dev.csv and test.csv.")
    by: Literal["speaker", "text", "recording"] | None = Field(
        None, description="What no two sets may share. Defaults to the speaker, if there are enough."
    )
    dev: float = Field(0.1, ge=0, lt=1, description="The dev set's share of the audio.")
    test: float = Field(0.1, ge=0, lt=1, description="The test set's share of the audio.")


class RankOptions(CommandOptions):
    rows: int = Field(40, ge=0, description="How many of the most doubtful rows to list. 0 means all.")


class BuildOptions(CommandOptions):
    output: Stored | None = Field(None, description="The ARPA file to write.")
    order: int | None = Field(None, ge=1, le=6, description="The longest n-gram. Defaults to 3 words or 6 characters.")
    keep_held_out: bool = Field(False, description="Use the dev and test text too, for a model that is not scored.")


class EvaluateOptions(CommandOptions):
    against: Stored | None = Field(None, description="Another run's folder, to compare with clip by clip.")


class ExportOptions(CommandOptions):
    format: ExportFormat = Field(
        "savedmodel",
        description="Also write the model for LiteRT (tflite), DeepSpeech's clients, ONNX or transformers.",
    )


class TranscribeOptions(CommandOptions):
    word_times: bool = Field(False, description="Print each word's start and end time, in seconds.")
    format: Literal["srt", "vtt", "textgrid", "eaf", "csv"] | None = Field(
        None, description="Write subtitles, or a file for Praat or ELAN, for each recording. csv writes one manifest."
    )
    output_dir: Stored | None = Field(None, description="The folder for those files. Defaults to the current one.")
    min_confidence: float = Field(0.8, ge=0, le=1, description="csv: list only utterances of at least this confidence.")


class ReportOptions(CommandOptions):
    output: Stored | None = Field(None, description="The file to write. Defaults to report.html in the first folder.")
    audio: bool = Field(
        False, description="Put the worst samples' audio in the page, where anyone who has it can listen."
    )
