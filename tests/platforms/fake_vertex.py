"""Vertex AI's REST API for CustomJobs, from its documentation, on loopback. Its jobs are real processes."""

import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.platforms.kubernetes import expand
from tests.processes import local_jobs

PENDING, RUNNING, SUCCEEDED, FAILED, CANCELLED = 2, 3, 4, 5, 7
_ERRORS = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class FakeVertex(HTTPServer):
    """`faults` holds, for each call, what its next requests meet: a status, or `lost` for a 503 after the work is done.

    With no `start`, a job stays pending until a test changes its state.
    """

    def __init__(self, start=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint, self._start = f"http://127.0.0.1:{self.server_port}", start
        self.jobs, self.replicas, self.calls = [], {}, []
        self.faults = {"create": [], "list": [], "get": [], "cancel": []}
        self.unlisted = 0  # lists that are still to leave out the newest job

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def create(self, path, _query, body):
        assert body["jobSpec"]["workerPoolSpecs"][0]["replicaCount"] == "1"
        assert all(re.fullmatch(r"[a-z0-9_-]{1,63}", text) for pair in body["labels"].items() for text in pair)
        self.jobs.append(job := {**body, "name": f"{path}/{len(self.jobs) + 1}", "state": PENDING})
        if self._start:
            self._run(job)
        return job

    def list(self, _path, query, _body):
        label, value = re.fullmatch(r"labels\.([\w-]+)=(\w+)", query["filter"][0]).groups()
        jobs = [job for job in self.jobs if job["labels"].get(label) == value]
        if self.unlisted and jobs:
            self.unlisted, jobs = self.unlisted - 1, jobs[:-1]
        page = int(query.get("pageToken", ["0"])[0])
        return {"customJobs": jobs[page : page + 1], "nextPageToken": str(page + 1) if jobs[page + 1 :] else ""}

    def get(self, path, _query, _body):
        job = self.jobs[int(path.split("/")[-1]) - 1]
        if self.replicas and job["state"] in (PENDING, RUNNING):
            codes = [replica.popen.poll() for replica in self.replicas.values()]
            job["state"] = (
                FAILED if any(codes) else SUCCEEDED if self.replicas["chief", 0].popen.poll() == 0 else RUNNING
            )
        return job

    def cancel(self, path, query, body):
        self.get(path.removesuffix(":cancel"), query, body).update(state=CANCELLED, error={"code": 1})
        return {}

    def _run(self, job):
        spec = job["jobSpec"]
        pools = dict(zip(("chief", "worker", "ps"), spec["workerPoolSpecs"], strict=False))
        cluster = local_jobs(**{role: int(pool["replicaCount"]) for role, pool in pools.items()})
        base = spec["baseOutputDirectory"]["outputUriPrefix"]
        folders = {"AIP_MODEL_DIR": f"{base}/model/", "AIP_CHECKPOINT_DIR": f"{base}/checkpoints/"}
        tasks = [(role, index) for role in cluster for index in range(len(cluster[role]))]
        random.Random(len(tasks)).shuffle(tasks)
        for role, index in tasks:
            container = pools[role]["containerSpec"]
            task = {"type": role, "index": index, "cloud": "abc"}
            config = {"cluster": cluster, "environment": "cloud", "task": task, "job": json.dumps(spec)}
            variables = {entry["name"]: expand(entry["value"], {}) for entry in container.get("env", [])}
            variables |= {"TF_CONFIG": json.dumps(config), **folders}
            self.replicas[role, index] = self._start(container["command"] + container["args"], variables)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer("list" if urlsplit(self.path).path.endswith("customJobs") else "get")

    def do_POST(self):
        self._answer("cancel" if urlsplit(self.path).path.endswith(":cancel") else "create")

    def _answer(self, call):
        url, faults = urlsplit(self.path), self.server.faults[call]
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        fault = faults.pop(0) if faults else None
        self.server.calls.append(call)
        if fault in (None, "lost"):
            reply = getattr(self.server, call)(url.path.removeprefix("/v1/"), parse_qs(url.query), body)
        if status := 503 if fault == "lost" else fault:
            reply = {"error": {"code": status, "status": _ERRORS[status], "message": f"It says {_ERRORS[status]}."}}
        self.send_response(status or 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
