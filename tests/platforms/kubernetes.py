"""What Kubernetes and Kubeflow's operator make of a manifest, from their documentation."""

import json
import re
from typing import NamedTuple


class Pod(NamedTuple):
    name: str  # in DNS
    command: list[str]
    variables: dict[str, str]


def expand(text, variables):
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]), text
    )


def pods(resources):
    found = []
    for resource in resources:
        name, spec = resource["metadata"]["name"], resource["spec"]
        if resource["kind"] == "Job":
            domain = spec["template"]["spec"]["subdomain"]
            found += [
                _pod(f"{name}-{index}.{domain}", spec["template"], index, {}) for index in range(spec["completions"])
            ]
        if resource["kind"] == "TFJob":
            kinds = {kind.lower(): each for kind, each in spec["tfReplicaSpecs"].items()}
            names = {
                kind: [f"{name}-{kind}-{n}.default.svc" for n in range(each["replicas"])]
                for kind, each in kinds.items()
            }
            cluster = {kind: [f"{host}:2222" for host in hosts] for kind, hosts in names.items()}
            for kind, hosts in names.items():
                for index, host in enumerate(hosts):
                    config = {"cluster": cluster, "task": {"type": kind, "index": index}, "environment": "cloud"}
                    found.append(_pod(host, kinds[kind]["template"], index, {"TF_CONFIG": json.dumps(config)}))
    return found


def _pod(name, template, index, added):
    (container,), variables = template["spec"]["containers"], {}
    fields = {"metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index)}
    for entry in container.get("env", []):
        value = (
            fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            if "valueFrom" in entry
            else expand(entry["value"], variables)
        )
        variables[entry["name"]] = value
    variables |= added if container["name"] == "tensorflow" else {}
    return Pod(name, [expand(word, variables) for word in container["command"] + container["args"]], variables)
