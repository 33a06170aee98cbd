"""buildah builds the CPU image, with no registry: a Debian from debootstrap stands in for the Python image."""

import json
import os
import shutil
import ssl
import subprocess

import pytest

from tests.corpora import tiny_flags
from tests.platforms.test_image import ROOT
from tests.processes import program_named, summary

CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"


@pytest.fixture
def buildah(tmp_path):
    """Its command, with a store of its own that needs no overlay file system."""
    if os.geteuid():
        pytest.skip("needs root")
    store = tmp_path / "store"
    yield [program_named("buildah"), f"--root={store}/images", f"--runroot={store}/run", "--storage-driver=vfs"]
    shutil.rmtree(store, ignore_errors=True)


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def make_base(buildah):
    container = output_of(*buildah, "from", "scratch")
    root = output_of(*buildah, "mount", container)
    output_of(program_named("debootstrap"), "--variant=minbase", "--include=python3-venv", "bookworm", root)
    output_of("chroot", root, "python3", "-m", "venv", "/usr/local")
    # pip trusts what this machine trusts, which a network's proxy may need.
    shutil.copy(ssl.get_default_verify_paths().cafile, f"{root}/{CERTIFICATES}")
    variables = [f"--env=PIP_CERT=/{CERTIFICATES}", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
    output_of(*buildah, "config", *variables, container)
    output_of(*buildah, "commit", "--rm", container, "base")


@pytest.mark.slow
def test_a_cluster_trains_and_exports_inside_the_image_as_its_own_user(buildah, processes, speech, tmp_path):
    make_base(buildah)
    output_of(*buildah, "build", "--isolation=chroot", "--from=localhost/base", "--tag=built", ROOT)
    config = json.loads(output_of(*buildah, "inspect", "--type=image", "built"))["OCIv1"]["config"]
    container = output_of(*buildah, "from", "--pull-never", "built")

    workspace = shutil.copytree(speech, tmp_path / "workspace")
    os.chown(workspace, 1000, 1000)
    volume = f"--volume={workspace}:{config['WorkingDir']}"
    inside = [*buildah, "run", "--isolation=chroot", volume, container, "--", *config["Entrypoint"]]
    flags = tiny_flags(".", checkpoint_dir="run", export_dir="export")
    processes.start("launch", "1:2:0", *flags, program=inside).wait()
    assert summary(workspace / "run")["status"] == "finished"
    assert (workspace / "export/export.json").stat().st_uid == 1000

    said = processes.start("transcribe", "--export_dir=export", "dev.csv", "--json", program=inside).wait().stdout
    assert len(said.splitlines()) == len((workspace / "dev.csv").read_text().splitlines()) - 1
