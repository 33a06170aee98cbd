"""`train` runs each of its roles in a child process, and stays outside TensorFlow to restart it or say how it ended.

A new process is the only way to reset a TensorFlow server. And the kernel gives no warning before it kills a process
for memory, so only a parent can report that.
"""

import os
import select
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from ps_trainer.artifacts.checkpoints import Checkpoints, what_is_left
from ps_trainer.artifacts.record import RunRecord
from ps_trainer.cluster.key import cluster_key
from ps_trainer.cluster.ports import check_port_is_free
from ps_trainer.cluster.ranks import ResolvedCluster
from ps_trainer.cluster.spec import CHIEF, Role
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.errors import Failure, Interrupted, StartAgain, exit_code_of
from ps_trainer.gateway.process import gateway
from ps_trainer.membership.worker_history import WorkerHistory
from ps_trainer.processes import Lifeline, die_with, stop_request
from ps_trainer.terminal import console
from ps_trainer.tf_setup import keep_freed_memory, start_tensorflow
from ps_trainer.training.out_of_memory import kernel_memory_kills, out_of_memory

_POLL_SECONDS = 0.1
_FOLLOWER_SECONDS = 2.0  # for a command's other roles to leave by themselves after its first
_GATEWAY_SECONDS = 5.0  # for a gateway to follow its role's process, and free the port
_MOST_CRASHES, _CRASH_WINDOW_SECONDS = 3, 1800.0


def supervise(resolved: ResolvedCluster, settings: Settings) -> int:
    """Returns the exit code of the first role: the chief's, where this command runs several."""
    cluster, roles = resolved.cluster, resolved.roles
    for role in roles:
        if role.job != "ps":
            (checks.check_for_chief if role == CHIEF else checks.check_for_worker)(settings)
        if cluster:
            check_port_is_free(role, cluster.addresses[role])

    key = cluster_key() if cluster and not settings.trust_network else None
    stop_request.listen()  # before the fork, so that no child is ever without its handlers
    lifeline = Lifeline()
    leader, *followers = children = [_Child(role, resolved, settings, key) for role in roles]
    try:
        while leader.poll() is None:
            lifeline.check()
            for child in children:
                if child.poll() is None and stop_request.signal:
                    child.send(signal.SIGKILL if stop_request.is_overdue else stop_request.signal)
            time.sleep(_POLL_SECONDS)
        deadline = time.monotonic() + _FOLLOWER_SECONDS
        while any(follower.poll() is None for follower in followers) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return leader.poll() or 0
    finally:
        for child in children:
            child.kill()


