"""The settings schema. Each field is a YAML key, a flag and an entry in --help, where each class is a section.

A description that starts with a name and a colon applies only to that task, model, scheme or launcher.
"""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ps_trainer.config import augmentations, durations, sizes
from ps_trainer.storage.paths import Location, is_url, locate


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def split_pairs(value: object) -> object:
    """`name=value,name=value`, where a value may be a list with commas of its own; or a JSON object."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        try:
            pairs = list(json.loads(value).items())
        except (ValueError, RecursionError):
            raise ValueError("expected name=value,name=value or a JSON object") from None
    else:
        pairs = [tuple(map(str.strip, pair.split("=", 1))) for pair in re.split(r",(?=[\w\s-]++=)", value) if pair]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("expected name=value,name=value")
    return {name.replace("-", "_"): item for name, item in pairs}


def _expand_home(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not value.strip() or "\0" in value:
        raise ValueError("expected a path")
    if "://" in value:
        raise ValueError("expected a path on this machine")
    return os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _location(value: object) -> Location:
    if isinstance(value, Location):
        return value
    if not isinstance(value, str) or ("://" in value and not re.match(r"(gs|s3)://[^/]", value)):
        raise ValueError("expected a path, gs://BUCKET/PATH or s3://BUCKET/PATH")
    return locate(value if is_url(value) else str(_expand_home(value)))


def _none_if_empty(value: object) -> object:
    return None if value == "" else value


def _whole_number(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def expecting(expected: str, holds: Callable[[Any], object]) -> AfterValidator:
    """Refuses a value for which the rule does not hold, and says what was expected."""

    def check(value: object) -> object:
        if not holds(value):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _one_of(*names: str) -> AfterValidator:
    expected = f"{', '.join(names)} or package.module:factory"
    return expecting(expected, lambda name: name in names or re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ps-trainer"


UserPath = Annotated[Path, BeforeValidator(_expand_home)]
Stored = Annotated[Location, PlainValidator(_location), PlainSerializer(str, str)]
Paths = Annotated[list[Stored], BeforeValidator(_split_commas)]
CommaList = Annotated[list[str], BeforeValidator(_split_commas)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(durations.seconds_in), PlainSerializer(durations.written, str)]
Size = Annotated[int, Field(ge=0), BeforeValidator(sizes.bytes_in), PlainSerializer(sizes.written, str)]
Precision = Literal["float32", "bfloat16", "float16"]
ExportFormat = Literal["savedmodel", "tflite", "deepspeech", "onnx", "transformers"]
Options = TypeVar("Options", bound=BaseModel)

LONGEST_RECORDING_SECONDS = 4 * 3600
PRETRAINED_MODELS = ("wav2vec2", "whisper")
_TASKS, _MODELS = ["asr", "speaker"], ["deepspeech", "bilstm", "conv", "glu", "ge2e"]
_SHORT_FRAMES = {"feature_win_len": 25.0, "feature_win_step": 10.0}
_DEFAULTS_BY_MODEL: dict[str, dict[str, float]] = {
    "bilstm": {"n_hidden": 256},
    "conv": {"n_hidden": 256, "n_layers": 10},
    "glu": {"n_hidden": 128, "n_layers": 6, "kernel_size": 9, "frame_stride": 2, **_SHORT_FRAMES},
    "ge2e": {"n_hidden": 768, "n_layers": 3},
}
_SPEAKER_DEFAULTS = {  # the GE2E paper's
    "task": "speaker",
    "model": "ge2e",
    **_SHORT_FRAMES,
    "train_batch_size": 64,
    "clip_norm": 3.0,
    "best_by": "eer",
}


class Group(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )


class DataSettings(Group):
    """Data"""

    train_files: Paths = Field([], description="Manifests or corpus folders to train on, separated by commas.")
    dev_files: Paths = Field([], description="Manifests to validate on after each epoch.")
    test_files: Paths = Field([], description="Manifests to score the exported weights on.")
    metrics_files: Paths = Field([], description="More manifests to score at each validation, for information only.")
    tier: CommaList = Field(
        [], description="The tiers of ELAN or Praat files that hold the transcripts, with commas. * matches any text."
    )
    dev_trials: Stored | None = Field(None, description="speaker: a list of dev pairs to score, instead of all pairs.")
    test_trials: Stored | None = Field(None, description="speaker: a list of test pairs to score.")
    limit_train: int = Field(0, ge=0, description="Train on a random sample of this many rows. 0 means all.")
    limit_dev: int = Field(0, ge=0, description="Validate on a fixed sample of this many rows. 0 means all.")
    limit_test: int = Field(0, ge=0, description="Test on a fixed sample of this many rows. 0 means all.")
    max_duration: float = Field(
        120.0, gt=0, le=LONGEST_RECORDING_SECONDS, description="Skip training and dev clips over this many seconds."
    )
    augment: Annotated[
        list[Annotated[str, AfterValidator(augmentations.checked)]], BeforeValidator(augmentations.split_forms)
    ] = Field([], description="Augmentations of the training set, such as speed or noise[p=0.5,snr=20~10]. Repeatable.")
    alphabet_config_path: Stored | None = Field(
        None, description="A file with one label on each line. Defaults to the training text's characters."
    )
    cache_dir: UserPath = Field(
        default_factory=_default_cache_dir,
        description="The feature cache, which processes may share. Defaults to ~/.cache/ps-trainer.",
    )
    cache_limit: Size | None = Field(
        None, description="The most that the feature cache may hold, such as 50GB. Defaults to half of the free space."
    )
    strict: bool = Field(False, description="Stop at any unusable row instead of skipping it.")


class ModelSettings(Group):
    """Model (a checkpoint resumes only with the same values)"""

    task: Annotated[str, _one_of(*_TASKS)] = Field(
        "asr",
        examples=_TASKS,
        description="asr (speech recognition), speaker (verification), or your own package.module:factory.",
    )
    model: Annotated[str, _one_of(*_MODELS, *PRETRAINED_MODELS)] = Field(
        "deepspeech",
        examples=_MODELS,
        description="deepspeech, bilstm, conv or glu; for speaker, ge2e or conv. Or your own package.module:factory.",
    )
    pretrained: Annotated[str | None, BeforeValidator(_none_if_empty)] = Field(
        None, description="Fine-tune this wav2vec 2.0 or Whisper model: its name on Hugging Face, or its folder."
    )
    tune: Literal["all", "lora"] = Field(
        "all", description="pretrained: train the model's own weights, or only low-rank adapters beside them."
    )
    lora_rank: int = Field(16, ge=1, le=1024, description="pretrained: the rank of the adapters of --tune lora.")
    model_settings: Annotated[dict[str, JsonValue], BeforeValidator(split_pairs)] = Field(
        {}, description="Settings that the model or task declares itself, as name=value,name=value."
    )
    n_hidden: int = Field(2048, ge=1, description="Hidden width. bilstm, conv: 256; glu: 128; ge2e: 768.")
    n_layers: int = Field(2, ge=1, le=100, description="Depth, except of deepspeech. conv: 10; glu: 6; ge2e: 3.")
    embedding_size: int = Field(256, ge=1, description="speaker: the size of an embedding, and of ge2e's projections.")
    crop_frames: int = Field(
        160,
        ge=1,
        le=3000,
        description="speaker: the approximate length of training crops, and the length of ge2e's windows.",
    )
    kernel_size: Annotated[int, expecting("an odd number", lambda size: size % 2)] = Field(
        11, ge=1, le=255, description="conv, glu: the odd width of each convolution, in frames. 9 for glu."
    )
    frame_stride: int = Field(
        1, ge=1, le=8, description="conv, glu: the input frames for each output frame. 2 for glu."
    )
    relu_clip: float = Field(20.0, gt=0, description="deepspeech: the upper limit of the clipped ReLU.")
    layer_norm: bool = Field(False, description="deepspeech: apply layer normalisation after each clipped ReLU.")
    audio_sample_rate: int = Field(16000, ge=4000, le=192000, description="Audio is resampled to this rate, in Hz.")
    feature_win_len: float = Field(32.0, ge=5, le=1000, description="The analysis window, in milliseconds. 25 for glu.")
    feature_win_step: float = Field(
        20.0, ge=1, le=1000, description="Hop between windows, in milliseconds. 10 for glu."
    )
    letter_case: Literal["keep", "lower", "upper", "fold"] = Field(
        "keep", description="Convert the transcripts' letter case. fold is Unicode case folding."
    )
    punctuation: Literal["keep", "remove"] = Field(
        "keep", description="remove drops punctuation and noise tags, but keeps marks that are part of a word."
    )
    language: str | None = Field(
        None,
        description="The transcripts' language code, such as tr, for its letter case and for a pretrained model.",
    )

    def options(self, schema: type[Options]) -> Options:
        """A task's or model's own settings, as the pydantic model that it declares."""
        flags = self.model_fields_set & ModelSettings.model_fields.keys()
        values = self.model_dump(include=flags) | self.model_settings
        return schema.model_validate({name: value for name, value in values.items() if name in schema.model_fields})

    @model_validator(mode="wrap")
    @classmethod
    def _defaults_by_model(cls, values: dict[str, Any], validate: ModelWrapValidatorHandler[Self]) -> Self:
        is_speaker = values.get("task", "speaker" if values.get("model") == "ge2e" else None) == "speaker"
        usual = {name: value for name, value in _SPEAKER_DEFAULTS.items() if is_speaker and name in cls.model_fields}
        usual |= _DEFAULTS_BY_MODEL.get(str((usual | values).get("model")), {})
        settings = validate(usual | values)
        settings.model_fields_set.intersection_update(values)  # a default does not count as set by the user
        return settings

    @field_validator("frame_stride")
    @classmethod
    def _check_frame_stride(cls, stride: int, known: ValidationInfo) -> int:
        if stride > 1 and known.data.get("model") in ("deepspeech", "bilstm", "ge2e"):
            raise ValueError("only --model conv and glu join frames")
        return stride


class TrainingSettings(Group):
    """Training"""

    epochs: int = Field(75, ge=1, description="Total epochs of the run, including those before a resume.")
    time_limit: Duration | None = Field(
        None, description="The run's total time, such as 20m or 8h, with the test and export. It replaces --epochs."
    )
    auto_size: bool = Field(
        False,
        description="glu, pretrained: choose the batch, and glu's size and augmentation, from the corpus and the time.",
    )
    train_batch_size: int = Field(
        16, ge=1, description="Utterances per batch on each device. --task speaker counts speakers, default 64."
    )
    utterances_per_speaker: int = Field(10, ge=2, description="speaker: clips of each speaker in a batch.")
    batch_frames: int | None = Field(
        None,
        ge=1,
        description="The most frames in a batch, with padding. Defaults to 40 s per clip. Not for --task speaker.",
    )
    optimizer: Literal["adamw", "muon"] = Field(
        "adamw", description="muon trains the hidden layers' matrices with Muon, and the other weights with AdamW."
    )
    learning_rate: float = Field(
        0.001, gt=0, description="The learning rate at the peak of the schedule. A pretrained model has its own."
    )
    lr_schedule: Literal["constant", "cosine", "trapezoid"] = Field(
        "constant", description="cosine decays the rate to zero by the end. trapezoid holds it first, then lowers it."
    )
    warmup_epochs: float = Field(0.0, ge=0, description="Warm the rate up from zero over this many epochs.")
    reduce_lr_on_plateau: bool = Field(False, description="Lower the rate when the dev loss no longer improves.")
    plateau_epochs: int = Field(10, ge=1, description="A plateau is this many epochs without a --es_min_delta gain.")
    plateau_reduction: float = Field(0.1, gt=0, le=1, description="Each plateau multiplies the rate by this.")
    beta1: float = Field(0.9, ge=0, lt=1, description="Adam's decay rate for the first moment, and Muon's momentum.")
    beta2: float = Field(0.999, ge=0, lt=1, description="Adam's decay rate for the second moment.")
    epsilon: float = Field(1e-8, gt=0, description="Adam's epsilon, which prevents division by zero.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled weight decay, as in AdamW.")
    freeze: CommaList = Field(
        [], description="Layers or tensors that are not trained, separated by commas. * matches any text."
    )
    frozen_layers: int = Field(
        0,
        ge=0,
        description="pretrained: do not train this many of the first transformer layers, or what is below them.",
    )
    recompute: bool = Field(
        False,
        description="pretrained: compute each layer again in the backward pass, which saves memory and costs time.",
    )
    accumulation_steps: int = Field(1, ge=1, le=64, description="Accumulate gradients over this many batches.")
    clip_norm: float = Field(0.0, ge=0, description="Clip the gradient to this global norm. 0 is no clipping.")
    dropout_rate: float = Field(0.05, ge=0, lt=1, description="Dropout rate of the hidden layers.")
    dropout_rate2: float | None = Field(None, ge=0, lt=1, description="deepspeech: the dropout rate of layer 2.")
    dropout_rate3: float | None = Field(None, ge=0, lt=1, description="deepspeech: the dropout rate of layer 3.")
    dropout_rate6: float | None = Field(None, ge=0, lt=1, description="deepspeech: dropout rate after the LSTM.")
    random_seed: int = Field(4568, ge=0, lt=2**63, description="Seeds the weights, the batches and dropout.")
    precision: Literal["auto", Precision] = Field(
        "auto", description="The type to compute in. auto chooses by the devices and model, once for a run."
    )

    @property
    def total_epochs(self) -> int | None:
        """None if only the time ends the run."""
        return None if self.time_limit and "epochs" not in self.model_fields_set else self.epochs

    @property
    def epoch_limit(self) -> float:
        return self.total_epochs or math.inf


class StartSettings(Group):
    """Starting from a checkpoint"""

    load_checkpoint_dir: Stored | None = Field(
        None,
        description="Start a new run from the weights of this ps-trainer, DeepSpeech or Coqui STT checkpoint folder.",
    )
    load_train: Literal["auto", "best", "last", "init"] = Field(
        "auto", description="Which checkpoint to start from. auto means last, and init means random weights."
    )
    drop_source_layers: int = Field(
        0, ge=0, le=5, description="Reinitialise this many final layers of that model. A new alphabet needs at least 1."
    )
    more_epochs: int | None = Field(
        None, ge=1, description="Train this many more epochs, instead of to --epochs. A restarted job adds none."
    )
    train: bool = Field(True, description="With --notrain, or no --train_files, only test and export the checkpoint.")
    test: bool = Field(True, description="With --notest, --test_files is not scored.")
    one_shot_infer: Stored | None = Field(None, description="An audio file to transcribe at the end.")


class SchemeSettings(Group):
    """Distribution scheme"""

    scheme: Literal["auto", "async", "sync", "local", "allreduce"] = Field(
        "auto", description="How workers combine updates. auto measures the cluster and picks async, sync or local."
    )
    backup_workers: int = Field(0, ge=0, description="sync: do not wait for this many of the slowest workers.")
    lr_scaling: Literal["sqrt", "linear", "none"] = Field(
        "sqrt", description="sync, local, allreduce: how the learning rate grows with the number of workers."
    )
    local_steps: int | None = Field(
        None,
        ge=1,
        description="local: the most steps per worker between exchanges. Defaults to auto's choice, or 50.",
    )
    local_bits: Annotated[Literal[1, 2, 4, 8, 32], BeforeValidator(_whole_number)] = Field(
        2, description="local: quantise updates to this many bits a weight. 32 is uncompressed. auto may take 4."
    )
    outer_momentum: float | None = Field(
        None, ge=0, lt=1, description="local: the momentum on the ps. By default it suits the workers and optimiser."
    )
    local_overlap: bool = Field(True, description="local: in long rounds, overlap communication with training.")
    local_overlap_steps: int | None = Field(
        None, ge=1, description="local: the most steps that overlap with a transfer. auto takes as few as hide it."
    )


class EvaluationSettings(Group):
    """Evaluation"""

    dev_batch_size: int = Field(16, ge=1, description="Utterances in a batch of the dev set.")
    test_batch_size: int = Field(16, ge=1, description="Utterances in a batch of the test set.")
    best_by: Literal["loss", "wer", "cer", "eer", "error"] = Field(
        "loss", description="The dev score that picks the best epoch."
    )
    average_best: int = Field(
        1, ge=1, le=100, description="Test and export the mean weights of this many best epochs, unless dev gets worse."
    )
    validation_step: int = Field(
        1, ge=0, description="Validate every N epochs and after the last. 0 means only after the last."
    )
    early_stop: bool = Field(False, description="Stop when the dev loss no longer improves.")
    es_epochs: int = Field(25, ge=1, description="Early stopping's patience, in epochs.")
    es_min_delta: float = Field(0.05, ge=0, description="The least fall in dev loss that counts as an improvement.")
    es_steps: int | None = Field(
        None,
        ge=2,
        description="Stop early by DeepSpeech's older rule instead, which looks at this many recent dev losses.",
    )
    es_mean_th: float = Field(0.5, ge=0, description="--es_steps: a loss this close to the others' mean is flat.")
    es_std_th: float = Field(0.5, ge=0, description="--es_steps: flat losses have a standard deviation below this.")
    report_count: int = Field(5, ge=0, description="How many of the worst samples to show.")
    test_output_file: Stored | None = Field(None, description="A JSON file for every test sample's result.")


class DecoderSettings(Group):
    """Language model"""

    lm_binary_path: Annotated[Stored | None, BeforeValidator(_none_if_empty)] = Field(
        None, description="A KenLM model, ARPA or binary, or a DeepSpeech .scorer. Without it, decoding is greedy."
    )
    lm_unit: Literal["auto", "word", "character"] = Field(
        "auto", description="Whether the language model is of words or characters. auto checks its vocabulary."
    )
    lm_alpha: float | None = Field(None, ge=0, description="The language model's weight. Tuned on dev by default.")
    lm_beta: float | None = Field(None, description="A bonus for each word or character. Tuned on dev by default.")
    lm_alpha_max: float = Field(5.0, gt=0, description="Tuning tries --lm_alpha from 0 to this.")
    lm_beta_max: float = Field(5.0, gt=0, description="Tuning tries --lm_beta from minus this to plus this.")
    beam_width: int = Field(128, ge=1, le=100_000, description="How many hypotheses the beam search keeps.")
    cutoff_top_n: int = Field(40, ge=1, description="At each frame, try only this many of the likeliest labels.")
    cutoff_prob: float = Field(1.0, gt=0, le=1, description="The search tries labels up to this total probability.")


class OutputSettings(Group):
    """Checkpoints and export"""

    checkpoint_dir: Stored | None = Field(None, description="The folder for checkpoints and logs, on the chief.")
    checkpoint_secs: float = Field(600.0, gt=0, description="Seconds between checkpoints within an epoch.")
    max_to_keep: int = Field(5, ge=1, description="How many recent checkpoints to keep, besides the best.")
    load_evaluate: Literal["auto", "best", "last"] = Field(
        "auto", description="The checkpoint to test and export. auto is the best on dev, or the last with no dev set."
    )
    use_epoch: int | None = Field(None, ge=1, description="Test and export the checkpoint of this epoch instead.")
    export_dir: Stored | None = Field(None, description="The folder of the exported SavedModel. The chief writes it.")
    export_tflite: bool = Field(
        False, description="Also export for LiteRT. For deepspeech, this is the file that DeepSpeech's clients load."
    )
    export_file_name: str = Field(
        "output_graph", pattern=r"^\w[\w.+ -]*$", description="The base name of the files for DeepSpeech's clients."
    )
    export_beam_width: int = Field(500, ge=1, le=100_000, description="DeepSpeech's clients' default beam width.")
    n_steps: int = Field(16, ge=1, le=256, description="How many frames DeepSpeech's clients process at a time.")


class WatchSettings(Group):
    """Monitoring"""

    summary_dir: Stored | None = Field(
        None, description="The folder for TensorBoard events. Defaults to tensorboard in --checkpoint_dir."
    )
    profile_dir: UserPath | None = Field(
        None, description="Each worker records a TensorFlow profile here, on its own machine."
    )
    profile_steps: int = Field(10, ge=1, le=1000, description="How many steps a profile covers.")


class CardSettings(Group):
    """Model card (stored in export.json)"""

    export_model_name: str | None = Field(None, description="The model's name.")
    export_model_version: str | None = Field(None, description="The model's version.")
    export_description: str | None = Field(None, description="What the model is, and what it was trained on.")
    export_language: str | None = Field(None, description="The model's language.")
    export_license: str | None = Field(None, description="The model's licence.")
    export_author_id: str | None = Field(None, description="The model's author.")
    export_contact_info: str | None = Field(None, description="How to reach the author.")
    export_min_ds_version: str | None = Field(None, description="The oldest DeepSpeech client that the model is for.")
    export_max_ds_version: str | None = Field(None, description="The newest DeepSpeech client that the model is for.")


class ClusterSettings(Group):
    """Cluster (the host flags override TF_CONFIG, which overrides mpirun and srun)"""

    ps_hosts: CommaList = Field([], description="host:port of each ps, separated by commas.")
    worker_hosts: CommaList = Field([], description="host:port of each worker, separated by commas.")
    chief_host: str | None = Field(None, description="host:port of the chief. Without it, worker 0 runs the chief too.")
    chief_port: int = Field(0, ge=0, le=65535, description="The port of a chief that worker 0 runs. 0 is any free one.")
    job_name: Literal["ps", "chief", "worker"] | None = Field(None, description="This process's role.")
    task_index: int = Field(0, ge=0, description="This process's index in its role's host list, from 0.")
    num_ps: int = Field(1, ge=1, le=1000, description="mpirun, srun: how many ranks also run a ps.")
    network_interface: CommaList = Field(
        [], description="mpirun: the network interface between the hosts. If its name varies, list all, with commas."
    )
    base_port: int | None = Field(
        None,
        ge=1,
        le=65000,
        description="srun: the first port to use on each node. By default it is derived from the job's number.",
    )
    startup_timeout: float = Field(300.0, gt=0, description="Seconds to wait for a task that does not answer.")
    trust_network: bool = Field(
        False, description="Use no cluster key and no encryption. Whoever reaches a task's port can run code as you."
    )
    chief_gpu: bool = Field(False, description="Let a cluster's chief evaluate on a GPU.")
    cpu_devices: int = Field(
        1, ge=1, le=64, description="Split a worker's CPU into logical devices, to try the multi-GPU path without GPUs."
    )


class Settings(
    ClusterSettings,
    CardSettings,
    WatchSettings,
    OutputSettings,
    DecoderSettings,
    EvaluationSettings,
    SchemeSettings,
    StartSettings,
    TrainingSettings,
    ModelSettings,
    DataSettings,
):
    def values_of(self, *groups: type[Group]) -> dict[str, Any]:
        """The groups' values, as JSON types."""
        return self.model_dump(mode="json", include={name for group in groups for name in group.model_fields})

    def with_stored(self, values: dict[str, Any]) -> Self:
        """These settings, overridden by the ones that a checkpoint or an export was made with."""
        return self.model_validate({**self.given(), **values})

    def given(self) -> dict[str, Any]:
        """The values that were set explicitly."""
        return self.model_dump(include=self.model_fields_set)


GROUPS: tuple[type[Group], ...] = Settings.__bases__[::-1]  # in the order of --help, and of the fields
