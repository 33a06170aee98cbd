"""The doctor's roles. Each ps and worker reports on itself over its control channel to the chief."""

import os
import time
from concurrent.futures import wait
from typing import Any

import numpy as np

from ps_trainer.cluster.hardware import Hardware, common_hardware
from ps_trainer.cluster.spec import CHIEF, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.doctor import host, network, trial
from ps_trainer.doctor.findings import Diagnosis, Finding, failed, from_error, ok
from ps_trainer.engine.backend import connect
from ps_trainer.engine.devices import find_devices
from ps_trainer.engine.nccl import set_nccl_interface
from ps_trainer.errors import BadInput
from ps_trainer.gateway.client import OTHER_KEY
from ps_trainer.membership.control_channel import Heartbeat, PeerStatus
from ps_trainer.membership.fingerprint import settings_fingerprint, version_fingerprint
from ps_trainer.membership.peer import Peer
from ps_trainer.membership.peers import Peers
from ps_trainer.membership.server import serve
from ps_trainer.processes import in_background

_POLL_SECONDS = 0.1
_SHUTDOWN_SECONDS = 5.0
_TRIAL_SECONDS, _SECONDS_PER_LINK = 60.0, 10.0


def report_to_chief(role: Role, cluster: Cluster, settings: Settings, diagnosis: Diagnosis) -> int:
    """Returns the chief's exit code."""

    def prepare() -> PeerStatus:
        hardware = None
        if role.job == "worker":
            trial.answer_as_worker(role.index)
            try:
                hardware = find_devices(settings)
                diagnosis.add(cluster.name(role), host.gpus(hardware.devices * (hardware.kind == "GPU"), os.environ))
            except BadInput as error:
                diagnosis.add(cluster.name(role), from_error("GPUs", error))
        diagnosis.add(
            cluster.name(role), *network.reachability(role, cluster, settings.scheme, settings.startup_timeout)
        )
        findings = [finding.model_dump() for finding in diagnosis.checks]
        return PeerStatus(state="ready", fingerprint=_fingerprint(role, settings), hardware=hardware, findings=findings)

    set_nccl_interface(cluster.addresses[role], settings)
    return serve(role, cluster, settings, prepare)


def examine_cluster(cluster: Cluster, settings: Settings, diagnosis: Diagnosis) -> None:
    (peers := Peers(cluster)).start()
    try:
        statuses = _collect(cluster, peers, settings, diagnosis)
        all_reach = all(each.status == "ok" for each in diagnosis.checks if each.check == "reachability")
        hardware = _compare_devices(statuses, diagnosis)
        if len(statuses) == len([*peers]) and all_reach and hardware:
            _run_trial(cluster, hardware, settings, diagnosis)
    finally:
        peers.shut_down(Heartbeat(exit_code=int(bool(diagnosis.failures))), _SHUTDOWN_SECONDS)


def _compare_devices(statuses: dict[Peer, PeerStatus], diagnosis: Diagnosis) -> Hardware | None:
    """What the workers would train on, unless one of them could not."""
    workers = {peer: status.hardware for peer, status in statuses.items() if peer.role.job == "worker"}
    if not (found := {peer: hardware for peer, hardware in workers.items() if hardware}):
        return None
    common = common_hardware(list(found.values()))
    lacking = {peer: reason for peer, hardware in found.items() if (reason := hardware.shortfall(common))}
    for peer, reason in lacking.items():
        diagnosis.add(peer.name, from_error("GPUs", BadInput(f"it {reason}")))
    return None if lacking or len(found) < len(workers) else common


def _fingerprint(role: Role, settings: Settings) -> dict[str, Any]:
    return version_fingerprint() if role.job == "ps" else settings_fingerprint(settings)


def _collect(cluster: Cluster, peers: Peers, settings: Settings, diagnosis: Diagnosis) -> dict[Peer, PeerStatus]:
    def is_awaited(peer: Peer) -> bool:
        # One that answers may itself spend the timeout on a peer.
        patience = settings.startup_timeout + (_TRIAL_SECONDS if peer.status else 0)
        has_answered = peer.ready_status or peer.state == OTHER_KEY
        return not has_answered and time.monotonic() - peer.progressed_at < patience

    while any(map(is_awaited, peers)):
        time.sleep(_POLL_SECONDS)
    statuses = {}
    for peer in peers:
        if status := peer.ready_status:
            statuses[peer] = status
            diagnosis.add(peer.name, *map(Finding.model_validate, status.findings))
        else:
            diagnosis.add(cluster.name(CHIEF), network.unreachable(cluster, peer.role, peer.state))
        if rejection := peer.rejection(settings_fingerprint(settings)):
            headline, *differences = (line.strip() for line in str(rejection).splitlines())
            fix = "Give every task the same version and settings."
            diagnosis.add(peer.name, failed("agreement", "; ".join(differences) or headline, fix))
    return statuses


def _run_trial(cluster: Cluster, hardware: Hardware, settings: Settings, diagnosis: Diagnosis) -> None:
    workers = len(cluster.roles("worker"))

    def run() -> None:
        backend = connect(cluster, settings.scheme, hardware)
        with backend.on_chief():
            diagnosis.step = trial.step(backend)
            diagnosis.links = trial.links(backend)

    seconds = _TRIAL_SECONDS + _SECONDS_PER_LINK * workers * max(1, len(cluster.roles("ps")))
    outcome = in_background(run)
    wait([outcome], seconds)
    error = outcome.exception() if outcome.done() else TimeoutError(f"no end after {seconds:g} s")
    if error or not diagnosis.step:
        fix = (
            f"Check that every task reaches the chief's port {cluster.addresses[CHIEF].port}, which --chief_port can "
            "set, and that all hosts use the same MTU."
        )
        finding = failed("step", f"a real step failed: {str(error).strip()[:300]}", fix)
    elif not np.allclose(diagnosis.step.aggregate, diagnosis.step.expected):
        fix = "Check that each worker runs once, at its own address, with its own index."
        finding = failed("step", "the mean of the workers' gradients is not the expected one", fix)
    else:
        finding = ok("step", "each worker's gradient reached the aggregate")
    diagnosis.add(cluster.name(CHIEF), finding)
