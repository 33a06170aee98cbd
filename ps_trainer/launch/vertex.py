"""A Vertex AI CustomJob, as the JSON of its REST API."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from ps_trainer.launch.command import QUOTED
from ps_trainer.launch.schemas import Vertex

SPEC_LABEL = "ps-trainer-spec"  # equal for equal jobs


def custom_job(cluster: Vertex, options: Sequence[str], *, chief_gpu: bool = False) -> dict[str, Any]:
    container = {
        "imageUri": cluster.image,
        "command": ["ps-trainer", "train"],
        # Vertex AI documents that it expands $(NAME) in variables, and is silent on arguments.
        "args": [QUOTED + quote(word, errors="surrogateescape") if "$" in word else word for word in options],
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in cluster.env.items()],
    }

    def pool(count: int, machine: str, gpus: int) -> dict[str, Any]:
        accelerators = {"acceleratorType": cluster.gpu_type, "acceleratorCount": gpus} if gpus else {}
        return {
            "replicaCount": count,
            "machineSpec": {"machineType": machine, **accelerators},
            "diskSpec": {"bootDiskType": "pd-ssd", "bootDiskSizeGb": cluster.disk_gb},
            "containerSpec": container,
        }

    optional = {
        "baseOutputDirectory": cluster.output_dir and {"outputUriPrefix": cluster.output_dir},
        "serviceAccount": cluster.service_account,
        "network": cluster.network,
    }
    spec = {
        "workerPoolSpecs": [  # a pool's place is its role
            pool(1, cluster.chief_machine, int(chief_gpu)),
            pool(cluster.workers, cluster.worker_machine, cluster.gpus_per_worker),
            *([pool(cluster.ps, cluster.ps_machine, 0)] if cluster.ps else []),
        ],
        "scheduling": {"timeout": f"{round(3600 * cluster.timeout_hours)}s"},
        **{key: value for key, value in optional.items() if value},
    }
    digest = hashlib.blake2b(json.dumps([cluster.name, spec]).encode(), digest_size=12).hexdigest()
    return {"displayName": cluster.name, "labels": {SPEC_LABEL: digest}, "jobSpec": spec}


def endpoint(cluster: Vertex) -> str:
    given = cluster.endpoint or f"{cluster.region}-aiplatform.googleapis.com"
    return given if "://" in given else f"https://{given}"


def parent(cluster: Vertex) -> str:
    return f"projects/{cluster.project}/locations/{cluster.region}"


def request(cluster: Vertex, job: dict[str, Any]) -> str:
    return (
        f"# POST {endpoint(cluster)}/v1/{parent(cluster)}/customJobs\n{json.dumps(job, indent=2, ensure_ascii=False)}"
    )
