"""The commands, and the options that each one takes. The first line of a summary is also shown in their list."""

import click

from ps_trainer import __version__
from ps_trainer.cli import command_options as own
from ps_trainer.cli.options import completer
from ps_trainer.cli.parsing import Command
from ps_trainer.config.settings import CardSettings, ClusterSettings, DecoderSettings, ModelSettings, Settings
from ps_trainer.config.shipped import shipped

_ALL = ("config", *Settings.model_fields)
_SET_BY_LAUNCHER = {*ClusterSettings.model_fields} - {"startup_timeout", "trust_network", "chief_gpu", "cpu_devices"}
_LAUNCH = ("dry_run", *(name for name in _ALL if name not in _SET_BY_LAUNCHER))
_CHOICE = ("load_evaluate", "use_epoch", "best_by", "average_best")
# A DeepSpeech checkpoint holds neither its alphabet nor its sample rate.
_MODEL = ("alphabet_config_path", *ModelSettings.model_fields)
_CHECKPOINT = ("config", "checkpoint_dir", "load_checkpoint_dir", *_CHOICE, *_MODEL)
_CACHE = ("cache_dir", "cache_limit")
_DEV = (
    "dev_files",
    "tier",
    "dev_trials",
    "dev_batch_size",
    "limit_dev",
    "max_duration",
    "batch_frames",
    "strict",
    *_CACHE,
)
_TEST = ("test_files", "test_trials", "test_batch_size", "limit_test", "report_count", "test_output_file")
_EXPORT = ("export_dir", "export_tflite", "export_file_name", "export_beam_width", "n_steps")
_SPELLING = ("letter_case", "punctuation", "language", "alphabet_config_path")
_DECODER = tuple(DecoderSettings.model_fields)

_CLUSTER = click.Argument(
    ["cluster"], False, metavar="[P:W:G|CLUSTER.yaml]", shell_complete=completer([*shipped("cluster")], or_a_file=True)
)


def _files(name: str, count: int = -1, *, required: bool = True, metavar: str | None = None) -> click.Argument:
    return click.Argument([name], required, nargs=count, metavar=metavar, shell_complete=completer([]))


