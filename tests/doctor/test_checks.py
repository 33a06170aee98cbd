"""Each check passes when all is well, and names the fault and its fix when it is not."""

import shutil
import socket
from types import SimpleNamespace

import pytest

from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, Address, Cluster, Role
from ps_trainer.doctor import host, network
from tests.corpora import tiny_settings, write_manifest

WORKER = Role("worker")


def problems(findings):
    found = [finding for finding in findings if finding.status != "ok"]
    assert all(finding.fix for finding in found)
    return [f"{finding.status}: {finding.detail}" for finding in found]


def test_a_tensorflow_that_cannot_be_imported_is_named(monkeypatch, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('libcudart is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "libcudart is missing" in problems([host.installation()])[0]


@pytest.mark.parametrize(
    ("seen", "listed", "has_driver", "status"),
    [
        (0, None, False, "ok"),
        (0, None, True, "failed"),
        (0, "", True, "ok"),
        (0, "-1", True, "ok"),
        (1, "0,1", True, "failed"),
        (2, "0,1", True, "ok"),
    ],
)
def test_gpus_that_tensorflow_misses_are_noticed(tmp_path, seen, listed, has_driver, status):
    environment = {} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}
    assert host.gpus(seen, environment, tmp_path if has_driver else tmp_path / "none").status == status


def test_each_role_checks_the_paths_that_it_needs(speech, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e10))
    manifest = write_manifest(tmp_path / "train.csv", [("gone.wav", "go")])
    settings = tiny_settings(speech, train_files=[manifest], dev_files=["no.csv"], checkpoint_dir=manifest / "run")
    clips, dev, folder = problems(host.data_and_disks(CHIEF, settings))
    assert "cannot read 1 of 1 clips" in clips and "train.csv, line 2" in clips
    assert "--dev_files: cannot read no.csv" in dev and "is not a folder" in folder
    assert problems(host.data_and_disks(WORKER, settings)) == [clips]
    assert not list(host.data_and_disks(Role("ps"), settings))


def test_a_corpus_folder_is_checked_for_the_set_that_training_would_take(speech, tmp_path):
    write_manifest(tmp_path / "train.csv", [(f"{speech}/clips/train-000.ogg", "go")])
    findings = host.data_and_disks(CHIEF, tiny_settings(speech, train_files=[tmp_path], dev_files=[tmp_path]))
    assert problems(each for each in findings if each.check == "data") == [
        f"failed: {tmp_path} has no dev set, only train"
    ]


def test_a_task_that_knows_of_no_other_has_none_to_reach():
    assert network.reachability(WORKER, Cluster({WORKER: Address("127.0.0.1", 1)}), "async", 0) == []


@pytest.mark.parametrize(("free", "status"), [(1e6, "failed"), (1e9, "warning"), (1e10, "ok")])
def test_a_disk_that_is_filling_up_is_named(speech, monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert list(host.data_and_disks(WORKER, tiny_settings(speech)))[-1].status == status


def test_a_port_in_use_is_named():
    address = Address("127.0.0.1", free_ports(1)[0])
    assert not problems([network.port(WORKER, address)])
    with socket.create_server(address):
        assert "cannot listen on port" in problems([network.port(WORKER, address)])[0]


def test_an_empty_label_in_a_name_does_not_resolve():
    assert problems([network.name("localhost"), network.name("no..name")]) == ["failed: no..name does not resolve"]


@pytest.mark.parametrize(
    ("own", "other", "problem"),
    [
        ("10.0.0.1", "10.0.0.2", None),
        ("localhost", "localhost", None),
        ("localhost", "10.0.0.2", "failed: localhost:1 is a loopback address"),
        ("172.17.0.1", "10.0.0.2", "warning: 172.17.0.1:1 is on the container bridge docker0"),
        ("10.0.0.3", "10.0.0.2", "warning: 10.0.0.3:1 is not an address of this host"),
    ],
)
def test_addresses_that_other_hosts_cannot_use_are_named(monkeypatch, own, other, problem):
    interfaces = {"eth0": [SimpleNamespace(address="10.0.0.1")], "docker0": [SimpleNamespace(address="172.17.0.1")]}
    monkeypatch.setattr(network.psutil, "net_if_addrs", lambda: interfaces)
    cluster = Cluster({WORKER: Address(own, 1), Role("ps"): Address(other, 2)})
    assert [each[: len(problem)] for each in problems(network.addresses(WORKER, cluster))] == [problem] * bool(problem)
