"""The manifests are checked against the published schemas, and their pods run as processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from ps_trainer.cli.main import main
from ps_trainer.launch.kubernetes import manifest
from ps_trainer.launch.schemas import Kubernetes
from tests.clusters.hosts import hosts_on_a_switch
from tests.platforms.kubernetes import pods
from tests.platforms.runs import assert_exported, one_epoch

EVERY_KEY = {
    "image": "example.com/ps-trainer:1",
    "namespace": "speech",
    "gpus_per_worker": 2,
    "env": {"A": "1e3"},
    "service_account": "trainer",
    "secrets": ["keys"],
    "image_pull_secrets": ["registry"],
    "tolerations": ["dedicated=speech:NoSchedule", "example.com/spot"],
    "worker_nodes": {"pool": "gpu"},
    "ps_resources": {"cpu": "500m", "memory": "1Gi"},
    "volumes": {"/a": "pvc:data", "/b": "nfs:files:/export", "/c": "host:/scratch"},
}


def check_against_kubeflow(value, kind):
    """Kubeflow's client is generated from the TFJob's OpenAPI schema, and keeps its fields and types."""
    from kubeflow.training import models

    if entries := re.fullmatch(r"dict\(str, (\w+)\)", kind):
        for entry in value.values():
            check_against_kubeflow(entry, entries[1])
    elif kind == "V1PodTemplateSpec":
        kubernetes_validate.validate(
            {"apiVersion": "v1", "kind": "PodTemplate", "template": value}, "1.33", strict=True
        )
    elif kind.startswith("Kubeflow"):
        model = getattr(models, kind)
        types = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
        for field, entry in value.items():
            check_against_kubeflow(entry, types[field])
    else:
        assert type(value).__name__ == ("dict" if kind == "V1ObjectMeta" else kind)


@pytest.mark.parametrize("kind", ["jobs", "tfjob"])
def test_a_manifest_with_every_key_follows_the_schemas_and_admits_only_its_own_pods(kind):
    *others, policy = resources = list(yaml.safe_load_all(manifest(Kubernetes(kind=kind, **EVERY_KEY), ["--epochs=1"])))
    for resource in resources:
        if resource["kind"] == "TFJob":
            check_against_kubeflow(resource, "KubeflowOrgV1TFJob")
        else:
            kubernetes_validate.validate(resource, "1.33", strict=True)
    owners = others[0]["spec"]["tfReplicaSpecs"].values() if kind == "tfjob" else [job["spec"] for job in others[:3]]
    _, ps, worker = templates = [owner["template"] for owner in owners]
    own = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": own}]}]
    assert all(own["matchLabels"].items() <= template["metadata"]["labels"].items() for template in templates)
    assert ps["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    assert worker["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert [each["kind"] for each in others[-2:]] == ["Service" if kind == "jobs" else "TFJob", "Secret"]
    assert ps["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert worker["spec"]["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "dedicated", "operator": "Equal", "value": "speech", "effect": "NoSchedule"},
        {"key": "example.com/spot", "operator": "Exists"},
    ]
    assert ps["spec"]["tolerations"] == worker["spec"]["tolerations"][1:]
    assert [pod.variables.get("PS_TRAINER_GPUS") for pod in pods(resources)] == [None, None, "2", "2"]


@pytest.fixture
def kubectl(tmp_path, monkeypatch):
    """A stand-in on the PATH. Returns the words and the standard input of its last call."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "kubectl").write_text(f'#!/bin/sh\necho "$*" > {folder}/words; cat > {folder}/given\n')
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return lambda: ((folder / "words").read_text(), (folder / "given").read_text())


LAUNCH = ["launch", "cluster.yaml", "--train_files=s3://a/b.csv", "--checkpoint_dir=s3://a/run"]