_CHECK = Command(
    "check",
    "data_check:check_data",
    "Read every row and clip as train would, and list those that it would skip.\n"
    "Name the training, dev and test files in that order, or give train's own options.",
    ("json", *_ALL),
    _files("files", required=False, metavar="[TRAIN [DEV [TEST]]]"),
)
_SPLIT = Command(
    "split",
    "data_split:split",
    "Divide a corpus into train.csv, dev.csv and test.csv, so that the scores are those of new speech.",
    ("config", "tier", "task", "random_seed", "max_duration", "strict"),
    _files("files", metavar="FILE..."),
    required="--output_dir D",
    own=own.SplitOptions,
)
_RANK = Command(
    "rank",
    "data_rank:rank",
    "List the training rows whose transcripts a run's model believes least.\n"
    "With no files, it ranks those that the run was trained on.",
    ("json", *_CHECKPOINT, "tier", "limit_train", "test_batch_size", "max_duration", "batch_frames", *_CACHE),
    _files("files", required=False, metavar="[FILE...]"),
    required="--checkpoint_dir D",
    own=own.RankOptions,
)
_BUILD = Command(
    "build",
    "lm_build:build",
    "Build an n-gram model for --lm_binary_path, from manifests or from text with a sentence on each line.\n"
    "With --checkpoint_dir, the text is normalised as in that run, and its dev and test text is kept out.",
    ("config", "checkpoint_dir", "dev_files", "test_files", "tier", "lm_unit", *_SPELLING),
    _files("files", metavar="FILE..."),
    required="--output F",
    own=own.BuildOptions,
)
_COMMANDS = (
    Command("demo", "launch:launch", "Train a small model on synthetic speech, and transcribe with it.", _LAUNCH),
    Command(
        "train",
        "train:train",
        "Run one role of a cluster, or the whole job in one process if no cluster is described.",
        _ALL,
        required="--train_files F --checkpoint_dir D",
    ),
    Command(
        "launch",
        "launch:launch",
        "Start a whole cluster, on this host or on others.\n"
        "P:W:G starts a chief, P ps tasks and W workers with G GPUs each on this host, and defaults to 1:2:0. "
        "With no data, it runs the demo. A cluster file or an MPI hostfile starts the cluster over ssh, on SLURM, "
        "Kubernetes or Vertex AI, or prints the command for each machine.",
        _LAUNCH,
        _CLUSTER,
    ),
    Command(
        "join",
        "join:join",
        "Make this machine a worker of the running cluster whose first ps is at that address.\n"
        "It needs the cluster key and its own copy of the training set, and takes all other settings from the cluster. "
        "Give --augment only where it names files that are elsewhere on this machine. Ctrl-C hands its work back.",
        ("train_files", "alphabet_config_path", "augment", *_CACHE, "profile_dir", "startup_timeout", "trust_network"),
        click.Argument(["address"], metavar="HOST:PORT"),
        required="--train_files F",
        own=own.JoinOptions,
    ),
    Command(
        "doctor",
        "doctor:doctor",
        "Check a cluster, and try a training step on it.\n"
        "With TF_CONFIG or the host flags, run it on every task in place of train. "
        "It waits 30 s for the other tasks, unless --startup_timeout is given.",
        ("json", *_ALL),
        _CLUSTER,
    ),
    click.Group(
        "data", [_SPLIT, _CHECK, _RANK], no_args_is_help=False, help="Split a corpus, check it, or rank its rows."
    ),
    click.Group("lm", [_BUILD], no_args_is_help=False, help="Build a language model, with `lm build`."),
    Command(
        "evaluate",
        "evaluate_export:evaluate",
        "Score a run's best weights, or a DeepSpeech checkpoint, on a test set.",
        ("json", *_CHECKPOINT, *_TEST, *_DEV, *_DECODER),
        required="--checkpoint_dir D --test_files F",
        own=own.EvaluateOptions,
    ),
    Command(
        "export",
        "evaluate_export:export",
        "Write a run's best weights, or a DeepSpeech checkpoint, as a SavedModel that takes raw audio.",
        (*_CHECKPOINT, *_EXPORT, *CardSettings.model_fields, *_DEV, *_DECODER),
        required="--checkpoint_dir D --export_dir E",
        own=own.ExportOptions,
    ),
    Command(
        "transcribe",
        "transcribe:transcribe",
        "Print the text of recordings, or write it as subtitles or for Praat or ELAN.\n"
        "It takes audio and video files, folders of them, and manifests.",
        ("json", "config", "export_dir", "tier", *(name for name in _DECODER if not name.endswith("_max"))),
        _files("inputs", metavar="AUDIO..."),
        required="--export_dir E",
        own=own.TranscribeOptions,
    ),
    Command(
        "align",
        "transcribe:align",
        "Find the time of each word of a known transcript.\n"
        "Give a recording and then its text file, or a manifest, or an annotated recording.",
        ("json", "config", "export_dir", "tier"),
        _files("inputs", metavar="AUDIO [TEXT]..."),
        required="--export_dir E",
        own=own.TranscribeOptions,
    ),
    Command(
        "embed",
        "speakers:embed",
        "Print the speaker embeddings of audio files, one line each.",
        ("json", "config", "export_dir"),
        _files("audio"),
        required="--export_dir E",
    ),
    Command(
        "verify",
        "speakers:verify",
        "Say whether two audio files are of the same speaker.",
        ("json", "threshold", "config", "export_dir"),
        _files("audio", 2, metavar="AUDIO AUDIO"),
        required="--export_dir E",
    ),
    Command(
        "status",
        "status:status",
        "Show whether a run is alive, its progress, its tasks and its bottleneck.",
        ("json", "follow"),
        _files("checkpoint_dir", 1),
    ),
    Command(
        "report",
        "report:report",
        "Write an HTML page about a run, or one that compares several.",
        argument=_files("checkpoint_dir"),
        own=own.ReportOptions,
    ),
    Command("key", "printing:key", "Print the cluster key, which every task needs. It is made on first use."),
    Command(
        "examples",
        "printing:examples",
        "List the shipped recipes and example clusters, or print one.",
        argument=click.Argument(["name"], False, shell_complete=completer([*shipped("recipe"), *shipped("cluster")])),
    ),
    Command(
        "completion",
        "printing:completion",
        'Print a script for tab completion. In bash: eval "$(ps-trainer completion bash)".',
        argument=click.Argument(["shell"], type=click.Choice(["bash", "zsh", "fish"])),
    ),
)

PROGRAM = click.Group(
    "ps-trainer",
    _COMMANDS,
    help="Train speech models on the machines you have.",
    epilog="`ps-trainer COMMAND --help` lists a command's options.",
    context_settings={"max_content_width": 120},
)
click.version_option(__version__, message="%(prog)s %(version)s")(PROGRAM)
