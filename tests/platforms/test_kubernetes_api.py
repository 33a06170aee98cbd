"""The launcher, and the commands that it prints, against a real API server with the real kubectl."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.clusters.hosts import hosts_on_a_switch
from tests.platforms.control_plane import CORE, JOBS, POLICIES, ControlPlane, Node
from tests.platforms.runs import AWKWARD, assert_exported, one_epoch
from tests.processes import program_named, summary, wait_until

pytestmark = pytest.mark.slow
PODS = [f"ps-trainer-{name}.ps-trainer" for name in ("chief-0", "ps-0", "worker-0", "worker-1")]


def conditions(plane):
    found = (each for job in plane.items(JOBS) for each in job["status"].get("conditions", ()))
    return [each["type"] for each in found if each["type"] in ("Complete", "Failed")]


def test_a_job_is_followed_evicted_cancelled_and_run_to_its_end(processes, speech, tmp_path):
    (tmp_path / "plane").mkdir()
    plane = ControlPlane(processes, tmp_path / "plane")
    path = f"{Path(sys.executable).parent}:{Path(program_named('kubectl')).parent}:{os.environ['PATH']}"
    own = {"PATH": path, "KUBECONFIG": str(plane.config), "KUBECACHEDIR": str(tmp_path / "plane/cache")}
    cluster = f"launcher: kubernetes\nimage: ours\nworkers: 2\nvolumes:\n  {tmp_path}: pvc:runs"
    (tmp_path / "cluster.yaml").write_text(cluster)

    def launch(exit_code=0, **changes):
        flags = one_epoch(speech, tmp_path, **changes)
        return processes.run("launch", "cluster.yaml", *flags, env=own, exit_code=exit_code).output

    def shell(line):
        return processes.start(line, program=["sh", "-c"], env=own)

    follow, delete = re.findall(r"^\s+(kubectl .*)", launch(epochs=100_000), re.MULTILINE)
    log = shell(follow)  # before any pod has started
    assert "A job of this name is there" in launch(exit_code=1)
    with (
        hosts_on_a_switch(len(PODS), aliases=PODS) as hosts,
        Node(plane, processes, dict(zip(PODS, hosts, strict=True)), {"PATH": path}) as node,
    ):
        log.wait_for_text("Epoch 2/")
        assert "Training set:" in log.stdout

        worker = next(name for name in node.started if "worker-1" in name)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
        plane.ask("POST", f"{CORE}/pods/{worker}/eviction", eviction)
        wait_until(lambda: len(node.started) == len(PODS) + 1, "the evicted pod's replacement")
        list(node.started.values())[-1].wait_for_text("Ready, with")

        shell(delete).wait()
        assert not any(map(plane.items, (JOBS, POLICIES, f"{CORE}/pods", f"{CORE}/secrets", f"{CORE}/services")))
        assert (summary(tmp_path / AWKWARD)["status"], node.ended_unguarded) == ("interrupted", [])
        log.wait()

        launch(epochs=None, more_epochs=2)
        wait_until(lambda: len(conditions(plane)) == 3, "the Jobs to end")
        assert conditions(plane) == ["Complete"] * 3
    assert_exported(tmp_path, workers=2)
