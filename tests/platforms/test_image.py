"""The Dockerfile is linted, and its steps are taken by hand for what buildah's chroot cannot show: being process 1."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.corpora import tiny_flags
from tests.processes import summary

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_the_dockerfile_passes_hadolint_and_neither_image_runs_as_root():
    hadolint = Path(sys.executable).with_name("hadolint")
    # Those two ask for pinned versions, which setup.cfg holds, and for a pip flag that a variable stands for.
    subprocess.run([hadolint, "--ignore=DL3013", "--ignore=DL3042", ROOT / "Dockerfile"], check=True)
    _, *images = DOCKERFILE.split("\nFROM base")
    assert [re.findall("^USER (.*)", image, re.MULTILINE) for image in images] == [["1000"], ["1000"]]


def test_the_gpu_image_looks_for_the_driver_where_gke_mounts_it():
    (gpu,) = [image for image in DOCKERFILE.split("\nFROM base") if image.startswith(" AS gpu")]
    assert "/usr/local/nvidia/lib64" in re.search(r"^ENV .*LD_LIBRARY_PATH=(\S+)", gpu, re.MULTILINE)[1].split(":")


@pytest.mark.slow
def test_its_install_steps_give_an_entry_point_that_saves_on_sigterm_as_process_1(processes, hosts, speech, tmp_path):
    base, source = DOCKERFILE.split("\nFROM base")[0], tmp_path / "source"
    source.mkdir()
    for *names, target in map(shlex.split, re.findall("^COPY (.*)", base, re.MULTILINE)):
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    os.environ["PATH"] = f"{tmp_path}/venv/bin:{os.environ['PATH']}"
    for step in re.findall("^RUN (pip .*)", base, re.MULTILINE):
        subprocess.run(step, shell=True, cwd=source, check=True, capture_output=True)

    entry_point = json.loads(re.search("^ENTRYPOINT (.*)", base, re.MULTILINE)[1])
    program = [*hosts[0].prefix, "unshare", "--pid", "--fork", "--mount-proc", *entry_point]
    container = processes.start("train", *tiny_flags(speech, epochs=100000, checkpoint_dir="run"), program=program)
    psutil.Process(container.wait_for_text("Epoch 1/").popen.pid).children()[0].send_signal(signal.SIGTERM)
    container.wait(143)
    assert summary(tmp_path / "run")["status"] == "interrupted"
