import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.config.sources import Given, overridden, validate
from ps_trainer.errors import BadInput


def settings(*layers):
    given = {}
    for layer in layers:
        given = overridden(given, {name: Given(value, f"--{name}") for name, value in layer.items()})
    return validate(Settings, given)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("90s", 90), ("20m", 1200), ("8h", 28800), ("2d", 172800), ("1h30m", 5400), ("1h 30min", 5400)],
        *[(" 1.5 Hours ", 5400), (".5h", 1800), ("20\xa0min", 1200), ("02:30:00", 9000), ("1-12:00:00", 129600)],
    ],
)
def test_a_time_is_read_as_people_type_it(text, seconds):
    assert settings({"time_limit": text}).time_limit == seconds


@pytest.mark.parametrize(
    "text", ["600", "1:30", "1h30", "1,5h", "-5m", "0s", "10ms", "h", "infs", "1e400s", "9" * 400 + "s"]
)
def test_an_ambiguous_or_impossible_time_is_refused(text):
    with pytest.raises(BadInput, match=r"--time_limit cannot be .*: expected"):
        settings({"time_limit": text})


@given(st.integers(1, 10**8))
def test_a_time_survives_being_stored(tenths):
    first = Settings(time_limit=tenths / 10)
    assert first.with_stored({}).time_limit == first.time_limit


@pytest.mark.parametrize(
    ("layers", "total"),
    [
        ([{"epochs": "9"}], 9),
        ([{"epochs": "9"}, {"time_limit": "1h"}], None),
        ([{"epochs": "9"}, {"time_limit": "1h", "epochs": "5"}], 5),
        ([{"time_limit": "1h"}, {"epochs": "5"}], 5),
    ],
)
def test_a_time_limit_replaces_a_recipes_epochs_but_not_the_users(layers, total):
    assert settings(*layers).total_epochs == total
