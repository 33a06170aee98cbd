"""Real platforms, on hosts of our own. scripts/install-test-platforms.sh installs their programs."""

import pytest

from tests.clusters.hosts import hosts_on_a_switch


@pytest.fixture
def hosts():
    with hosts_on_a_switch(2) as made:
        yield made
