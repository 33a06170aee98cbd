"""The chief's view of the cluster: which tasks it trains with, which it has lost, and which have come back.

TensorFlow reconnects to a restarted worker only while every other task is up, and never adds a new worker. In every
other case the cluster regroups: all tasks restart their processes, and the chief connects to those that answer.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from types import TracebackType
from typing import Any, NoReturn, Self

import tensorflow as tf

from ps_trainer.cluster.hardware import Hardware, common_hardware
from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput, Failure, StartAgain, exit_code_of
from ps_trainer.membership.control_channel import Heartbeat, PeerStatus, compressed_briefing
from ps_trainer.membership.peer import SILENT_SECONDS, Peer, shut_down_all
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.processes import Result, in_background, stop_request
from ps_trainer.telemetry.cpu_load import Load
from ps_trainer.telemetry.status import TaskStatus
from ps_trainer.terminal import console

_POLL_SECONDS = 0.1
_PAUSE_SECONDS = 1.0  # a longer gap between two polls means that the chief itself was suspended
_REMINDER_SECONDS = 10.0
_SHUTDOWN_SECONDS = 8.0
_RETURN_SECONDS = 30.0  # how long a regrouping cluster waits for a former member that is silent
_REJOIN_SECONDS = 60.0  # how long TensorFlow gets to reconnect to a restarted worker
_BROKEN_CONNECTION = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class Membership:
    def __init__(
        self, cluster: Cluster | None, settings: Settings, worker_history: WorkerHistory, on_event: Callable[..., None]
    ) -> None:
        """A run in one process has no cluster, and so no peers."""
        self._settings, self.worker_history, self._on_event = settings, worker_history, on_event
        self._peers = [Peer(cluster, role) for role in cluster.roles("ps", "worker")] if cluster else []
        self._fingerprint: dict[str, Any] = {}
        self._members: dict[Peer, PeerStatus] = {}  # the peers that the chief trains with, as they were admitted
        self.hardware: Hardware | None = None  # what the members' common graph is built for
        self._lost: list[Peer] = []  # members that have stopped answering
        self._rejoining: dict[int, float] = {}  # when each worker came back, until it reports a step
        self._is_setting_up, self._gathering_since = True, time.monotonic()
        self._watcher_error: BaseException | None = None
        self._closed = threading.Event()
        self.wants_to_regroup = False
        self.rejoin_seconds = _REJOIN_SECONDS

    def __enter__(self) -> Self:
        for peer in self._peers:
            peer.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        self._closed.set()
        shut_down_all(self._peers, _exit_order(error), 1.0 if isinstance(error, StartAgain) else _SHUTDOWN_SECONDS)

    def workers_present(self) -> int:
        return max(1, sum(peer.role.job == "worker" for peer in self._members) - len(self._lost))

    def absent_workers(self) -> set[int]:
        return {peer.role.index for peer in list(self._lost) if peer.role.job == "worker"}

    def ps_loads(self) -> dict[int, Load]:
        return {peer.role.index: status.load for peer in self._peers if (status := peer.status) and status.load}

    def task_statuses(self) -> list[TaskStatus]:
        rows = [peer.task_status for peer in self._peers]
        for peer, row in zip(self._peers, rows, strict=True):
            if peer in self._lost:
                row.state = f"lost: {peer.state}"
            elif not self._is_setting_up and peer not in self._members:
                row.state = f"absent: {peer.state}"
            elif self.hardware and peer.role.job == "worker":
                row.devices = self.hardware.label
        return rows

    def broadcast_steps(self, steps: int) -> None:
        for peer in self._peers:
            peer.steps = steps

    def brief(self, values: dict[str, Any]) -> None:
        """Tells each worker, while it prepares, what it cannot find out for itself."""
        compressed = compressed_briefing(values)
        for peer in self._peers:
            if peer.role.job == "worker":
                peer.brief(compressed)

    def gather(self, fingerprint: dict[str, Any]) -> dict[Role, PeerStatus]:
        """Waits for each task for as long as it makes progress. Returns every ps, and the workers that are ready."""
        self._fingerprint, self._gathering_since = fingerprint, time.monotonic()
        reminded_at = time.monotonic() - _REMINDER_SECONDS / 2
        while awaited := self._awaited():
            stop_request.check()
            if time.monotonic() - reminded_at > _REMINDER_SECONDS:
                reminded_at = time.monotonic()
                console.say(f"Waiting for {_listed(awaited)}")
            time.sleep(_POLL_SECONDS)
        self._settle_hardware()
        for peer in self._peers:
            if peer in self._members:
                self._note_arrival(peer)
            elif self.worker_history.state_of(peer.role.index) != "absent":
                console.warn(f"Going on without {peer}. It can join at any time.")
                self._note_absence(peer)
        threading.Thread(target=self._watch, daemon=True).start()
        return {peer.role: status for peer, status in self._members.items()}

    def while_watching(self, set_up: Callable[[], Result]) -> Result:
        """Runs calls to the cluster in another thread, because a lost task would block them for ever."""
        outcome = in_background(set_up)
        while not wait([outcome], _POLL_SECONDS).done:
            self.check()
        if error := outcome.exception():
            self.explain(error)
        self._is_setting_up = False
        return outcome.result()

    def saw_step_from(self, worker: int) -> None:
        self._rejoining.pop(worker, None)

    def check(self) -> None:
        """Raises if the calls that are under way will never return."""
        if self._watcher_error:
            raise self._watcher_error

    def explain(self, error: BaseException) -> NoReturn:
        """Raises the cause of a failed call. After a broken connection, it waits to see whether a task is lost."""
        if not (self._peers and isinstance(error, _BROKEN_CONNECTION)):
            raise error
        deadline = time.monotonic() + SILENT_SECONDS + 3
        while not self._lost and time.monotonic() < deadline:
            self.check()
            time.sleep(_POLL_SECONDS)
        if self._lost:
            raise StartAgain("Regrouping from the last checkpoint.")
        raise StartAgain(
            "A connection between two tasks broke, though the chief reaches them all. Check that each can reach the "
            f"others' ports. TensorFlow said: {error.message.strip()[:300]}",
            is_crash=True,
        )

    def _awaited(self) -> list[Peer]:
        """The peers that are still worth waiting for. Raises if the run cannot start without one that is overdue."""
        timeout = self._settings.startup_timeout
        for peer in self._peers:
            if rejection := peer.rejection(self._fingerprint):
                if peer.role.job == "ps" or self.worker_history.state_of(peer.role.index) is None:
                    raise rejection
                self._reject(peer, rejection)
        self._members = {peer: status for peer in self._peers if (status := peer.ready_status)}
        missing = [peer for peer in self._peers if peer not in self._members]
        overdue = [peer for peer in missing if time.monotonic() - peer.progressed_at > timeout]
        workers = [peer for peer in self._peers if peer.role.job == "worker"]
        if any(map(self._is_required, overdue)) or set(workers) <= set(overdue):
            raise Failure(
                f"Gave up after {timeout:g} s on {_listed(overdue)}. "
                "Start each task, check its address and firewall, or raise --startup_timeout."
            )
        if set(workers) <= set(missing):
            return missing
        return [peer for peer in missing if time.monotonic() - peer.progressed_at <= self._wait_limit(peer)]

    def _settle_hardware(self) -> None:
        """Rejects a worker with fewer devices than the others, since they would all be limited to what it has."""
        self.hardware = _common_hardware(self._members.values())
        for peer, status in list(self._members.items()):
            if rejection := _hardware_rejection(peer, status, self.hardware):
                if self._is_required(peer):
                    raise rejection
                self._reject(peer, rejection)
                self._note_absence(peer)
                del self._members[peer]

    def _is_required(self, peer: Peer) -> bool:
        # TensorFlow's collectives can crash on a group that leaves out a worker which the servers list.
        return peer.role.job == "ps" or self._settings.scheme == "allreduce"

    def _wait_limit(self, peer: Peer) -> float:
        timeout = self._settings.startup_timeout
        state = None if self._is_required(peer) else self.worker_history.state_of(peer.role.index)
        if state == "absent":  # if it is already restarting, waiting for it is cheaper than regrouping later
            return timeout if peer.status and time.monotonic() < self._gathering_since + _RETURN_SECONDS else -1
        if state == "expected":  # going on without it would only lead to another regrouping
            return max(timeout, _RETURN_SECONDS)
        return timeout if state is None or peer.status else min(timeout, _RETURN_SECONDS)

    def _watch(self) -> None:
        looked_at = time.monotonic()
        try:
            while not self._closed.wait(_POLL_SECONDS):
                gap, looked_at = time.monotonic() - looked_at, time.monotonic()
                for peer in self._peers:
                    if gap > _PAUSE_SECONDS:
                        peer.discount_pause(gap)
                    if peer in self._members and peer not in self._lost:
                        self._look_for_loss(peer)
                    elif rejection := peer.rejection(self._fingerprint):
                        self._reject(peer, rejection)
                    elif status := peer.ready_status:
                        self._admit(peer, status)
                self._check_for_stall()
        except BaseException as error:
            self._watcher_error = error

    def _look_for_loss(self, peer: Peer) -> None:
        if reason := peer.why_gone(self._members[peer]):
            console.warn(f"Lost {peer.name}: {reason}")
            self._lost.append(peer)
            if self._rejoining.keys() - {peer.role.index}:  # TensorFlow reconnects only while all other tasks are up
                self.wants_to_regroup = True
            self._note_absence(peer)
            peer.evict(self._members[peer], _exit_order(StartAgain("The chief took this task for lost.")))
            if self._is_required(peer) or self._is_setting_up:
                raise StartAgain("Regrouping from the last checkpoint.")

    def _admit(self, peer: Peer, status: PeerStatus) -> None:
        statuses = [status, *(each for member, each in self._members.items() if member not in self._lost)]
        if rejection := _hardware_rejection(peer, status, _common_hardware(statuses)):
            self._reject(peer, rejection)
        elif self._lost == [peer] and _has_same_devices(status, self._members[peer]):
            self._members[peer] = status
            self._rejoining[peer.role.index] = time.monotonic()
            self._lost.remove(peer)
            self._note_arrival(peer)
        elif self.worker_history.state_of(peer.role.index) != "expected":
            console.say(f"{peer.name} is ready to join")
            self.worker_history.mark(peer.role.index, "expected")
            self.wants_to_regroup = True

    def _check_for_stall(self) -> None:
        now = time.monotonic()
        if any(now - since > self.rejoin_seconds for since in list(self._rejoining.values())):
            self.wants_to_regroup = True
        if all(peer in self._lost for peer in self._members if peer.role.job == "worker"):
            stop_request.check()
            if self.wants_to_regroup:
                raise StartAgain("Regrouping from the last checkpoint.")
            if now - max(peer.progressed_at for peer in self._lost) > self._settings.startup_timeout:
                raise Failure(
                    f"No worker came back in {self._settings.startup_timeout:g} s: {_listed(self._lost)}. Their "
                    "own logs may say why. The same commands resume the run from its last checkpoint."
                )

    def _reject(self, peer: Peer, rejection: Failure) -> None:
        assert peer.status
        console.warn(f"Turned away: {rejection}")
        peer.evict(peer.status, _exit_order(rejection))

    def _note_arrival(self, peer: Peer) -> None:
        if peer.role.job == "worker" and (state := self.worker_history.state_of(peer.role.index)) != "present":
            if state:
                console.say(f"{peer.name} has joined")
            self.worker_history.mark(peer.role.index, "present")
            self._on_event("worker_joined", task=peer.role.index)

    def _note_absence(self, peer: Peer) -> None:
        role = peer.role
        if role.job == "ps" or self.worker_history.state_of(role.index) == "present":
            self._on_event(f"{role.job}_lost", task=role.index)
        if role.job == "worker":
            self._rejoining.pop(role.index, None)
            self.worker_history.mark(role.index, "absent")


def _common_hardware(statuses: Iterable[PeerStatus]) -> Hardware:
    return common_hardware([status.hardware for status in statuses if status.hardware])


def _hardware_rejection(peer: Peer, status: PeerStatus, common: Hardware) -> BadInput | None:
    reason = status.hardware and status.hardware.shortfall(common)
    return BadInput(f"{peer.name} {reason}") if reason else None


def _has_same_devices(status: PeerStatus, former: PeerStatus) -> bool:
    assert status.hardware and former.hardware  # only workers are taken back
    return (status.hardware.kind, status.hardware.devices) == (former.hardware.kind, former.hardware.devices)


def _exit_order(error: BaseException | None) -> Heartbeat:
    if isinstance(error, StartAgain):
        return Heartbeat(exit_code=StartAgain.PLANNED, reason=str(error))
    return Heartbeat(exit_code=exit_code_of(error), reason=str(error)) if error else Heartbeat(exit_code=0)


def _listed(peers: list[Peer]) -> str:
    return "; ".join(map(str, peers))
