import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cluster.discovery import find_membership
from ps_trainer.cluster.spec import CHIEF, Address, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput

JOBS = {"ps": ["a:1"], "worker": ["b:1", "c:1"]}


def find(jobs=JOBS, job="worker", index=0, **settings):
    tf_config = json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})
    return find_membership(Settings(**settings), {"TF_CONFIG": tf_config})


@pytest.mark.parametrize("environment", [{}, {"TF_CONFIG": ""}, {"TF_CONFIG": "{}"}])
def test_no_cluster_means_one_process(environment):
    assert find_membership(Settings(), environment) == (None, [CHIEF])


def test_worker_0_runs_the_chief_only_when_none_is_listed():
    cluster, roles = find(chief_port=77)
    assert (roles, cluster.addresses[CHIEF]) == ([CHIEF, Role("worker", 0)], ("b", 77))
    assert find(index=1).roles == [Role("worker", 1)]
    assert find({**JOBS, "chief": ["d:1"]}).roles == [Role("worker", 0)]


def test_host_flags_win_over_tf_config():
    cluster, roles = find(ps_hosts="x:1, y:1", worker_hosts="z:1", job_name="ps", task_index=1)
    assert (roles, cluster.as_jobs()) == ([Role("ps", 1)], {"ps": ["x:1", "y:1"], "worker": ["z:1"]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": 2}, "lists 2 worker task(s)"),
        ({"index": "one"}, "must have the form"),
        ({"job": "chief"}, "lists 0 chief task(s)"),
        ({"job": "workers"}, "Did you mean worker?"),
        ({"jobs": {"worker": ["b:1"]}}, "at least one ps"),
        ({"jobs": {**JOBS, "ps": "a:1"}}, "ps must be a list"),
        ({"jobs": {**JOBS, "ps": ["a"]}}, "'a' is not an address"),
        ({"jobs": {**JOBS, "ps": ["a:70000"]}}, "not an address"),
        ({"jobs": {**JOBS, "ps": ["b:1"]}}, "ps 0 and worker 0 are both at b:1"),
        ({"chief_port": 1}, "chief and worker 0 are both at b:1"),
        ({"ps_hosts": "a:1"}, "Add --worker_hosts and --job_name"),
        ({"jobs": {"ps": ["a:1"]}, "job": "ps"}, "at least one worker"),
    ],
)
def test_a_wrong_cluster_is_explained(arguments, message):
    with pytest.raises(BadInput) as error:
        find(**arguments)
    assert message in str(error.value)


def test_allreduce_needs_no_ps():
    flags = {"worker_hosts": "y:1,z:1", "job_name": "worker", "task_index": 1}
    assert find(**flags, scheme="allreduce").cluster.as_jobs() == {"worker": ["y:1", "z:1"]}


def test_malformed_json_is_placed():
    with pytest.raises(BadInput, match="line 1, column 2"):
        find_membership(Settings(), {"TF_CONFIG": "{cluster: {}}"})


@given(st.ip_addresses().map(str), st.integers(1, 65535))
def test_addresses_survive_being_written(host, port):
    assert Address.parse(str(Address(host, port)), "") == (host, port)
