"""The chief's view of the cluster: which tasks it trains with, which it has lost, and which are arriving.

Workers come and go while the others train. When a task that the run cannot do without is lost, the cluster regroups:
all tasks restart their processes, and the chief connects to those that answer.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from types import TracebackType
from typing import Any, NoReturn, Self

import tensorflow as tf

from ps_trainer.cluster.hardware import Hardware, common_hardware
from ps_trainer.cluster.spec import CHIEF, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput, Failure, StartAgain, exit_code_of
from ps_trainer.membership.arrivals import Arrival, Roster
from ps_trainer.membership.control_channel import Heartbeat, PeerStatus
from ps_trainer.membership.peer import SILENT_SECONDS, Peer
from ps_trainer.membership.peers import Peers
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.processes import Result, in_background, stop_request
from ps_trainer.telemetry.cpu_load import Load
from ps_trainer.telemetry.status import TaskStatus
from ps_trainer.terminal import console

_POLL_SECONDS = 0.1
_PAUSE_SECONDS = 1.0  # a longer gap between two polls means that the chief itself was suspended
_REMINDER_SECONDS = 10.0
_SHUTDOWN_SECONDS = 8.0
_RETURN_SECONDS = 30.0  # how long a former member that is silent is waited for
_SETTLING_SECONDS = 120.0  # for which the workers' number must stay far from the first, before it is tuned for
_LAST_WORD_SECONDS = 3.0
_MOST_ARRIVALS = 100  # at each, TensorFlow leaves four threads in the chief and in every ps, until they restart
_BROKEN_CONNECTION = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class Membership:
    def __init__(
        self, cluster: Cluster | None, settings: Settings, worker_history: WorkerHistory, on_event: Callable[..., None]
    ) -> None:
        """A run in one process has no cluster, and so no peers."""
        self._cluster, self._settings, self.worker_history, self._on_event = cluster, settings, worker_history, on_event
        # TensorFlow's collectives can crash on a group that leaves out a worker which the servers list.
        self.peers = Peers(cluster or Cluster({}), worker_history, all_are_required=settings.scheme == "allreduce")
        self._fingerprint: dict[str, Any] = {}
        self._members: dict[Peer, PeerStatus] = {}  # the peers that the chief trains with, as they were admitted
        self.hardware: Hardware | None = None  # what the members' common graph is built for
        self._lost: dict[Role, Peer] = {}  # former members
        self._failed: set[int] = set()  # workers whose closure has lost its connection
        self._roster: Roster | None = None
        self._arrivals: dict[Peer, Arrival] = {}
        self._arrivals_left = _MOST_ARRIVALS
        self._is_setting_up, self._gathering_since = True, time.monotonic()
        self._tuned_for, self._in_tune_at = 0, time.monotonic()
        self._watcher_error: BaseException | None = None
        self._closed = threading.Event()
        self.why_regroup: str | None = None  # at the next checkpoint

    def __enter__(self) -> Self:
        self.peers.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        self._closed.set()
        self.peers.shut_down(_exit_order(error), 1.0 if isinstance(error, StartAgain) else _SHUTDOWN_SECONDS)

    def absent_workers(self) -> set[int]:
        return {role.index for role in list(self._lost) if role.job == "worker"}

    def ps_loads(self) -> dict[int, Load]:
        return {peer.role.index: status.load for peer in self.peers if (status := peer.status) and status.load}

    def task_statuses(self) -> list[TaskStatus]:
        rows = []
        for peer in self.peers:
            rows.append(row := peer.task_status)
            if peer in self._arrivals:
                row.state = "joining"
            elif peer.is_leaving and peer not in self._members:
                row.state = "left"
            elif not self._is_setting_up and peer not in self._members:
                row.state = f"{'lost' if peer.role in self._lost else 'absent'}: {peer.state}"
            elif self.hardware and peer.role.job == "worker":
                row.devices = self.hardware.label
        return rows

    def gather(self, fingerprint: dict[str, Any]) -> tuple[Cluster, dict[Role, PeerStatus]]:
        """Waits for each task for as long as it makes progress. Returns every ps, and the workers that are ready."""
        assert self._cluster
        self._fingerprint, self._gathering_since = fingerprint, time.monotonic()
        reminded_at = time.monotonic() - _REMINDER_SECONDS / 2
        while awaited := self._awaited():
            stop_request.check()
            if time.monotonic() - reminded_at > _REMINDER_SECONDS:
                reminded_at = time.monotonic()
                console.say(f"Waiting for {_listed(awaited)}")
            time.sleep(_POLL_SECONDS)
        self._settle_hardware()
        for peer in self.peers:
            if peer in self._members:
                self._note_arrival(peer)
            elif self.worker_history.state_of(peer.role.index) != "absent":
                console.warn(f"Going on without {peer}. It can join at any time.")
                self._note_absence(peer)
        members, self._tuned_for = dict(self._members), self._workers_present()
        threading.Thread(target=self._watch, daemon=True).start()
        addresses = {CHIEF: self._cluster.addresses[CHIEF]} | {peer.role: peer.address for peer in members}
        return Cluster(addresses), {peer.role: status for peer, status in members.items()}

    def while_watching(self, set_up: Callable[[], Result]) -> Result:
        """Runs calls to the cluster in another thread, because a lost task would block them for ever."""
        outcome = in_background(set_up)
        while not wait([outcome], _POLL_SECONDS).done:
            self.check()
        if error := outcome.exception():
            self.explain(error)
        self._is_setting_up = False
        return outcome.result()

    def admit_to(self, roster: Roster | None) -> None:
        """From now on, workers that are ready are taken in. None ends that."""
        self._roster = roster

    def note_failure(self, worker: int) -> None:
        self._failed.add(worker)

    def await_last_words(self) -> None:
        """Until each member has had the time to tell all that it knows now."""
        since = time.monotonic() + 2 * _POLL_SECONDS
        while time.monotonic() < since + _LAST_WORD_SECONDS and any(
            peer.heard_all_at < since + _POLL_SECONDS for peer in list(self._members)
        ):
            time.sleep(_POLL_SECONDS)

    def check(self) -> None:
        """Raises if the calls that are under way will never return."""
        if self._watcher_error:
            raise self._watcher_error

    def explain(self, error: BaseException) -> NoReturn:
        """Raises the cause of a failed call. After a broken connection, it waits to see whether a task is lost."""
        if not (self._cluster and isinstance(error, _BROKEN_CONNECTION)):
            raise error
        deadline = time.monotonic() + SILENT_SECONDS + 3
        while time.monotonic() < deadline:
            self.check()
            time.sleep(_POLL_SECONDS)
        if any(peer.lost_at > deadline - 3 * SILENT_SECONDS for peer in list(self._lost.values())):
            raise StartAgain("Regrouping from the last checkpoint.")
        raise StartAgain(
            "A connection between two tasks broke, though the chief reaches them all. Check that each can reach the "
            f"others' ports. TensorFlow said: {error.message.strip()[:300]}",
            is_crash=True,
        )

    def _workers_present(self) -> int:
        return sum(peer.role.job == "worker" for peer in self._members)

    def _awaited(self) -> list[Peer]:
        """The peers that are still worth waiting for. Raises if the run cannot start without one that is overdue."""
        timeout = self._settings.startup_timeout
        for peer in self.peers:
            if rejection := peer.rejection(self._fingerprint):
                if peer.role.job == "ps" or self.worker_history.state_of(peer.role.index) is None:
                    raise rejection
                self._reject(peer, rejection)
        self._members = {peer: status for peer in self.peers if (status := peer.ready_status)}
        missing = [peer for peer in self.peers if peer not in self._members]
        overdue = [peer for peer in missing if time.monotonic() - peer.progressed_at > timeout]
        workers = {peer for peer in self.peers if peer.role.job == "worker"}
        if any(peer.is_required for peer in overdue) or workers <= set(overdue):
            raise Failure(
                f"Gave up after {timeout:g} s on {_listed(overdue)}. "
                "Start each task, check its address and firewall, or raise --startup_timeout."
            )
        if workers <= set(missing):
            return missing
        return [peer for peer in missing if time.monotonic() - peer.progressed_at <= self._wait_limit(peer)]

    def _settle_hardware(self) -> None:
        """Rejects a worker with fewer devices than the others, since they would all be limited to what it has."""
        self.hardware = common_hardware([status.hardware for status in self._members.values() if status.hardware])
        for peer, status in list(self._members.items()):
            if rejection := _hardware_rejection(peer, status, self.hardware):
                if peer.is_required:
                    raise rejection
                self._reject(peer, rejection)
                self._note_absence(peer)
                del self._members[peer]

    def _wait_limit(self, peer: Peer) -> float:
        timeout = self._settings.startup_timeout
        state = None if peer.is_required else self.worker_history.state_of(peer.role.index)
        if state == "absent":  # if it is already restarting, the scheme had better be tuned with it
            return timeout if peer.status and time.monotonic() < self._gathering_since + _RETURN_SECONDS else -1
        if state == "expected":  # going on without it would only lead to another regrouping
            return max(timeout, _RETURN_SECONDS)
        return timeout if state is None or peer.status else min(timeout, _RETURN_SECONDS)

    def _watch(self) -> None:
        looked_at = time.monotonic()
        try:
            while not self._closed.wait(_POLL_SECONDS):
                gap, looked_at = time.monotonic() - looked_at, time.monotonic()
                if self._roster:
                    self.peers.add_callers()
                for peer in self.peers:
                    if gap > _PAUSE_SECONDS:
                        peer.discount_pause(gap)
                    self._look_at(peer)
                self._check_the_number()
        except BaseException as error:
            self._watcher_error = error

    def _look_at(self, peer: Peer) -> None:
        if peer in self._members:
            self._look_for_loss(peer)
        elif peer in self._arrivals:
            self._follow(peer, self._arrivals[peer])
        elif rejection := peer.rejection(self._fingerprint):
            self._reject(peer, rejection)
        elif (status := peer.ready_status) and self._roster and not self.why_regroup:
            self._admit(peer, status, self._roster)
        elif peer.is_unlisted and peer.silence > _RETURN_SECONDS:
            self.peers.forget(peer)

    def _look_for_loss(self, peer: Peer) -> None:
        has_failed = peer.role.job == "worker" and peer.role.index in self._failed
        if not (reason := peer.why_gone(self._members[peer]) or (has_failed and "its connection broke")):
            return
        admitted = self._members.pop(peer)
        self._lost[peer.role], peer.lost_at = peer, time.monotonic()
        self._note_absence(peer)
        if peer.is_leaving:
            console.say(f"{peer.name} has left")
        else:
            console.warn(f"Lost {peer.name}: {reason}")
            peer.evict(admitted, _exit_order(StartAgain("The chief took this task for lost.")))
        if peer.is_required or self._is_setting_up:
            raise StartAgain("Regrouping from the last checkpoint.")
        if self._roster:
            self._roster.dismiss(peer.role.index)

    def _admit(self, peer: Peer, status: PeerStatus, roster: Roster) -> None:
        assert self.hardware
        rejection = _hardware_rejection(peer, status, self.hardware)
        if rejection and (self._workers_present() or peer.is_unlisted):
            self._reject(peer, rejection)
        elif rejection or not self._arrivals_left:
            self._regroup_for(peer)
        else:
            self._failed.discard(peer.role.index)
            self._arrivals_left -= 1
            self._arrivals[peer] = Arrival(peer, status, roster, self._settings.startup_timeout)

    def _follow(self, peer: Peer, arrival: Arrival) -> None:
        is_gone = peer.why_gone(arrival.status)
        if arrival.is_under_way and not is_gone:
            return
        del self._arrivals[peer]
        if not (is_gone or arrival.problem):
            self._members[peer] = arrival.status
            self._lost.pop(peer.role, None)
            self._note_arrival(peer)
            arrival.roster.start(peer.role.index)
            return
        arrival.roster.dismiss(peer.role.index)
        if arrival.is_stuck:
            self._regroup_for(peer)
        elif not is_gone and self.peers.has_failed_twice(peer):
            self._reject(peer, Failure(f"{peer.name} {arrival.problem}"))
        elif not peer.is_leaving:
            peer.evict(arrival.status, _exit_order(StartAgain("The chief could not take this task in.")))

    def _regroup_for(self, peer: Peer) -> None:
        console.say(f"{peer.name} is ready to join")
        if not peer.is_unlisted:
            self.worker_history.mark(peer.role.index, "expected")
        self.why_regroup = "Regrouping, to take in a worker."

    def _check_the_number(self) -> None:
        now, present = time.monotonic(), self._workers_present()
        most = 2 * self._tuned_for if self._tuned_for > 1 else 1  # one worker is tuned as one process is
        if not present or self._tuned_for / 2 <= present <= most:
            self._in_tune_at = now
        elif now - self._in_tune_at > _SETTLING_SECONDS:
            self.why_regroup = f"Regrouping, to tune the scheme for {console.count(present, 'worker')}."
        if not present and not self._arrivals:
            stop_request.check()
            if self.why_regroup:
                raise StartAgain("Regrouping from the last checkpoint.")
            awaited = {*self._lost.values(), *(peer for peer in self.peers if peer.role.job == "worker")}
            if now - max(peer.progressed_at for peer in awaited) > self._settings.startup_timeout:
                raise Failure(
                    f"No worker came back in {self._settings.startup_timeout:g} s: {_listed(self._lost.values())}. "
                    "Their own logs may say why. The same commands resume the run from its last checkpoint."
                )

    def _reject(self, peer: Peer, rejection: Failure) -> None:
        assert peer.status
        console.warn(f"Turned away: {rejection}")
        peer.evict(peer.status, _exit_order(rejection))

    def _note_arrival(self, peer: Peer) -> None:
        self.peers.note_success(peer)
        if peer.role.job == "worker" and (state := self.worker_history.state_of(peer.role.index)) != "present":
            if state or peer.is_unlisted:
                console.say(f"{peer.name} has joined")
            self.worker_history.mark(peer.role.index, "present")
            self._on_event("worker_joined", task=peer.role.index)

    def _note_absence(self, peer: Peer) -> None:
        role = peer.role
        if role.job == "ps" or self.worker_history.state_of(role.index) == "present":
            self._on_event(f"{role.job}_lost", task=role.index)
        if role.job == "worker":
            self.worker_history.mark(role.index, "absent")


def _hardware_rejection(peer: Peer, status: PeerStatus, common: Hardware) -> BadInput | None:
    reason = status.hardware and status.hardware.shortfall(common)
    return BadInput(f"{peer.name} {reason}") if reason else None


def _exit_order(error: BaseException | None) -> Heartbeat:
    if isinstance(error, StartAgain):
        return Heartbeat(exit_code=StartAgain.PLANNED, reason=str(error))
    return Heartbeat(exit_code=exit_code_of(error), reason=str(error)) if error else Heartbeat(exit_code=0)


def _listed(peers: Iterable[Peer]) -> str:
    return "; ".join(map(str, peers))
