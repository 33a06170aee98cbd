from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cluster.hardware import Hardware
from ps_trainer.cluster.spec import Address, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.schemes import auto
from ps_trainer.schemes.cost_model import Costs

MEGABIT = 1e6 / 8
TWO_CORES = Costs(
    workers=2,
    parameter_servers=1,
    weights=1_770_000,
    pull_bytes=4,
    message_bits=2.125,
    step_seconds=0.35,
    slowest_seconds=0.35,
    spread=0.3,
    epoch_steps=26,
    bandwidth=100 * MEGABIT,
    latency=0.003,
)
MODELS = [Costs.asynchronous, Costs.synchronous, Costs.all_reduce, lambda costs: costs.local_from_the_start(20)]
any_costs = st.builds(
    lambda **changes: replace(TWO_CORES, **changes),
    workers=st.integers(1, 64),
    parameter_servers=st.integers(1, 8),
    weights=st.integers(1, 10**9),
    epoch_steps=st.floats(1, 10**6),
    run_steps=st.floats(1, 10**7),
    epochs_to_validate=st.integers(1, 9),
    spread=st.floats(0, 1),
    bandwidth=st.floats(1e5, 1e11),
)


def choose(settings=None, **changes):
    return auto.choose(replace(TWO_CORES, **changes), settings or Settings(), {})


@pytest.mark.parametrize(
    ("changes", "scheme"),
    [
        ({}, "local"),
        ({"bandwidth": 100_000 * MEGABIT}, "async"),
        ({"bandwidth": 100_000 * MEGABIT, "orthogonalising": 2e10}, "sync"),  # async would queue for Muon on the ps
        ({"bandwidth": 10**6 * MEGABIT, "workers": 12, "parameter_servers": 12, "spread": 0.02}, "sync"),
        (
            {"bandwidth": 10**6 * MEGABIT, "workers": 12, "parameter_servers": 12, "spread": 0.02, "run_steps": 500},
            "local",
        ),
        ({"bandwidth": 100_000 * MEGABIT, "workers": 12, "spread": 0.02, "slowest_seconds": 1.0}, "local"),
        ({"bandwidth": 1000 * MEGABIT, "workers": 12}, "local"),
    ],
)
def test_the_choice_follows_the_link_and_the_workers(changes, scheme):
    choice = choose(**changes)
    assert choice.scheme == scheme
    assert (choice.local_steps is not None) == (scheme == "local")


def test_the_reason_gives_the_measurements():
    assert "a step takes 350 ms and the link carries 100 Mbit/s" in choose().why
    assert "async loses accuracy on 12 workers" in choose(workers=12).why


def test_a_slower_link_gets_longer_rounds_unless_the_user_names_their_length():
    fast, slow = (choose(epoch_steps=10**4, bandwidth=speed * MEGABIT).local_steps for speed in (200, 10))
    assert 1 < fast < slow
    assert choose(Settings(local_steps=3)).local_steps == 3


def test_muon_gets_finer_messages_where_the_link_has_room_and_no_more_overlap_than_hides_them():
    muon = Settings(optimizer="muon", local_steps=20)
    fast, slow = (choose(muon, epoch_steps=10**4, bandwidth=speed * MEGABIT) for speed in (200, 5))
    assert [(each.local_bits, each.local_overlap_steps) for each in (fast, slow)] == [(4, 1), (2, 5)]
    assert choose(Settings(optimizer="muon", local_bits=2)).local_bits == choose().local_bits == 2


@given(any_costs, st.sampled_from(MODELS))
def test_no_scheme_beats_the_ideal_and_a_faster_link_never_hurts(costs, model):
    assert 0 < model(costs) <= model(replace(costs, bandwidth=2 * costs.bandwidth)) * (1 + 1e-9) <= 1 + 1e-9


@given(any_costs)
def test_async_is_never_faster_than_its_pushes_allow(costs):
    steps_a_second = costs.workers * costs.asynchronous() / costs.step_seconds
    assert steps_a_second * 4 * costs.weights <= costs.bandwidth


def test_new_ports_are_the_same_cluster_and_new_hosts_or_devices_are_not():
    def describe(host="a", port=1, devices=1):
        cluster = Cluster({Role("ps"): Address("p", port), Role("worker"): Address(host, port)})
        return auto.describe(cluster, Hardware(kind="GPU", devices=devices, precision="float16"))

    assert describe(port=2) == describe() not in (describe(host="b"), describe(devices=2))
