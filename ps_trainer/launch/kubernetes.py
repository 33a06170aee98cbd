"""Manifests for Kubernetes: plain Jobs with a headless Service, or a Kubeflow TFJob."""

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ps_trainer.errors import Failure
from ps_trainer.launch.schemas import Kubernetes
from ps_trainer.launch.tools import GENERATED, run_tool, write_generated
from ps_trainer.processes import STOP_DEADLINE_SECONDS
from ps_trainer.report import console

Resource = dict[str, Any]

_PORT = 2222
_CONTAINER = "tensorflow"  # the only name that a TFJob gives TF_CONFIG to
_JOB_LABEL, _ROLE_LABEL = "ps-trainer/job", "ps-trainer/role"
_IMAGES_GROUP = 1000  # the Dockerfile's user, who must be able to write to the volumes
_RESTARTS_A_POD = 10
_KUBECTL_SECONDS = 120


def manifest(cluster: Kubernetes, options: Sequence[str], *, chief_gpu: bool = False) -> str:
    counts = {job: count for job, count in {"chief": 1, "ps": cluster.ps, "worker": cluster.workers}.items() if count}
    gpus = {"chief": int(chief_gpu), "ps": 0, "worker": cluster.gpus_per_worker}
    pods = {job: _pod(cluster, job, options, gpus[job]) for job in counts}
    work = [_tfjob(cluster, counts, pods)] if cluster.kind == "tfjob" else _jobs(cluster, counts, pods)
    resources = [_network_policy(cluster), *work]  # the policy first, so that no port is ever open to other pods
    return f"{GENERATED}\n{yaml.dump_all(resources, Dumper=_Dumper, sort_keys=False, width=2**30).rstrip()}"


def submit(cluster: Kubernetes, text: str) -> int:
    write_generated(path := Path(f"{cluster.name}.k8s.yaml"), text)
    create = ["kubectl", "create", "--filename", str(path)]
    if not shutil.which("kubectl"):
        console.say(f"Wrote {path}. kubectl is not on the PATH, so submit it from elsewhere: {shlex.join(create)}")
        return 0
    answer, delete = run_tool(create, _KUBECTL_SECONDS), f"`kubectl delete --filename {path}`"
    if answer.returncode:
        fix = f"{delete} removes what is there" if "AlreadyExists" in answer.stderr else "Correct the cluster file"
        raise Failure(f"Kubernetes refused {path}. {fix}.\n{answer.stderr.strip()}")
    within = f" --namespace {cluster.namespace}" if cluster.namespace else ""
    follow = f"kubectl logs --follow{within} --selector {_JOB_LABEL}={cluster.name},{_ROLE_LABEL}=chief"
    console.say(f"{answer.stdout.strip()}\n`{follow}` shows the run, and {delete} stops it.")
    return 0


def _resource(cluster: Kubernetes, version: str, kind: str, name: str, spec: Resource) -> Resource:
    metadata = _present(name=name, namespace=cluster.namespace, labels={_JOB_LABEL: cluster.name})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _network_policy(cluster: Kubernetes) -> Resource:
    own = {"podSelector": {"matchLabels": {_JOB_LABEL: cluster.name}}}
    spec = {**own, "policyTypes": ["Ingress"], "ingress": [{"from": [own]}]}
    return _resource(cluster, "networking.k8s.io/v1", "NetworkPolicy", cluster.name, spec)


def _tfjob(cluster: Kubernetes, counts: dict[str, int], pods: dict[str, Resource]) -> Resource:
    names = {"chief": "Chief", "ps": "PS", "worker": "Worker"}
    replicas = {
        names[job]: {"replicas": count, "restartPolicy": "ExitCode", "template": pods[job]}
        for job, count in counts.items()
    }
    spec = {"runPolicy": {"cleanPodPolicy": "Running"}, "tfReplicaSpecs": replicas}
    return _resource(cluster, "kubeflow.org/v1", "TFJob", cluster.name, spec)


def _jobs(cluster: Kubernetes, counts: dict[str, int], pods: dict[str, Resource]) -> list[Resource]:
    name = cluster.name
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {_JOB_LABEL: name},
        "ports": [{"name": "grpc", "port": _PORT}],
    }
    addresses = {job: [f"{name}-{job}-{index}.{name}:{_PORT}" for index in range(n)] for job, n in counts.items()}
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    # A role that reports an error is not run again. One that was evicted, or stopped with an evicted chief, always is.
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [143]}},
        {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [1, 2]}},
    ]
    resources = [_resource(cluster, "v1", "Service", name, service)]
    for job, count in counts.items():
        tf_config = json.dumps({"cluster": addresses, "task": {"type": job, "index": "?"}})
        pods[job]["spec"] |= {"restartPolicy": "Never", "subdomain": name}
        pods[job]["spec"]["containers"][0].setdefault("env", []).extend(
            [
                {"name": "TASK_INDEX", "valueFrom": index},
                {"name": "TF_CONFIG", "value": tf_config.replace('"?"', "$(TASK_INDEX)")},
            ]
        )
        spec = {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            "backoffLimitPerIndex": _RESTARTS_A_POD,
            "podFailurePolicy": {"rules": rules},
            "template": pods[job],
        }
        resources.append(_resource(cluster, "batch/v1", "Job", f"{name}-{job}", spec))
    return resources


def _pod(cluster: Kubernetes, job: str, options: Sequence[str], gpus: int) -> Resource:
    requests = getattr(cluster, f"{job}_resources") | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    limits = {name: amount for name, amount in requests.items() if name != "cpu"}  # a CPU limit only throttles
    names = [f"volume-{number}" for number in range(len(cluster.volumes))]
    container = _present(
        name=_CONTAINER,
        image=cluster.image,
        command=["ps-trainer", "train"],
        args=[_literal(option) for option in options],
        env=[{"name": name, "value": _literal(value)} for name, value in cluster.env.items()],
        envFrom=[{"secretRef": {"name": name}} for name in cluster.secrets],
        ports=[{"name": "tfjob-port", "containerPort": _PORT}],
        resources=_present(requests=requests, limits=limits),
        volumeMounts=[{"name": name, "mountPath": at} for name, at in zip(names, cluster.volumes, strict=True)],
    )
    spec = _present(
        containers=[container],
        volumes=[{"name": name, **_volume(each)} for name, each in zip(names, cluster.volumes.values(), strict=True)],
        nodeSelector=cluster.worker_nodes if job == "worker" else None,
        serviceAccountName=cluster.service_account,
        securityContext={"fsGroup": _IMAGES_GROUP, "fsGroupChangePolicy": "OnRootMismatch"},
        terminationGracePeriodSeconds=STOP_DEADLINE_SECONDS + 10,
    )
    return {"metadata": {"labels": {_JOB_LABEL: cluster.name, _ROLE_LABEL: job}}, "spec": spec}


def _volume(source: str) -> Resource:
    kind, _, name = source.partition(":")
    if kind == "nfs":
        server, _, path = name.partition(":/")
        return {"nfs": {"server": server, "path": f"/{path}"}}
    return {"hostPath": {"path": name}} if kind == "host" else {"persistentVolumeClaim": {"claimName": name}}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and reads $$ as $."""
    return text.replace("$", "$$")


def _present(**fields: Any) -> Resource:
    return {name: value for name, value in fields.items() if value}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """kubectl's YAML reads `y` and `1e3` as other things than PyYAML does, so only plain words go unquoted."""
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if re.fullmatch(r"[A-Za-z][\w./-]+", text) else '"'
    )


_Dumper.add_representer(str, _represent_text)