@pytest.mark.parametrize("kind", ["jobs", "tfjob"])
def test_each_job_has_a_key_and_a_name_of_its_own_and_only_kubectl_sees_the_key(kubectl, capsys, kind):
    Path("cluster.yaml").write_text(f"launcher: kubernetes\nimage: ours\nkind: {kind}")
    seen = set()
    for _ in range(2):
        assert main(LAUNCH) == 0
        (words, given), said = kubectl(), capsys.readouterr().out
        policy, secret, *_ = created = list(yaml.safe_load_all(given))
        ((key, job),) = {(pod.variables["PS_TRAINER_KEY"], pod.variables["PS_TRAINER_JOB"]) for pod in pods(created)}
        assert (policy["kind"], secret["kind"], len(key)) == ("NetworkPolicy", "Secret", 64)
        assert key not in words + said + (written := Path("ps-trainer.k8s.yaml").read_text())
        assert [each["metadata"] for each in yaml.safe_load_all(written)] == [
            each["metadata"] for each in created[::-1]
        ]
        assert re.search("logs .*--tail=-1.*--cascade=foreground && kubectl delete --filename", said, re.DOTALL)
        seen |= {key, job}
    assert len(seen) == 4
    assert main([*LAUNCH, "--trust_network"]) == 0 and not re.search("Secret|_KEY", kubectl()[1])


def test_a_dry_run_holds_no_key_and_its_comment_gives_the_pods_one(kubectl, capsys):
    Path("cluster.yaml").write_text("launcher: kubernetes\nimage: ours\nnamespace: speech")
    assert main([*LAUNCH, "--dry-run"]) == 0
    resources = list(yaml.safe_load_all(text := capsys.readouterr().out))
    assert not any("PS_TRAINER_KEY" in pod.variables for pod in pods(resources))
    subprocess.run(re.search("^#(.*kubectl.*)", text, re.MULTILINE)[1], shell=True, check=True)
    (words, patch), secret = kubectl(), resources[-2]
    assert words == f"patch secret {secret['metadata']['name']} --namespace speech --patch-file /dev/stdin\n"
    secret |= json.loads(patch)
    assert {len(pod.variables["PS_TRAINER_KEY"]) for pod in pods(resources)} == {44}

    Path("cluster.yaml").write_text("launcher: kubernetes\nimage: ours\nenv: {PS_TRAINER_KEY: mine-alone}")
    assert main([*LAUNCH, "--dry-run"]) == 2 and "mine-alone" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(("kind", "workers"), [("jobs", 2), pytest.param("tfjob", 1, marks=pytest.mark.slow)])
def test_the_pods_own_commands_train_to_an_export(processes, kubectl, speech, tmp_path, kind, workers):
    (tmp_path / "cluster.yaml").write_text(
        f"launcher: kubernetes\nkind: {kind}\nimage: ours\nworkers: {workers}\nvolumes:\n  {tmp_path}: pvc:runs"
    )
    processes.run("launch", "cluster.yaml", *one_epoch(speech, tmp_path))
    planned = pods(yaml.safe_load_all(kubectl()[1]))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with hosts_on_a_switch(len(planned), aliases=[pod.name for pod in planned]) as hosts:
        started = [
            processes.start(
                *pod.command,
                program=host.prefix,
                env=pod.variables | path | {"XDG_CONFIG_HOME": str(tmp_path / pod.name)},
            )
            for pod, host in zip(planned, hosts, strict=True)
        ]
        for process in started:
            process.wait()
    assert_exported(tmp_path, workers)


def test_the_manifest_is_written_and_handed_to_kubectl(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("cluster.yaml").write_text("launcher: kubernetes\nimage: ours")
    words = LAUNCH
    assert main(words) == 0 and re.search("not on the PATH.*\n.*create .* && .*patch secret", capsys.readouterr().out)
    assert len(pods(yaml.safe_load_all(Path("ps-trainer.k8s.yaml").read_text()))) == 4

    Path("kubectl").write_text('#!/bin/sh\necho "Error from server (AlreadyExists): $(/bin/cat)" >&2; exit 1')
    Path("kubectl").chmod(0o755)
    assert main(words) == 1
    assert re.search("is there.*kubectl delete .*AlreadyExists.*key: .?\\(the key", capsys.readouterr().err, re.DOTALL)

    Path("ps-trainer.k8s.yaml").write_text("mine")
    assert (main(words), Path("ps-trainer.k8s.yaml").read_text()) == (2, "mine")
    for output in ("export_dir", "test_output_file", "summary_dir", "profile_dir"):
        assert main([*words, f"--{output}=out"]) == 2 and f"--{output} out would vanish" in capsys.readouterr().err
