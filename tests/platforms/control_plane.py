"""Kubernetes' own API server and controllers on loopback, and a node that runs their pods as processes."""

import base64
import json
import secrets
import signal
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ps_trainer.cluster.ports import free_ports
from tests.platforms.kubernetes import INDEX, pod_of
from tests.processes import program_named, wait_until

CORE, JOBS = "api/v1/namespaces/default", "apis/batch/v1/namespaces/default/jobs"
POLICIES = "apis/networking.k8s.io/v1/namespaces/default/networkpolicies"


class ControlPlane:
    def __init__(self, processes, folder):
        def start(name, **flags):
            processes.start(
                *(f"--{flag.replace('_', '-')}={flags[flag]}" for flag in flags), program=[program_named(name)]
            )

        client, peer, port = free_ports(3)
        etcd, self._url, self._token = f"http://127.0.0.1:{client}", f"https://127.0.0.1:{port}", secrets.token_hex()
        self.config, self.certificate, signing = folder / "kubeconfig", folder / "apiserver.crt", folder / "signing.pem"
        encoding = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        signing.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(*encoding, serialization.NoEncryption())
        )
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        config = {
            "clusters": [{"name": "own", "cluster": {"server": self._url, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "own", "user": {"token": self._token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        }
        self.config.write_text(json.dumps(config | {"current-context": "own"}))
        urls = {
            "listen_client_urls": etcd,
            "advertise_client_urls": etcd,
            "listen_peer_urls": f"http://127.0.0.1:{peer}",
        }
        start("etcd", data_dir=folder / "etcd", **urls)
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            cert_dir=folder,
            token_auth_file=folder / "tokens.csv",
            service_account_key_file=signing,
            service_account_signing_key_file=signing,
            service_account_issuer=self._url,
            kubelet_preferred_address_types="InternalIP",
        )
        wait_until(lambda: self._answers("readyz"), "the API server")
        controllers = "job-controller,garbage-collector-controller,serviceaccount-controller"
        start(
            "kube-controller-manager",
            kubeconfig=self.config,
            controllers=controllers,
            leader_elect=False,
            secure_port=0,
        )
        wait_until(lambda: self._answers(f"{CORE}/serviceaccounts/default"), "the controllers")

    def ask(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        answer = requests.request(method, f"{self._url}/{path}", json=body, headers=headers, verify=self.certificate)
        answer.raise_for_status()
        return answer

    def items(self, path):
        """Only those that the launcher has made."""
        return self.ask("GET", f"{path}?labelSelector=ps-trainer/job").json()["items"]

    def _answers(self, path):
        try:
            return self.ask("GET", path)
        except OSError:
            return time.sleep(0.5)


class Node:
    """Stands in for the scheduler and the kubelet. `hosts` are by a pod's name in DNS."""

    def __init__(self, plane, processes, hosts, variables):
        self._plane, self._processes, self._hosts, self._variables = plane, processes, hosts, variables
        self.started, self._told_to_stop, self._ended = {}, set(), set()
        self.ended_unguarded = []  # the pods that outlived their NetworkPolicy or their Service
        self._logs, self._is_done = _log_server(self.started, plane.certificate), threading.Event()
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self._logs.server_port}}
        plane.ask("POST", "api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        self._threads = [threading.Thread(target=each) for each in (self._run, self._logs.serve_forever)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_done.set()
        self._logs.shutdown()
        for thread in self._threads:
            thread.join()
        self._logs.server_close()

    def _run(self):
        while not self._is_done.wait(0.3):
            for pod in self._plane.items(f"{CORE}/pods"):
                with suppress(requests.HTTPError):  # it went meanwhile
                    self._tend(pod, name := pod["metadata"]["name"], f"{CORE}/pods/{name}")

    def _tend(self, pod, name, path):
        process, is_deleted = self.started.get(name), "deletionTimestamp" in pod["metadata"]
        if not process and not is_deleted:
            self._plane.ask("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": "node"}})
            self.started[name] = self._start(pod)
            self._report(path, "Running", {"running": {}})
        elif process and (code := process.popen.poll()) is not None and name not in self._ended:
            self._ended.add(name)
            if not (self._plane.items(POLICIES) and self._plane.items(f"{CORE}/services")):
                self.ended_unguarded.append(name)
            self._report(path, "Failed" if code else "Succeeded", {"terminated": {"exitCode": code}})
        elif is_deleted and (not process or name in self._ended):
            self._plane.ask("DELETE", path, {"gracePeriodSeconds": 0})
        elif is_deleted and name not in self._told_to_stop:
            self._told_to_stop.add(name)
            process.popen.send_signal(signal.SIGTERM)

    def _start(self, pod):
        stored = {
            each["metadata"]["name"]: {key: base64.b64decode(text).decode() for key, text in each["data"].items()}
            for each in self._plane.items(f"{CORE}/secrets")
        }
        name = f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}"
        _, command, variables = pod_of(name, pod, pod["metadata"]["annotations"][INDEX], {}, stored)
        return self._processes.start(*command, program=self._hosts[name].prefix, env=variables | self._variables)

    def _report(self, path, phase, state):
        is_ready = phase == "Running"
        container = {"name": "tensorflow", "image": "ours", "imageID": "", "ready": is_ready, "state": state}
        container["containerID"] = "process://1"
        conditions = self._plane.ask("GET", path).json()["status"].get("conditions", [])
        conditions = [each for each in conditions if each["type"] != "Ready"]
        conditions.append({"type": "Ready", "status": str(is_ready)})
        status = {"phase": phase, "containerStatuses": [container], "conditions": conditions}
        self._plane.ask("PATCH", f"{path}/status", {"status": status})


def _log_server(started, certificate):
    class Logs(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            process, query = started[url.path.split("/")[3]], parse_qs(url.query)
            self.send_response(200)
            self.end_headers()
            lines = process.stdout.splitlines(keepends=True)
            sent, goes_on = len("".join(lines[: -int(query.get("tailLines", [0])[0])])), True
            while goes_on:
                goes_on, text = "follow" in query and process.popen.poll() is None, process.stdout
                self.wfile.write(text[sent:].encode())
                sent = len(text)
                time.sleep(0.2)

        def log_message(self, *_):
            pass

    server, context = ThreadingHTTPServer(("127.0.0.1", 0), Logs), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    server.socket, server.block_on_close = context.wrap_socket(server.socket, server_side=True), False
    return server
