"""The chief's connection to one ps or worker."""

import threading
import time
from typing import Any

import tensorflow as tf

from ps_trainer.cluster.ports import resolved
from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.errors import BadInput, Failure
from ps_trainer.gateway.client import NO_SERVER_YET, NOTHING_LISTENS
from ps_trainer.gateway.process import gateway
from ps_trainer.membership.control_channel import THIS_PROCESS, ControlChannel, Heartbeat, PeerStatus
from ps_trainer.membership.fingerprint import disagreement
from ps_trainer.processes import in_background, stop_request
from ps_trainer.telemetry.status import TaskStatus

# Shorter than gRPC's keepalive in tf_setup, so that a worker whose work was given to another always counts as lost.
SILENT_SECONDS = 9.0
_HEARTBEAT_SECONDS = 1.0
_RESTART_SECONDS = 20.0  # a task that stopped listening this recently may be restarting
_one_briefing_at_a_time = threading.Lock()  # a megabyte for every worker at once would miss the calls' deadline


class Peer(threading.Thread):
    """Sends a heartbeat and reads the task's status each second, in its own thread so that it delays no other peer."""

    def __init__(self, cluster: Cluster, role: Role) -> None:
        super().__init__(name=cluster.name(role), daemon=True)
        self.role = role
        self.status: PeerStatus | None = None
        self.steps = 0  # the run's step count, which the heartbeats carry
        self.progressed_at = self._answered_at = time.monotonic()
        self._address = self._resolved = cluster.addresses[role]
        self._channel: ControlChannel | None = None
        self._problem: str | None = "no answer yet"
        self._evicted: dict[str, Heartbeat] = {}  # the exit order for each evicted process of this task
        self._exit_order: Heartbeat | None = None
        self._woken = threading.Event()
        self._briefing, self._briefed = b"", ""  # and the process that has it

    def __str__(self) -> str:
        return f"{self.name}: {self.state}"

    @property
    def state(self) -> str:
        return self._problem or (self.status and self.status.message) or "starting"

    @property
    def task_status(self) -> TaskStatus:
        status = self.status
        devices = status.hardware.label if status and status.hardware else "CPU" if self.role.job == "ps" else ""
        state = "ready" if self.ready_status else self.state
        return TaskStatus(
            job=self.role.job, task=self.role.index, address=str(self._address), devices=devices, state=state
        )

    @property
    def ready_status(self) -> PeerStatus | None:
        status = self._current_status
        return status if status and status.state == "ready" and status.chief == THIS_PROCESS else None

    def rejection(self, fingerprint: dict[str, Any]) -> Failure | None:
        """The reason why the task's current process can never join, if there is one."""
        status = self._current_status
        if status and status.state == "failed" and not stop_request.signal:
            kind = BadInput if status.exit_code == BadInput.exit_code else Failure
            return kind(f"{self.name} failed: {status.message}")
        difference = status and disagreement(self.name, status.fingerprint, fingerprint)
        return BadInput(difference) if difference else None

    def why_gone(self, admitted: PeerStatus) -> str | None:
        """Why the process that was admitted with that status counts as lost, if it does."""
        if self._problem == NO_SERVER_YET or (self.status and self.status.process != admitted.process):
            return "its process started again"
        is_silent = time.monotonic() - self._answered_at > SILENT_SECONDS
        return self._problem if is_silent or self._problem == NOTHING_LISTENS else None

    def discount_pause(self, seconds: float) -> None:
        """Keeps time in which the chief's own process was suspended from counting as the task's silence."""
        self._answered_at = min(time.monotonic(), self._answered_at + seconds)

    def brief(self, compressed: bytes) -> None:
        """Each of the task's processes is sent it. The time in which it waited for that is not held against it."""
        self._briefing = compressed
        if self.status:
            self.progressed_at = time.monotonic()

    def evict(self, status: PeerStatus, exit_order: Heartbeat) -> None:
        """Orders that process to exit whenever it next answers. A later process of the same task is unaffected."""
        self._evicted[status.process] = exit_order

    def shut_down(self, exit_order: Heartbeat) -> None:
        """Orders the task to exit. The thread ends once the order is delivered or the task is unreachable."""
        self._exit_order = exit_order
        self._woken.set()

    def run(self) -> None:
        while self._exit_order is None:
            heartbeat = Heartbeat(time=time.time(), stopping=stop_request.signal is not None, steps=self.steps)
            self._problem = self._exchange(heartbeat)
            self._woken.wait(_HEARTBEAT_SECONDS if self.ready_status else _HEARTBEAT_SECONDS / 4)
        while self._exchange(self._exit_order) and self.status and self._is_worth_waiting_for(self._exit_order):
            time.sleep(_HEARTBEAT_SECONDS / 4)

    @property
    def _current_status(self) -> PeerStatus | None:
        status = self.status
        return status if status and self._problem is None and status.process not in self._evicted else None

    def _is_worth_waiting_for(self, exit_order: Heartbeat) -> bool:
        return not exit_order.asks_for_restart and time.monotonic() - self._answered_at < _RESTART_SECONDS

    def _exchange(self, heartbeat: Heartbeat) -> str | None:
        """Reads the status and posts the heartbeat. Returns what went wrong, if anything did."""
        if self._channel is None:
            if problem := gateway.why_no_server(self._address, timeout=3.0):
                return problem
            self._channel = ControlChannel(self.role, f"grpc://{self._address}")
            self._resolved = resolved(self._address)
        elif (problem := gateway.why_no_server(self._resolved, timeout=1.0)) in (NOTHING_LISTENS, NO_SERVER_YET):
            self._drop_channel()  # gRPC would go on trying until its deadline
            return problem
        try:
            status = self._channel.read_status()
            if status.chief not in (None, THIS_PROCESS) and not status.orphaned:
                return "it still serves another chief"
            if heartbeat.exit_code is None or heartbeat.asks_for_restart:
                heartbeat = self._evicted.get(status.process, heartbeat)
            self._channel.post(heartbeat.model_copy(update={"chief": THIS_PROCESS}))
            if self._briefing and status.process not in ("", self._briefed) and status.state == "preparing":
                self._send_briefing(self._channel, status)
        except (tf.errors.OpError, ValueError) as error:
            self._drop_channel()
            if isinstance(error, tf.errors.InvalidArgumentError | ValueError):
                return "another task or program is at that address"
            return "it does not answer"
        self._answered_at = time.monotonic()
        if status != self.status or status.state == "ready":
            self.progressed_at = self._answered_at
        if status.process:  # a server answers a moment before it has posted its first status
            self.status = status
        return None if status.process else "starting"

    def _send_briefing(self, channel: ControlChannel, status: PeerStatus) -> None:
        if _one_briefing_at_a_time.acquire(blocking=False):
            try:
                channel.post_briefing(self._briefing)
            finally:
                _one_briefing_at_a_time.release()
            self._briefed = status.process

    def _drop_channel(self) -> None:
        assert self._channel
        in_background(self._channel.close)  # which also waits for an answer
        self._channel = None


def shut_down_all(peers: list[Peer], exit_order: Heartbeat, seconds: float) -> None:
    """Orders every task to exit, and waits at most `seconds` in all for the orders to arrive."""
    for peer in peers:
        peer.shut_down(exit_order)
    deadline = time.monotonic() + seconds
    for peer in peers:
        peer.join(max(0.0, deadline - time.monotonic()))
