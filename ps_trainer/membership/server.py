"""What a ps and a worker share: a stock TensorFlow server that stays up until the chief says that the run is over."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import tensorflow as tf

from ps_trainer.cluster.spec import CHIEF, Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.errors import Failure, Interrupted, StartAgain, exit_code_of
from ps_trainer.gateway.process import gateway
from ps_trainer.membership.control_channel import THIS_PROCESS, ControlChannel, Heartbeat, PeerStatus
from ps_trainer.processes import LAUNCHER_PID, in_background, stop_request
from ps_trainer.telemetry.cpu_load import own_load
from ps_trainer.terminal import console, progress

_POLL_SECONDS = 0.25
_REMINDER_SECONDS = 15.0
_WORK_LINE_SECONDS = 60.0
_ORPHANED_SECONDS = 4.0
_STUCK_SECONDS = 15.0  # by then the chief counts this task as lost
_SIGNAL_GRACE_SECONDS = 3.0  # for the chief to say that it got the signal too
_FAILURE_GRACE_SECONDS = 15.0  # for the chief to read why this task failed


def serve(
    role: Role,
    cluster: Cluster,
    settings: Settings,
    prepare: Callable[[], PeerStatus],
    work_done: Callable[[int], str] | None = None,
    briefing: Future[dict[str, Any]] | None = None,
    answer: Callable[[Heartbeat], dict[str, Any]] = lambda _: {},
) -> int:
    """Serves until the chief orders this task to exit, and returns the run's exit code.

    The server already answers while `prepare` runs, so that a slow start is not mistaken for a dead task.
    `work_done` turns the run's step count into a line for this task's log. `briefing` gets the chief's.
    `answer` is shown the latest heartbeat several times a second, and returns more for this task's status.
    """
    address = cluster.addresses[role]
    server = _start_server(role, cluster, settings)
    console.say(f"Listening on {address}")
    chief = cluster.name(CHIEF) if CHIEF in cluster.addresses else "chief"
    if CHIEF not in cluster.addresses and Role("worker") in cluster.addresses:
        chief = f"chief, run by {cluster.name(Role('worker'))}"
    preparation = ThreadPoolExecutor(1).submit(prepare)
    if briefing:
        in_background(lambda: briefing.set_result(_await_briefing(ControlChannel(role, server.target))))
    log = _Log(chief, work_done)
    exit_order = _await_exit_order(
        role, ControlChannel(role, server.target), preparation, log, settings.startup_timeout, answer
    )
    if exit_order.asks_for_restart:
        raise StartAgain(exit_order.reason)
    if exit_order.reason and LAUNCHER_PID not in os.environ:  # a launcher shows the chief's own words
        console.say(f"The chief ended this task: {exit_order.reason}")
    return exit_order.exit_code or 0


def _start_server(role: Role, cluster: Cluster, settings: Settings) -> tf.distribute.Server:
    config = tf.compat.v1.ConfigProto(device_count={"CPU": settings.cpu_devices})
    known = [role]  # the chief brings the whole cluster when it connects
    if settings.scheme == "allreduce" and role.job == "worker":
        known = cluster.roles("worker")  # collectives go by the server's own list
        config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
    tasks = {role.job: {each.index: str(cluster.addresses[each]) for each in known}}
    return tf.distribute.Server(tasks, job_name=role.job, task_index=role.index, protocol="grpc", config=config)


def _await_briefing(channel: ControlChannel) -> dict[str, Any]:
    """The wait for the chief's heartbeats sets the deadline."""
    while True:
        with suppress(tf.errors.OpError):
            if (values := channel.read_briefing()) is not None:
                return values
        time.sleep(_POLL_SECONDS)