class _Child:
    def __init__(self, role: Role, resolved: ResolvedCluster, settings: Settings, key: str | None) -> None:
        self._role, self._resolved, self._settings, self._key = role, resolved, settings, key
        self._worker_history, self._parent = WorkerHistory(), os.getpid()
        self._exit_code: int | None = None
        self._crashed_at: list[float] = []
        self._start()

    def _start(self) -> None:
        self._sent: set[int] = set()
        self._memory_kills = kernel_memory_kills()
        self._exit_pipe, held_open = os.pipe()
        self._pid = os.fork()  # safe here: there is no TensorFlow, and the only thread is fsspec's, which is idle
        if self._pid == 0:
            self._run_in_child()
        os.close(held_open)

    def _run_in_child(self) -> NoReturn:
        role, resolved, exit_code = self._role, self._resolved, 1
        try:
            if len(resolved.roles) > 1 or resolved.is_rank:
                console.label_lines(str(role), is_rank=resolved.is_rank)
            if resolved.cluster:
                gateway.open(resolved.cluster, role, self._key)
            threading.Thread(target=die_with, args=(self._parent,), daemon=True).start()
            if resolved.share and role.job != "ps":
                os.environ.update(resolved.share.variables(os.environ))
            exit_code = _run_role(role, resolved, self._settings, self._worker_history)
        except StartAgain as restart:
            console.say(str(restart) if role == CHIEF else f"Starting afresh. {restart}")
            exit_code = restart.exit_code
        except (Failure, Interrupted, OSError) as error:
            console.explain(error)
            exit_code = exit_code_of(error)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(exit_code)  # TensorFlow's servers cannot be stopped, and its exit handlers wait for absent peers

    def _await_gateway(self) -> None:
        """The pipe closes when both the child and its gateway have exited."""
        select.select([self._exit_pipe], [], [], _GATEWAY_SECONDS)
        os.close(self._exit_pipe)

    def send(self, number: int) -> None:
        if number not in self._sent:
            self._sent.add(number)
            os.kill(self._pid, number)

    def poll(self) -> int | None:
        if self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._await_gateway()
                self._exit_code = self._after_exit(os.waitstatus_to_exitcode(status))
                if self._exit_code is None:
                    self._start()
        return self._exit_code

    def kill(self) -> None:
        if self._exit_code is None:
            self.send(signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._await_gateway()

    def _after_exit(self, return_code: int) -> int | None:
        """Returns the command's exit code, or None if the process is to be restarted."""
        if return_code >= 0 and return_code not in (StartAgain.PLANNED, StartAgain.CRASHED):
            return return_code
        is_chief = self._role == CHIEF
        if stop_request.signal and not is_chief:
            return 128 + stop_request.signal
        if return_code == StartAgain.PLANNED:
            return None  # a chief starts again even to stop, because it has to tell the others
        cause = "lost a connection" if return_code > 0 else f"died of {signal.Signals(-return_code).name}"
        death = f"The process of {self._role if self._resolved.cluster else 'the trainer'} {cause}."
        end = self._reason_to_give_up(return_code, death)
        if end is None:
            console.warn(f"{death} Starting it again.")
            return None
        folder = self._settings.checkpoint_dir
        console.error(f"{end} {what_is_left(folder)}" if is_chief and folder else str(end))
        end = Interrupted(stop_request.signal) if stop_request.signal else end
        if is_chief:
            _leave_summary(self._settings, end)
        return end.exit_code

    def _reason_to_give_up(self, return_code: int, death: str) -> Failure | Interrupted | None:
        if stop_request.signal:
            return Failure("Stopped without a last checkpoint.")
        role = self._role if self._resolved.cluster else None
        advice = out_of_memory(role, self._settings, "dev_batch_size" if role == CHIEF else "train_batch_size")
        if return_code == -signal.SIGKILL:  # always from outside, so it is no sign that the next process will die too
            return Failure(f"{advice} (The kernel killed it.)") if kernel_memory_kills() > self._memory_kills else None
        if return_code < 0 and _address_space_is_limited():
            return Failure(f"{death} The likely cause is `ulimit -v`. {advice}")
        now = time.monotonic()
        self._crashed_at = [*(then for then in self._crashed_at if now - then < _CRASH_WINDOW_SECONDS), now]
        if len(self._crashed_at) < _MOST_CRASHES:
            return None
        return Failure(
            f"{death} That makes {_MOST_CRASHES} crashes in {_CRASH_WINDOW_SECONDS / 60:g} minutes. "
            "Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own log."
        )


def _leave_summary(settings: Settings, end: Failure | Interrupted) -> None:
    """Writes the summary for a chief that died, so that an earlier run's is not mistaken for this one's."""
    assert settings.checkpoint_dir
    with suppress(Failure, Interrupted, OSError), RunRecord(settings.checkpoint_dir) as record:
        record.continue_from(Checkpoints(record.folder))
        raise end


def _address_space_is_limited() -> bool:
    return sys.platform == "linux" and psutil.Process().rlimit(psutil.RLIMIT_AS)[0] != psutil.RLIM_INFINITY


def _run_role(role: Role, resolved: ResolvedCluster, settings: Settings, worker_history: WorkerHistory) -> int:
    cluster = resolved.cluster
    trains = role.job == "worker" or cluster is None
    gpus, fine_tunes = trains or (role == CHIEF and settings.chief_gpu), bool(settings.pretrained)
    start_tensorflow(gpus=gpus, keepalive=role == CHIEF, trains=trains, fine_tunes=fine_tunes)
    keep_freed_memory(large_blocks=False)  # until it turns out to take the steps of a small model
    if role == CHIEF:
        from ps_trainer.roles.chief import run_chief

        return run_chief(cluster, settings, worker_history)

    from ps_trainer.roles.ps import run_ps
    from ps_trainer.roles.worker import run_worker

    assert cluster
    if role.job == "ps":
        return run_ps(role, cluster, settings)
    return run_worker(role, cluster, settings, resolved.invitation)
