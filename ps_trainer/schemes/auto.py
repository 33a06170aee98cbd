"""--scheme auto: measure the cluster, and take the scheme that should reach a given error soonest."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Final

import tensorflow as tf

from ps_trainer.artifacts.state import SchemeChoice
from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import Cluster
from ps_trainer.config.settings import Settings
from ps_trainer.data.corpus import Corpus
from ps_trainer.engine.backend import Backend
from ps_trainer.engine.link import measure_link
from ps_trainer.engine.parameters import Parameters
from ps_trainer.engine.timing import batch_frames
from ps_trainer.optim.muon import Muon, multiplications
from ps_trainer.schemes.cost_model import Costs
from ps_trainer.schemes.local.codec import Codec
from ps_trainer.schemes.local.tuning import round_growth
from ps_trainer.tasks.base import Task
from ps_trainer.telemetry.scaling import speed_up

_MOST_ASYNC_WORKERS = 4  # with more, staleness costs accuracy
_WORTHWHILE_SPEEDUP = 1.05  # local rounds its messages, so it has to be clearly sooner
_MOST_LOCAL_STEPS = 200
_FINER_BITS: Final = 4  # with which Muon loses less than with 2
_NEAR_ENOUGH = 0.98  # of the speed of the longest rounds


def describe(cluster: Cluster, hardware: Hardware) -> dict[str, Any]:
    """What a choice holds for. Ports are left out, because a launcher picks new ones each time."""
    hosts = {job: [cluster.addresses[role].host for role in cluster.roles(job)] for job in ("ps", "worker")}
    return {**hosts, "hardware": hardware.model_dump(exclude={"nccl_gpu"})}


def measure(settings: Settings, task: Task, corpus: Corpus, backend: Backend, step_seconds: Sequence[float]) -> Costs:
    """`step_seconds` is what each worker timed for itself."""
    frames, parameters = batch_frames(task, corpus), Parameters(task.weight_specs, settings)
    weights, seconds = parameters.trained_size, statistics.harmonic_mean(step_seconds) * settings.accumulation_steps
    epoch_steps = max(1.0, len(frames) / backend.workers / backend.hardware.devices / settings.accumulation_steps)
    matrices = [spec for spec in parameters.trained.values() if isinstance(parameters.optimisers[spec.group], Muon)]
    run_steps = min(settings.epoch_limit * epoch_steps, (settings.time_limit or math.inf) / seconds)
    return Costs(
        workers=backend.workers,
        parameter_servers=backend.parameter_servers,
        weights=weights,
        pull_bytes=tf.as_dtype(backend.hardware.precision).size,
        message_bits=8 * Codec((weights,), settings.local_bits).nbytes / weights,
        step_seconds=seconds,
        slowest_seconds=max(step_seconds) * settings.accumulation_steps,
        spread=float(frames.std() / frames.mean()),
        epoch_steps=epoch_steps,
        run_steps=run_steps,
        epochs_to_validate=settings.validation_step or math.ceil(run_steps / epoch_steps),
        orthogonalising=sum(multiplications(spec.shape) for spec in matrices),
        round_growth=round_growth(settings, backend.workers),
        **measure_link(backend)._asdict(),
    )


def choose(costs: Costs, settings: Settings, cluster: dict[str, Any]) -> SchemeChoice:
    shares = {"sync": costs.synchronous()}
    if costs.workers <= _MOST_ASYNC_WORKERS:
        shares["async"] = costs.asynchronous()
    local, local_costs = local_settings(costs, settings)
    steps = local["local_steps"]
    shares["local"] = local_costs.local_from_the_start(steps, overlap=settings.local_overlap)
    all_steps = costs.workers * costs.run_steps
    gains = {name: share * speed_up(name, costs.workers, all_steps) for name, share in shares.items()}
    scheme = max(gains, key=lambda name: gains[name] / (_WORTHWHILE_SPEEDUP if name == "local" else 1))

    chosen = f"local, with rounds of up to {steps} steps" if scheme == "local" else scheme
    others = " and ".join(f"{gain:.1f} for {name}" for name, gain in gains.items() if name != scheme)
    why = (
        f"Chose {chosen}: a step takes {1000 * costs.step_seconds:,.0f} ms and the link carries "
        f"{8 * costs.bandwidth / 1e6:,.0f} Mbit/s, so expect {shares[scheme]:.0%} of ideal speed, and the same error "
        f"{gains[scheme]:.1f} times as soon as in one process, against {others}"
        f"{'' if 'async' in shares else f'; async loses accuracy on {costs.workers} workers'}."
    )
    local = local if scheme == "local" else {"local_steps": None}
    return SchemeChoice(scheme=scheme, **local, why=why, cluster=cluster, measured=asdict(costs))


def local_settings(costs: Costs, settings: Settings) -> tuple[dict[str, Any], Costs]:
    """The rounds that lose least accuracy for about the best speed, and the costs with their messages."""
    overlap, bits = settings.local_overlap, settings.local_bits
    steps = settings.local_steps or shortest_good_round(costs, overlap=overlap)
    if settings.optimizer == "muon" and "local_bits" not in settings.model_fields_set:
        finer = replace(costs, message_bits=costs.message_bits + _FINER_BITS - bits)
        if finer.local(steps, overlap=overlap) >= _NEAR_ENOUGH * costs.local(steps, overlap=overlap):
            costs, bits = finer, _FINER_BITS
    return {"local_steps": steps, "local_bits": bits, "local_overlap_steps": costs.steps_for_a_transfer}, costs


def shortest_good_round(costs: Costs, *, overlap: bool = True) -> int:
    shares = {steps: costs.local(steps, overlap=overlap) for steps in range(1, _MOST_LOCAL_STEPS + 1)}
    good_enough = _NEAR_ENOUGH * max(shares.values())
    return min(steps for steps, share in shares.items() if share >= good_enough)
