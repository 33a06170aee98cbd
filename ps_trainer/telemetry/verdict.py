"""Finding a run's bottleneck, and saying in one sentence which setting to change."""

from typing import Literal

from pydantic import BaseModel

from ps_trainer.telemetry.scaling import WORTHWHILE_GAIN, speed_up
from ps_trainer.telemetry.time_split import TimeSplit

Limit = Literal["compute", "input", "network", "ps", "worker", "evaluation", "checkpoints", "waiting"]

_BOTTLENECK_SHARE = 0.2  # of the workers' time
_STRAGGLER_RATIO = 2.0  # times as long as the fastest worker takes for a second of audio
_PS_BUSY_SHARE = 0.5  # of the time that a worker spends on the network. With less, the ps too waits for the link
_LEAST_PS_LOAD = 0.3  # cores
_LOCKSTEP = ("sync", "allreduce")

_SENTENCES: dict[Limit, str] = {
    "compute": "Computing limits the run, at {share:.0%} of the workers' time: {compute_fix}.",
    "input": "Input limits the run, as the workers spend {share:.0%} of their time waiting for batches: put "
    "--cache_dir on a fast local disk, or use less --augment.",
    "network": "The network limits the run, as the workers spend {share:.0%} of their time exchanging weights: "
    "{network_fix}.",
    "ps": "An overloaded ps limits the run, as the workers spend {share:.0%} of their time on pulls and pushes while "
    "ps {busiest} works or queues for a core: give it cores of its own, add a ps, or {network_fix}.",
    "evaluation": "Evaluation limits the run, as the workers stand idle for it {share:.0%} of the time: raise "
    "--validation_step, set --limit_dev, or in a cluster set --chief_gpu.",
    "checkpoints": "Checkpoints limit the run, as the workers stand idle for them {share:.0%} of the time: raise "
    "--checkpoint_secs if it is shorter than an epoch, or put --checkpoint_dir on a faster disk{snapshot_fix}.",
    "waiting": "Waiting limits the run, as the workers spend {share:.0%} of their time between steps: {waiting_fix}.",
}
_LOCKSTEP_WAITING_FIX = "raise --accumulation_steps or use --scheme local, since batches differ in length"
_NETWORK_FIXES = {"local": "raise --local_steps or lower --local_bits, though rounds also lengthen as a run goes on"}
_WAITING_FIXES = {
    "async": "raise --train_batch_size, since steps and epochs this short are mostly scheduling",
    "local": "raise --local_steps, though rounds also lengthen as a run goes on",
}


class Verdict(BaseModel):
    limit: Limit
    sentence: str


def find_bottleneck(split: TimeSplit, scheme: str) -> Verdict | None:
    """None until a step has been timed."""
    if not split.of_all_workers.audio_seconds:
        return None
    # A slow worker comes first, because its input and the others' waiting would otherwise take the blame.
    if straggler := _straggler(split, scheme):
        return straggler
    share, limit = max((share, limit) for limit, share in _time_lost(split).items())
    if share < _BOTTLENECK_SHARE:
        share, limit = split.of_all_workers.shares()["compute"], "compute"
    load, busiest = max(((load, index) for index, load in split.ps_load.items()), default=(0.0, 0))
    if limit == "network" and load > max(_LEAST_PS_LOAD, _PS_BUSY_SHARE * share) and scheme != "allreduce":
        limit = "ps"
    sentence = _SENTENCES[limit].format(
        share=share,
        busiest=busiest,
        compute_fix=_compute_fix(split, scheme),
        network_fix=_NETWORK_FIXES.get(scheme, "use --scheme local"),
        waiting_fix=_WAITING_FIXES.get(scheme, _LOCKSTEP_WAITING_FIX),
        snapshot_fix=", or use --scheme local, which pulls no snapshots" if split.ps_load and scheme != "local" else "",
    )
    return Verdict(limit=limit, sentence=sentence)


def _compute_fix(split: TimeSplit, scheme: str) -> str:
    if steps := split.run_steps:
        workers = len(split.workers)
        if (gain := speed_up(scheme, 2 * workers, steps) / speed_up(scheme, workers, steps)) < WORTHWHILE_GAIN:
            return (
                f"more workers would not help, since with only {steps / workers:,.0f} steps each, twice as many would "
                f"reach the same error {gain:.1f} times as soon, so use faster ones or a lower --train_batch_size"
            )
    return "to go faster, add workers or GPUs, or lower --n_hidden or raise --frozen_layers of a pretrained model"


def _time_lost(split: TimeSplit) -> dict[Limit, float]:
    """To each cause, as a share of the workers' time."""
    shares, longest = split.of_all_workers.shares(), max(each.seconds for each in split.workers.values())
    evaluation = min(shares["waiting"], split.chief.idled_by_evaluation / longest)
    checkpoints = min(shares["waiting"], split.chief.idled_by_checkpoints / longest)
    return {
        "input": shares["input"],
        "network": shares["network"],
        "evaluation": evaluation,
        "checkpoints": checkpoints,
        "waiting": shares["waiting"] - evaluation - checkpoints,
    }


def _straggler(split: TimeSplit, scheme: str) -> Verdict | None:
    timed = {index: each for index, each in split.workers.items() if each.audio_seconds and each.compute}
    paces = {index: (each.input + each.compute) / each.audio_seconds for index, each in timed.items()}
    if not paces or (times := max(paces.values()) / min(paces.values())) < _STRAGGLER_RATIO:
        return None
    index, total = max(paces, key=paces.__getitem__), split.of_all_workers
    slow = timed[index]
    lost = (slow.input + slow.compute) * (1 - 1 / times)
    lost += min(total.waiting, lost * (len(timed) - 1))
    if slow.input > slow.compute:
        cause, fix = "input", "put its --cache_dir on a fast local disk"
    else:
        cause, fix = "computing", "see what else runs on its machine"
    if scheme in _LOCKSTEP:
        fix += ", use --scheme local, or use --scheme sync with more --backup_workers"
    else:
        fix += f", since --scheme {scheme} already gives it fewer batches"
    sentence = (
        f"Worker {index} limits the run, as its {cause} makes it {times:.1f} times as slow as the fastest: {fix}."
    )
    return Verdict(limit="worker", sentence=sentence) if lost / total.seconds >= _BOTTLENECK_SHARE else None
