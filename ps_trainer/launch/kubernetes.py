"""Manifests for Kubernetes: plain Jobs with a headless Service, or a Kubeflow TFJob."""

import json
import re
import secrets
import shlex
import shutil
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from ps_trainer.cluster.key import KEY_VARIABLE, new_key
from ps_trainer.cluster.ranks import GPUS
from ps_trainer.errors import Failure
from ps_trainer.launch.schemas import TAINT, Kubernetes
from ps_trainer.launch.tools import GENERATED, JOB_VARIABLE, run_tool, write_generated
from ps_trainer.processes import STOP_DEADLINE_SECONDS
from ps_trainer.terminal import console

Resource = dict[str, Any]

_PORT = 2222
_CONTAINER = "tensorflow"  # the only name that a TFJob gives TF_CONFIG to
_JOB_LABEL, _ROLE_LABEL = "ps-trainer/job", "ps-trainer/role"
_IMAGES_GROUP = 1000  # the Dockerfile's user, who must be able to write to the volumes
_RESTARTS_PER_POD = 10
_KUBECTL_SECONDS = 120
_KEY_ENTRY = "key"
_GPU = "nvidia.com/gpu"  # the resource, and the taint of the nodes that have it


def manifest(
    cluster: Kubernetes, options: Sequence[str], *, chief_gpu: bool = False, trust_network: bool = False
) -> str:
    """Its Secret is empty, so that the file holds no key, and yet deletes the Secret.

    kubectl deletes in the file's order, so the work comes before what serves and guards it.
    """
    counts = {job: count for job, count in {"chief": 1, "ps": cluster.ps, "worker": cluster.workers}.items() if count}
    gpus = {"chief": int(chief_gpu), "ps": 0, "worker": cluster.gpus_per_worker}
    secret = None if trust_network else f"{cluster.name}-cluster-key"
    variables: list[Resource] = [{"name": JOB_VARIABLE, "value": f"{cluster.name}-{secrets.token_hex(8)}"}]
    if secret:
        variables.append({"name": KEY_VARIABLE, "valueFrom": {"secretKeyRef": {"name": secret, "key": _KEY_ENTRY}}})
    pods = {job: _pod(cluster, job, options, gpus[job], variables) for job in counts}
    work = [_tfjob(cluster, counts, pods)] if cluster.kind == "tfjob" else _jobs(cluster, counts, pods)
    resources = [*work, *([_resource(cluster, "v1", "Secret", secret, {})] if secret else []), _network_policy(cluster)]
    note = [
        "# Once this is created, the pods wait for a key. Give them one:",
        f"#   {_set_key_command(cluster, secret)}",
    ]
    return "\n".join([GENERATED, *(note if secret else []), _as_yaml(resources)])


def submit(cluster: Kubernetes, text: str) -> int:
    write_generated(path := Path(f"{cluster.name}.k8s.yaml"), text)
    resources, key = list(yaml.safe_load_all(text)), new_key()
    secret = next((each for each in resources if each["kind"] == "Secret"), None)
    if not shutil.which("kubectl"):
        then = f" && {_set_key_command(cluster, secret['metadata']['name'])}" if secret else ""
        console.say(
            f"Wrote {path}. kubectl is not on the PATH, so submit it from elsewhere:\n"
            f"  kubectl create --filename {path}{then}"
        )
        return 0
    if secret:
        secret["stringData"] = {_KEY_ENTRY: key}
    given = _as_yaml(resources[::-1]).encode()  # the policy and the key before any pod
    answer = run_tool(["kubectl", "create", "--filename", "-"], _KUBECTL_SECONDS, given)
    own = f"{_namespace_option(cluster)} --selector {_JOB_LABEL}={cluster.name}"
    work = "tfjobs" if cluster.kind == "tfjob" else "jobs"
    # By itself, the second would leave pods that are still saving without their names and their policy.
    delete = f"kubectl delete {work}{own} --cascade=foreground && kubectl delete --filename {path} --ignore-not-found"
    if answer.returncode:
        cause = "A job of this name is there" if "AlreadyExists" in answer.stderr else "Correct the cluster file"
        said = answer.stderr.strip().replace(key, "(the key)").replace(b64encode(key.encode()).decode(), "(the key)")
        raise Failure(
            f"Kubernetes refused {path}. {cause}, and `{delete}` removes what was made.\n{indent(said, '  ')}"
        )
    # Until the container has started, the second ends at once. One that has already failed is never Ready.
    chief, started = f"{own},{_ROLE_LABEL}=chief", "'--for=jsonpath={.status.containerStatuses[0].containerID}'"
    follow = f"kubectl wait pods{chief} {started} --timeout=30m && kubectl logs --follow --tail=-1{chief}"
    console.say(f"Submitted {path}:\n{indent(answer.stdout.strip(), '  ')}")
    console.say(f"To see the run:\n  {follow}")
    console.say(f"To stop and remove it:\n  {delete}")
    return 0


