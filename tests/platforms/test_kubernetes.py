"""No cluster runs here. The manifests are checked against the published schemas, and their pods run as processes."""

import os
import re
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
    policy, *others = resources = list(yaml.safe_load_all(manifest(Kubernetes(kind=kind, **EVERY_KEY), ["--epochs=1"])))
    for resource in resources:
        if resource["kind"] == "TFJob":
            check_against_kubeflow(resource, "KubeflowOrgV1TFJob")
        else:
            kubernetes_validate.validate(resource, "1.33", strict=True)
    owners = others[0]["spec"]["tfReplicaSpecs"].values() if kind == "tfjob" else [job["spec"] for job in others[1:]]
    _, ps, worker = templates = [owner["template"] for owner in owners]
    own = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": own}]}]
    assert all(own["matchLabels"].items() <= template["metadata"]["labels"].items() for template in templates)
    assert ps["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    assert worker["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}


@pytest.mark.parametrize(("kind", "workers"), [("jobs", 2), pytest.param("tfjob", 1, marks=pytest.mark.slow)])
def test_the_pods_own_commands_train_to_an_export(processes, speech, tmp_path, kind, workers):
    (tmp_path / "cluster.yaml").write_text(
        f"launcher: kubernetes\nkind: {kind}\nimage: ours\nworkers: {workers}\nvolumes:\n  {tmp_path}: pvc:runs"
    )
    text = processes.run("launch", "cluster.yaml", "--dry-run", *one_epoch(speech, tmp_path)).stdout
    planned = pods(yaml.safe_load_all(text))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with hosts_on_a_switch(len(planned), aliases=[pod.name for pod in planned]) as hosts:
        started = [
            processes.start(*pod.command, program=host.prefix, env=pod.variables | path)
            for pod, host in zip(planned, hosts, strict=True)
        ]
        for process in started:
            process.wait()
    assert_exported(tmp_path, workers)


def test_the_manifest_is_written_and_handed_to_kubectl(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("cluster.yaml").write_text("launcher: kubernetes\nimage: ours")
    words = ["launch", "cluster.yaml", "--train_files=s3://a/b.csv", "--checkpoint_dir=s3://a/run"]
    assert main(words) == 0 and "kubectl is not on the PATH" in capsys.readouterr().out
    assert len(pods(yaml.safe_load_all(Path("ps-trainer.k8s.yaml").read_text()))) == 4

    Path("kubectl").write_text('#!/bin/sh\necho "Error from server (AlreadyExists): $*" >&2; exit 1')
    Path("kubectl").chmod(0o755)
    assert main(words) == 1
    assert re.search("kubectl delete .*\n.*create --filename ps-trainer.k8s.yaml", capsys.readouterr().err)

    Path("ps-trainer.k8s.yaml").write_text("mine")
    assert (main(words), Path("ps-trainer.k8s.yaml").read_text()) == (2, "mine")
    for output in ("export_dir", "test_output_file", "summary_dir", "profile_dir"):
        assert main([*words, f"--{output}=out"]) == 2 and f"--{output} out would vanish" in capsys.readouterr().err