class _OwnServer:
    """Calls this task's own server from another thread.

    Steps left behind by a broken link can occupy all the server's threads. A call then never returns, whatever its
    deadline.
    """

    def __init__(self, channel: ControlChannel) -> None:
        self._channel, self._caller = channel, ThreadPoolExecutor(1)
        self._call: Future[Heartbeat] | None = None
        self._posted: PeerStatus | None = None

    def exchange(self, status: PeerStatus) -> Heartbeat | None:
        """The chief's latest heartbeat, or None if the server has not answered yet."""
        call = self._call or self._caller.submit(self._post_and_read, status)
        self._call = call if wait([call], _POLL_SECONDS).not_done else None
        with suppress(tf.errors.OpError):  # a server that goes on failing counts as stuck
            return None if self._call else call.result()
        return None

    def _post_and_read(self, status: PeerStatus) -> Heartbeat:
        if status != self._posted:
            self._channel.post(status)
            self._posted = status
        return self._channel.read_heartbeat()


class _Log:
    """Logs a line when this task joins the cluster, and a line of progress each minute."""

    def __init__(self, chief: str, work_done: Callable[[int], str] | None) -> None:
        self.chief, self._work_done = chief, work_done
        self._due_at: float | None = None

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        if self._work_done and self._due_at is None:
            self._due_at = time.monotonic() + _WORK_LINE_SECONDS / 4
            console.say(f"Joined the {self.chief}")
        elif self._work_done and heartbeat.steps and time.monotonic() > (self._due_at or 0):
            self._due_at = time.monotonic() + _WORK_LINE_SECONDS
            console.say(self._work_done(heartbeat.steps))


def _await_exit_order(
    role: Role,
    channel: ControlChannel,
    preparation: Future[PeerStatus],
    log: _Log,
    timeout: float,
    answer: Callable[[Heartbeat], dict[str, Any]] = lambda _: {},
) -> Heartbeat:
    heartbeat, own_server, chief = Heartbeat(), _OwnServer(channel), log.chief
    silence = failed_for = reminded_after = stuck_for = 0.0
    while heartbeat.exit_code is None:
        error = preparation.exception() if preparation.done() else None
        if error and not isinstance(error, Interrupted) and failed_for > _FAILURE_GRACE_SECONDS:
            raise error
        chief_is_saving = heartbeat.stopping and silence < _FAILURE_GRACE_SECONDS
        if not chief_is_saving and (not heartbeat.time or stop_request.seconds_ago > _SIGNAL_GRACE_SECONDS):
            stop_request.check()
        if silence > timeout:
            raise error or Failure(
                f"No word from the {chief} for {timeout:g} s. Check that it runs and can reach this port, "
                "or raise --startup_timeout."
            )
        if silence > reminded_after + _REMINDER_SECONDS:
            reminded_after = silence
            console.say(f"Waiting for the {chief}: {silence:.0f} of {timeout:g} s")

        began = time.monotonic()
        time.sleep(_POLL_SECONDS)
        identity = {"process": THIS_PROCESS, "chief": heartbeat.chief, "orphaned": silence > _ORPHANED_SECONDS}
        reply = own_server.exchange(_status(role, preparation).model_copy(update=identity | answer(heartbeat)))
        latest = reply or heartbeat  # a busy server is not a reason to leave
        seconds = min(1.0, time.monotonic() - began)  # any longer, and this process was suspended
        stuck_for = stuck_for + seconds if reply is None and heartbeat.chief and preparation.done() else 0.0
        if stuck_for > _STUCK_SECONDS:
            raise StartAgain("This task's TensorFlow server is stuck.")
        silence, failed_for = silence + seconds, failed_for + seconds if error else 0.0
        if heartbeat.chief not in (None, latest.chief) and latest.exit_code is None:
            raise StartAgain("A new chief has taken over.")  # restarting frees what the last chief placed here
        if latest != heartbeat:
            heartbeat, silence, reminded_after = latest, 0.0, 0.0
            if heartbeat.exit_code is None and preparation.done() and not error:
                log.on_heartbeat(heartbeat)
    return heartbeat


def _status(role: Role, preparation: Future[PeerStatus]) -> PeerStatus:
    if not preparation.done():
        return PeerStatus(message=progress.activity())
    if error := preparation.exception():
        return PeerStatus(state="failed", message=str(error), exit_code=exit_code_of(error))
    return preparation.result().model_copy(update={"load": own_load(gateway.cpu_seconds) if role.job == "ps" else None})
