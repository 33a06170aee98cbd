"""The chief's connection to one ps or worker."""

import math
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ps_trainer.cluster.ports import resolved
from ps_trainer.cluster.spec import FIRST_PS, Address, Role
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
_GONE = (NOTHING_LISTENS, NO_SERVER_YET)
_one_briefing_at_a_time = threading.Lock()  # a megabyte for every worker at once would miss the calls' deadline


@dataclass
class News:
    """What the chief has for all its peers, and what they have told it."""

    steps: int = 0  # the run's
    briefing: bytes = b""
    invitation: bytes = b""
    exit_order: Heartbeat | None = None
    evicted: dict[str, Heartbeat] = field(default_factory=dict)  # the exit order for each process that is not wanted
    callers: set[str] = field(default_factory=set)
    rows_left_out: dict[int, str] = field(default_factory=dict)


class Peer:
    """Sends a heartbeat and reads the task's status each second."""

    def __init__(
        self, role: Role, address: Address, news: News, *, is_required: bool, is_unlisted: bool = False
    ) -> None:
        """The run cannot go on without one that `is_required`."""
        self.role, self.address, self._resolved, self.name = role, address, address, f"{role} ({address})"
        self._news, self.is_required, self.is_unlisted = news, is_required, is_unlisted
        self.status: PeerStatus | None = None
        self.progressed_at = self._answered_at = self._due_at = time.monotonic()
        self.heard_all_at = self.lost_at = -math.inf
        self.is_dismissed = False  # the exit order has been delivered, or cannot be
        self._channel: ControlChannel | None = None
        self._problem: str | None = "no answer yet"
        self._is_busy = self._is_dismissing = False
        self._briefed, self._rows_heard = "", Counter[str]()  # each by process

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
            job=self.role.job, task=self.role.index, address=str(self.address), devices=devices, state=state
        )

    @property
    def ready_status(self) -> PeerStatus | None:
        status = self._current_status
        is_ready = status and status.state == "ready" and status.chief == THIS_PROCESS and not status.is_leaving
        return status if is_ready else None

    @property
    def is_leaving(self) -> bool:
        return bool(self.status and self.status.is_leaving)

    @property
    def is_silent(self) -> bool:
        return self._problem is not None

    @property
    def silence(self) -> float:
        return time.monotonic() - self._answered_at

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
        if self.is_leaving:
            return "it is leaving"
        return self._problem if self.silence > SILENT_SECONDS or self._problem == NOTHING_LISTENS else None

    def discount_pause(self, seconds: float) -> None:
        """Keeps time in which the chief's own process was suspended from counting as the task's silence."""
        self._answered_at = min(time.monotonic(), self._answered_at + seconds)

    def evict(self, status: PeerStatus, exit_order: Heartbeat) -> None:
        """Orders that process to exit whenever it next answers. A later process of the same task is unaffected."""
        self._news.evicted[status.process] = exit_order

    def exchange_if_due(self) -> None:
        """In a thread, so that a task which does not answer delays no other."""
        is_due = time.monotonic() >= self._due_at or (self._news.exit_order and not self._is_dismissing)
        if is_due and not (self._is_busy or self.is_dismissed):
            self._is_busy = True
            in_background(self._take_turn)

    def _take_turn(self) -> None:
        try:
            if order := self._news.exit_order:
                self._is_dismissing = True
                self.is_dismissed = not (self._exchange(order) and self.status and self._is_worth_waiting_for(order))
            else:
                heartbeat = Heartbeat(
                    time=time.time(), stopping=stop_request.signal is not None, steps=self._news.steps
                )
                self._problem = self._exchange(heartbeat)
        finally:
            is_idle = self.ready_status and not self._is_dismissing and self.heard_all_at >= self._answered_at
            # Chance spreads the peers' exchanges over the second.
            self._due_at = time.monotonic() + _HEARTBEAT_SECONDS * random.uniform(0.8, 1.2) / (1 if is_idle else 4)
            self._is_busy = False

    @property
    def _current_status(self) -> PeerStatus | None:
        status = self.status
        return status if status and self._problem is None and status.process not in self._news.evicted else None

    def _is_worth_waiting_for(self, exit_order: Heartbeat) -> bool:
        return not (exit_order.asks_for_restart or self.is_leaving) and self.silence < _RESTART_SECONDS

    def _exchange(self, heartbeat: Heartbeat) -> str | None:
        """Reads the status and posts the heartbeat. Returns what went wrong, if anything did."""
        if self._channel is None:
            if problem := gateway.why_no_server(self.address, timeout=3.0):
                return problem
            self._channel = ControlChannel(Role("worker") if self.is_unlisted else self.role, f"grpc://{self.address}")
            self._resolved = resolved(self.address)
        # Any other worker's death shows sooner, when its closure fails.
        elif self.is_required and (problem := gateway.why_no_server(self._resolved, 1.0)) in _GONE:
            self._drop_channel()  # gRPC would go on trying until its deadline
            return problem
        try:
            status = self._channel.read_status()
            if status.chief not in (None, THIS_PROCESS) and not status.orphaned:
                return "it still serves another chief"
            if heartbeat.exit_code is None or heartbeat.asks_for_restart:
                heartbeat = self._news.evicted.get(status.process, heartbeat)
            if status.rows_heard == self._rows_heard[status.process]:
                self._news.rows_left_out |= status.rows_left_out
                self._rows_heard[status.process] += len(status.rows_left_out)
            own = {"chief": THIS_PROCESS, "task": self.role.index, "rows_heard": self._rows_heard[status.process]}
            self._channel.post(heartbeat.model_copy(update=own))
            if self.role == FIRST_PS and self._news.invitation:
                self._send_briefing(self._channel, status, self._news.invitation)
                self._news.callers.update(self._channel.take_addresses())
            elif self.role.job == "worker" and self._news.briefing and status.state == "preparing":
                self._send_briefing(self._channel, status, self._news.briefing)
        except (tf.errors.OpError, ValueError) as error:
            self._drop_channel()
            if isinstance(error, tf.errors.InvalidArgumentError | ValueError):
                return "another task or program is at that address"
            return "it does not answer"
        self._answered_at = time.monotonic()
        if not status.rows_left_out:
            self.heard_all_at = self._answered_at
        if status != self.status or status.state == "ready":
            self.progressed_at = self._answered_at
        if status.process:  # a server answers a moment before it has posted its first status
            self.status = status
        return None if status.process else "starting"

    def _send_briefing(self, channel: ControlChannel, status: PeerStatus, briefing: bytes) -> None:
        """Once to each of the task's processes."""
        if status.process not in ("", self._briefed) and _one_briefing_at_a_time.acquire(blocking=False):
            try:
                channel.post_briefing(briefing)
            finally:
                _one_briefing_at_a_time.release()
            self._briefed = status.process

    def _drop_channel(self) -> None:
        assert self._channel
        in_background(self._channel.close)  # which also waits for an answer
        self._channel = None
