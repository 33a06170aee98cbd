"""The install script, with stand-ins for Python and the NVIDIA tool that record what is asked of them."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PYTHON = """#!/bin/sh
case "$2" in
  venv) mkdir -p "$4/bin"; cp "$0" "$4/bin/python" ;;
  pip) [ "$3" = install ] || exit 0
       echo "$*" >> "$CALLS"; case "$4" in "${BROKEN:-none}"*) exit 1 ;; esac
       printf '#!/bin/sh\\nprintf "%%s\\\\n" "$PWD" "$@"\\n' > "${0%/*}/ps-trainer"; chmod +x "${0%/*}/ps-trainer" ;;
esac
"""


@pytest.fixture
def run_cluster(tmp_path):
    checkout, tools = tmp_path / "a checkout", tmp_path / "tools"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    for name in ("run-cluster.sh", "setup.cfg"):
        shutil.copy(ROOT / name, checkout)
    tools.mkdir()

    def run(*words, driver=False, **variables):
        for name, text in {"python3": PYTHON, "nvidia-smi": f"#!/bin/sh\nexit {int(not driver)}\n"}.items():
            (tools / name).write_text(text)
            (tools / name).chmod(0o755)
        environment = {"PATH": f"{tools}:/usr/bin:/bin", "CALLS": str(tmp_path / "calls"), **variables}
        command = [checkout / "run-cluster.sh", *words]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result, (tmp_path / "calls").read_text().splitlines()

    return run


def test_it_installs_once_and_passes_words_on_unchanged(run_cluster, tmp_path):
    run_cluster()
    result, installs = run_cluster("1:2:0", "--train_files", "a b $HOME 中.csv")
    assert installs == ["-m pip install --editable .[lm,onnx,parquet]"]
    assert result.stdout.splitlines() == [str(tmp_path), "launch", "1:2:0", "--train_files", "a b $HOME 中.csv"]


def test_an_nvidia_driver_adds_the_gpu_extra(run_cluster):
    assert run_cluster(driver=True)[1][0] == "-m pip install --editable .[lm,onnx,parquet,gpu]"


def test_a_failed_install_is_explained_and_tried_again(run_cluster):
    result, _ = run_cluster(BROKEN="--editable")
    assert (result.returncode, "install.log" in result.stderr) == (1, True)
    result, installs = run_cluster()
    assert (result.returncode, len(installs)) == (0, 2)