def _set_key_command(cluster: Kubernetes, secret: str | None) -> str:
    """printf is part of the shell, so the key is on no process's command line."""
    patch = shlex.quote(json.dumps({"stringData": {_KEY_ENTRY: "%s"}}))
    return (
        f'printf {patch} "$(head -c 32 /dev/urandom | base64)" | '
        f"kubectl patch secret {secret}{_namespace_option(cluster)} --patch-file /dev/stdin"
    )


def _namespace_option(cluster: Kubernetes) -> str:
    return f" --namespace {cluster.namespace}" if cluster.namespace else ""


def _as_yaml(resources: Sequence[Resource]) -> str:
    return yaml.dump_all(resources, Dumper=_Dumper, sort_keys=False, width=2**30).rstrip()


def _resource(cluster: Kubernetes, version: str, kind: str, name: str, spec: Resource) -> Resource:
    metadata = _non_empty(name=name, namespace=cluster.namespace, labels={_JOB_LABEL: cluster.name})
    return _non_empty(apiVersion=version, kind=kind, metadata=metadata, spec=spec)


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
    resources = []
    for job, count in counts.items():
        tf_config = json.dumps({"cluster": addresses, "task": {"type": job, "index": "?"}})
        pods[job]["spec"] |= {"restartPolicy": "Never", "subdomain": name}
        pods[job]["spec"]["containers"][0]["env"].extend(
            [
                {"name": "TASK_INDEX", "valueFrom": index},
                {"name": "TF_CONFIG", "value": tf_config.replace('"?"', "$(TASK_INDEX)")},
            ]
        )
        spec = {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            "backoffLimitPerIndex": _RESTARTS_PER_POD,
            "podFailurePolicy": {"rules": rules},
            "template": pods[job],
        }
        resources.append(_resource(cluster, "batch/v1", "Job", f"{name}-{job}", spec))
    return [*resources, _resource(cluster, "v1", "Service", name, service)]


def _pod(cluster: Kubernetes, job: str, options: Sequence[str], gpus: int, variables: list[Resource]) -> Resource:
    requests = getattr(cluster, f"{job}_resources") | ({_GPU: str(gpus)} if gpus else {})
    given = cluster.env | ({GPUS: requests[_GPU]} if job == "worker" and _GPU in requests else {})
    taints = [*([f"{_GPU}:NoSchedule"] if _GPU in requests else []), *cluster.tolerations]
    limits = {name: amount for name, amount in requests.items() if name != "cpu"}  # a CPU limit only throttles
    names = [f"volume-{number}" for number in range(len(cluster.volumes))]
    container = _non_empty(
        name=_CONTAINER,
        image=cluster.image,
        command=["ps-trainer", "train"],
        args=[_literal(option) for option in options],
        env=[*({"name": name, "value": _literal(value)} for name, value in given.items()), *variables],
        envFrom=[{"secretRef": {"name": name}} for name in cluster.secrets],
        ports=[{"name": "tfjob-port", "containerPort": _PORT}],
        resources=_non_empty(requests=requests, limits=limits),
        volumeMounts=[{"name": name, "mountPath": at} for name, at in zip(names, cluster.volumes, strict=True)],
    )
    spec = _non_empty(
        containers=[container],
        volumes=[{"name": name, **_volume(each)} for name, each in zip(names, cluster.volumes.values(), strict=True)],
        nodeSelector=cluster.worker_nodes if job == "worker" else None,
        tolerations=[_toleration(taint) for taint in taints],
        imagePullSecrets=[{"name": name} for name in cluster.image_pull_secrets],
        serviceAccountName=cluster.service_account,
        securityContext={"fsGroup": _IMAGES_GROUP, "fsGroupChangePolicy": "OnRootMismatch"},
        terminationGracePeriodSeconds=STOP_DEADLINE_SECONDS + 10,
    )
    return {"metadata": {"labels": {_JOB_LABEL: cluster.name, _ROLE_LABEL: job}}, "spec": spec}


def _toleration(taint: str) -> Resource:
    """Of a taint as `kubectl taint` spells it. A part that is left out matches any."""
    parts = re.fullmatch(TAINT, taint)
    assert parts
    return _non_empty(operator="Exists" if parts["value"] is None else "Equal", **parts.groupdict())


def _volume(source: str) -> Resource:
    kind, _, name = source.partition(":")
    if kind == "nfs":
        server, _, path = name.partition(":/")
        return {"nfs": {"server": server, "path": f"/{path}"}}
    return {"hostPath": {"path": name}} if kind == "host" else {"persistentVolumeClaim": {"claimName": name}}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and reads $$ as $."""
    return text.replace("$", "$$")


def _non_empty(**fields: Any) -> Resource:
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
