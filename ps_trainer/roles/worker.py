"""A worker indexes its own copy of the corpus, then runs the closures that the chief sends."""

from concurrent.futures import Future
from typing import Any

from ps_trainer.cluster.spec import Cluster, Role
from ps_trainer.config.settings import Settings
from ps_trainer.engine.devices import find_devices
from ps_trainer.engine.feed import Feed, hold_requests, start_feeding
from ps_trainer.engine.nccl import set_nccl_interface
from ps_trainer.engine.precision import with_own_precision
from ps_trainer.engine.timing import multiplications_a_second, step_seconds
from ps_trainer.membership.control_channel import PeerStatus
from ps_trainer.membership.fingerprint import training_fingerprint
from ps_trainer.membership.server import serve
from ps_trainer.terminal import console
from ps_trainer.training.memory_needs import check_host
from ps_trainer.training.out_of_memory import explaining_out_of_memory
from ps_trainer.training.warm_start import resolve_warm_start


def run_worker(role: Role, cluster: Cluster, settings: Settings) -> int:
    feed: Feed | None = None
    briefing: Future[dict[str, Any]] = Future()

    def prepare() -> PeerStatus:
        nonlocal feed
        with explaining_out_of_memory(role, settings):
            devices = find_devices(settings)
            agreed, task, _ = resolve_warm_start(settings, is_chief=False, briefing=briefing.result)
            check_host(role, cluster, agreed, task)
            corpus = task.corpus("train", quiet=True)
            hardware = with_own_precision(devices, agreed, task)
            feed = start_feeding(agreed, task, corpus, role.index, hardware)
            status = PeerStatus(state="ready", hardware=hardware)
            if settings.auto_size:
                status.multiplications_a_second = multiplications_a_second(hardware)
            elif settings.scheme == "auto":
                status.step_seconds = step_seconds(agreed, task, corpus, hardware)
        console.say(f"Ready, with {console.count(len(corpus), 'clip')}, on {hardware.where}")
        status.fingerprint = training_fingerprint(agreed, task.state(), corpus)
        return status

    def work_done(steps: int) -> str:
        return f"Worked on {console.count(feed.batches_served if feed else 0, 'batch')}, with the run at step {steps:,}"

    hold_requests()
    set_nccl_interface(cluster.addresses[role], settings)
    exit_code = serve(role, cluster, settings, prepare, work_done, briefing if settings.pretrained else None)
    if feed and feed.batches_served:
        feed.close()
        console.say(f"Done, after {console.count(feed.batches_served, 'batch')}")
    return exit_code
