"""What Kubernetes and Kubeflow's operator make of a manifest, from their documentation."""

import json
import re
from typing import NamedTuple

INDEX = "batch.kubernetes.io/job-completion-index"


class Pod(NamedTuple):
    name: str  # in DNS
    command: list[str]
    variables: dict[str, str]


def expand(text, variables):
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]), text
    )


def pods(resources):
    """A variable from a Secret that is still empty is left out, where the kubelet would wait for it."""
    found, resources = [], list(resources)
    secrets = {each["metadata"]["name"]: each.get("stringData", {}) for each in resources if each["kind"] == "Secret"}
    for resource in resources:
        name, spec = resource["metadata"]["name"], resource.get("spec")
        if resource["kind"] == "Job":
            domain = spec["template"]["spec"]["subdomain"]
            found += [
                pod_of(f"{name}-{index}.{domain}", spec["template"], index, {}, secrets)
                for index in range(spec["completions"])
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
                    found.append(
                        pod_of(host, kinds[kind]["template"], index, {"TF_CONFIG": json.dumps(config)}, secrets)
                    )
    return found


def pod_of(name, template, index, added, secrets):
    (container,), variables = template["spec"]["containers"], {}
    fields = {f"metadata.{kind}['{INDEX}']": str(index) for kind in ("annotations", "labels")}
    for entry in container.get("env", []):
        if "value" in entry:
            variables[entry["name"]] = expand(entry["value"], variables)
        elif field := entry["valueFrom"].get("fieldRef"):
            variables[entry["name"]] = fields[field["fieldPath"]]
        elif secret := secrets[(reference := entry["valueFrom"]["secretKeyRef"])["name"]]:
            variables[entry["name"]] = secret[reference["key"]]
    variables |= added if container["name"] == "tensorflow" else {}
    return Pod(name, [expand(word, variables) for word in container["command"] + container["args"]], variables)
