"""What the cost model predicts for clusters too large to measure. docs/benchmarks.md gives the assumptions."""

from dataclasses import replace

import harness
import plots

from ps_trainer.config.settings import Settings
from ps_trainer.schemes import auto
from ps_trainer.schemes.cost_model import Costs
from ps_trainer.schemes.local.tuning import round_growth

GIGABIT = 0.94e9 / 8  # after the packets' headers
EPOCH_BATCHES = 17_500  # 1,000 hours, in batches of 16 clips of 13 s


def cluster(workers: int, gpus: int, ps: int, link: float) -> Costs:
    """`deepspeech` at its default width, in float16."""
    return Costs(
        workers=workers,
        parameter_servers=ps,
        weights=47_200_000,
        pull_bytes=2,
        message_bits=2.125,
        step_seconds=0.4,
        slowest_seconds=0.4,
        spread=0.25,
        epoch_steps=EPOCH_BATCHES / workers / gpus,
        bandwidth=min(ps, workers) * link,
        latency=0.003,
        round_growth=round_growth(Settings(), workers),
    )


def shares(costs: Costs) -> dict[str, float]:
    local = costs.local(auto.shortest_good_round(costs))
    return {"local": local, "async": costs.asynchronous(), "sync": costs.synchronous(), "allreduce": costs.all_reduce()}


def local_from_the_start(costs: Costs, epochs: int = 30) -> float:
    """With the short rounds of the run's beginning."""
    return replace(costs, run_steps=epochs * costs.epoch_steps).local_from_the_start(auto.shortest_good_round(costs))


# Workers, GPUs on each, ps tasks, and a link's bytes a second. gRPC is taken to get 20 Gbit/s out of InfiniBand.
CLUSTERS = {"6 x 2 GPUs, gigabit, 1 ps": (6, 2, 1, GIGABIT), "32 x 6 GPUs, InfiniBand, 8 ps": (32, 6, 8, 20e9 / 8)}
rows = []
for name, shape in CLUSTERS.items():
    for slower in (0.25, 1, 4):
        costs = cluster(*shape)
        costs = replace(costs, step_seconds=slower * costs.step_seconds, slowest_seconds=slower * costs.step_seconds)
        choice = auto.choose(costs, Settings(), {})
        chosen = f"local, K = {choice.local_steps}" if choice.local_steps else choice.scheme
        figures = (local_from_the_start(costs), *shares(costs).values())
        rows.append([name, f"{costs.step_seconds:g}", *(f"{share:.0%}" for share in figures), chosen])
harness.print_table(["cluster", "seconds a step", "local, first 30 epochs", *plots.COLOURS, "auto"], rows)

with plots.figure("projections", panels=len(CLUSTERS)) as panels:
    for axes, (name, (most, *rest)) in zip(panels, CLUSTERS.items(), strict=True):
        counts = range(1, most + 1)
        curves = [shares(cluster(workers, *rest)) for workers in counts]
        for scheme, colour in plots.COLOURS.items():
            axes.plot(counts, [100 * each[scheme] for each in curves], color=colour, label=scheme)
        axes.set(title=f"Projection: {name}", xlabel="workers", ylim=(0, 100))
    panels[0].set(ylabel="% of ideal speed")
    panels[0].legend()
