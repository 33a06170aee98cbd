"""A worker indexes its own copy of the corpus, then runs the closures that the chief sends."""

import math
import time
from concurrent.futures import Future
from typing import Any

from ps_trainer.cluster.invitation import Invitation
from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.engine.devices import find_devices
from ps_trainer.engine.feed import Feed, hold_requests, start_feeding
from ps_trainer.engine.nccl import set_nccl_interface
from ps_trainer.engine.precision import with_own_precision
from ps_trainer.engine.timing import multiplications_a_second, step_seconds
from ps_trainer.membership.control_channel import Heartbeat, PeerStatus
from ps_trainer.membership.fingerprint import training_fingerprint
from ps_trainer.membership.server import serve
from ps_trainer.processes import in_background, stop_request
from ps_trainer.roles.joining import keep_calling
from ps_trainer.terminal import console
from ps_trainer.training.memory_needs import check_host
from ps_trainer.training.out_of_memory import explaining_out_of_memory
from ps_trainer.training.warm_start import resolve_warm_start

_ROWS_IN_A_STATUS = 200


def run_worker(role: Role, cluster: Cluster, settings: Settings, invitation: Invitation | None) -> int:
    worker = _Worker(role, cluster, settings, invitation)
    hold_requests()
    set_nccl_interface(cluster.addresses[role], settings)
    if invitation:
        in_background(lambda: keep_calling(cluster, lambda: time.monotonic() - worker.heard_at))
    briefing = worker.briefing if settings.pretrained else None
    exit_code = serve(role, cluster, settings, worker.prepare, worker.work_done, briefing, worker.answer)
    if (feed := worker.feed) and feed.batches_served:
        feed.close()
        console.say(f"Done, after {console.count(feed.batches_served, 'batch')}")
    return exit_code


class _Worker:
    def __init__(self, role: Role, cluster: Cluster, settings: Settings, invitation: Invitation | None) -> None:
        self._role, self._cluster, self._settings, self._invitation = role, cluster, settings, invitation
        self.feed: Feed | None = None
        self.briefing: Future[dict[str, Any]] = Future()
        self.heard_at, self._heartbeat = -math.inf, Heartbeat()
        self._left_out: dict[int, str] = {}

    def prepare(self) -> PeerStatus:
        settings, state = self._settings, self._invitation.task_state if self._invitation else None
        with explaining_out_of_memory(self._role, settings):
            devices = find_devices(settings)
            agreed, task, _ = resolve_warm_start(settings, is_chief=False, briefing=self.briefing.result, state=state)
            check_host(self._role, self._cluster, agreed, task)
            corpus = task.corpus("train", quiet=True)
            self._left_out = corpus.first_use.left_out if corpus.first_use else {}
            hardware = with_own_precision(devices, agreed, task)
            self.feed = start_feeding(agreed, task, corpus, self._role.index, hardware)
            status = PeerStatus(state="ready", hardware=hardware)
            if settings.auto_size:
                status.multiplications_a_second = multiplications_a_second(hardware)
            elif settings.scheme == "auto":
                status.step_seconds = step_seconds(agreed, task, corpus, hardware)
        console.say(f"Ready, with {console.count(len(corpus), 'clip')}, on {hardware.where}")
        status.fingerprint = training_fingerprint(agreed, task.state(), corpus)
        return status

    def work_done(self, steps: int) -> str:
        batches = self.feed.batches_served if self.feed else 0
        return f"Worked on {console.count(batches, 'batch')}, with the run at step {steps:,}"

    def answer(self, heartbeat: Heartbeat) -> dict[str, Any]:
        if heartbeat != self._heartbeat:
            self._heartbeat, self.heard_at = heartbeat, time.monotonic()
        if self.feed and heartbeat.chief:
            self.feed.worker = heartbeat.task
        heard = heartbeat.rows_heard
        rows = dict([*self._left_out.items()][heard : heard + _ROWS_IN_A_STATUS]) if len(self._left_out) > heard else {}
        return {
            "rows_left_out": rows,
            "rows_heard": heard,
            "is_leaving": bool(self._invitation and stop_request.signal),
        }
