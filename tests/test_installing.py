"""The wheel, away from the checkout. scripts/check-installs.sh does whole installs on each Python."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from ps_trainer import __version__
from ps_trainer.cli.main import main
from ps_trainer.config import shipped

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_names_its_recipes_and_clusters(processes, tmp_path):
    source, site, empty = (tmp_path / name for name in ("source", "site", "empty"))
    for name in ("ps_trainer", "cluster_configs"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {str(path.relative_to(source)) for path in source.glob("ps_trainer/**/*") if path.is_file()}
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        wheel.extractall(site)
    shutil.rmtree(source)
    empty.mkdir()

    def run(*words):
        return processes.run(*words, cwd=empty, env={"PYTHONPATH": str(site)}).stdout

    assert run("--version") == f"ps-trainer {__version__}\n"
    assert all(
        path.stem in run("examples")
        for path in [ROOT / "cluster_configs/ssh.yaml", ROOT / "cluster_configs/recipes/an4.yaml"]
    )
    assert run("examples", "an4") == (ROOT / "cluster_configs/recipes/an4.yaml").read_text()
    commands = run("launch", "local", "--config", "digits", "--dry-run")
    assert f"{site}/ps_trainer/config/cluster_configs/recipes/digits.yaml" in commands
    assert f"{site}/ps_trainer/demo/corpus/train.csv" in commands


def test_a_users_own_file_wins_over_a_shipped_one_and_is_never_replaced_by_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "an4").mkdir()  # as the corpus may well be
    (tmp_path / "digits").touch()
    assert shipped.find("recipe", "an4") == shipped.find("recipe", "cluster_configs/recipes/an4.yaml")
    assert shipped.find("recipe", "an4").is_file() and shipped.find("recipe", "digits") == Path("digits")
    assert main(["launch", "ssh.yaml"]) == main(["train", "--config", "an5"]) == main(["examples", "an5"]) == 2
    errors = capsys.readouterr().err
    assert "shipped clusters are" in errors and "shipped recipes are an4" in errors and "mean an4?" in errors
