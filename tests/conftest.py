import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from ps_trainer.terminal import console
from ps_trainer.tf_setup import start_tensorflow
from tests import corpora
from tests.processes import Processes

# A cloud client that a test forgets to point at a server finds no credentials, no metadata server and no service.
NO_CLOUD = {
    **dict.fromkeys(("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL"), "http://127.0.0.1:9"),
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"), os.devnull),
    **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "GCSFS_NO_TELEMETRY"), "true"),
}

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the full matrix")
    parser.addoption("--all-platforms", action="store_true", help="fail a launcher's test instead of skipping it")


def pytest_configure(config):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TF_CONFIG", "AWS_"))}
    start_tensorflow(gpus=False)
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.zeros([1])
    # The processes that tests start must set TensorFlow up for themselves, as they do for a user.
    os.environ.clear()
    os.environ.update(inherited, CUDA_VISIBLE_DEVICES="", **NO_CLOUD)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needs_a_program = item.path.parent.name == "platforms" or item.path.name in ("test_clients.py", "test_reference.py")
    if (
        report.skipped
        and item.config.getoption("--all-platforms")
        and needs_a_program
        and "CORPORA" not in str(report.longrepr)
    ):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]
    # Files that start processes go first, so that no core idles at the end while another finishes a long test.
    long_files = {item.path for item in items if "processes" in item.fixturenames}
    items.sort(key=lambda item: item.path not in long_files)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_key(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ.pop("PS_TRAINER_KEY", None)


@pytest.fixture(autouse=True)
def _own_variables():
    """A command that runs in this process sets TensorFlow's variables, and the console's."""
    with mock.patch.dict(os.environ), mock.patch.object(console, "_output_is_data", False):
        yield


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A folder with a few of the demo's clips, as train.csv, dev.csv and test.csv."""
    return corpora.copy_demo(tmp_path_factory.mktemp("speech"))


@pytest.fixture(scope="session")
def real_corpora():
    if not os.environ.get("PS_TRAINER_CORPORA"):
        pytest.skip("PS_TRAINER_CORPORA is not set")
    return Path(os.environ["PS_TRAINER_CORPORA"])


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
