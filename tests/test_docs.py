"""The manual's commands, links and generated pages."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from ps_trainer.cli.commands import COMMANDS
from ps_trainer.cli.help import settings_page
from ps_trainer.cli.main import main
from ps_trainer.cli.options import parse
from tests.corpora import tiny_flags
from tests.processes import summary
from tests.stored import STORED
from tests.stored.asking import CLIP, add_speech

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
# Whatever trains is cut short.
PROGRAM = f"""#!/bin/sh
case $1 in train|launch|demo) set -- "$@" --epochs=1 --n_hidden=8 --n_layers=1 --precision=float32 ;; esac
exec {shlex.quote(sys.executable)} -m ps_trainer "$@"
"""
ARPA = "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-1\t<unk>\n-1\t<s>\t0\n-1\t</s>\n-1\tgo\t0\n\n\\2-grams:\n-1\t<s> go\n\n\\end\\\n"  # noqa: E501


def blocks(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines(page):
    return "".join(blocks(page)).replace("\\\n", " ").splitlines()


def our_words(line):
    """What follows the program's name, wherever that stands."""
    line = line.replace("./run-cluster.sh", "ps-trainer launch")
    found = re.search(r"(?:^|[ /])(?<!--tag )(?<!--filename )ps-trainer ([^>]*)", line)
    return shlex.split(found[1], comments=True) if found else None


@pytest.fixture
def shell(processes, tmp_path):
    """In a folder with the files that the pages speak of."""
    add_speech(tmp_path)
    shutil.copytree(tmp_path / "speech", tmp_path, dirs_exist_ok=True)
    for name in ("recording.wav", "two.wav", "two.mp3"):
        shutil.copy(tmp_path / CLIP, tmp_path / name)
    shutil.copy(STORED / "1/asr/run/labels.txt", tmp_path / "alphabet.txt")
    (tmp_path / "lm.arpa").write_text(ARPA)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name, text in {".venv/bin/ps-trainer": PROGRAM, "run-cluster.sh": '#!/bin/sh\nps-trainer launch "$@"'}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}/.venv/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    return lambda script: processes.run(script, program=["bash", "-ec"], env=variables)


def test_the_tutorial_runs_as_written(shell, tmp_path):
    shell("".join(blocks(ROOT / "docs/tutorial.md")))
    assert summary(tmp_path / "run")["status"] == "finished"
    assert (tmp_path / "run/report.html").is_file() and (tmp_path / "export/model.tflite").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    "../README installing running data watching results language-models speaker troubleshooting".split(),  # noqa: SIM905
)
def test_a_pages_commands_for_one_host_run(shell, tmp_path, name):
    if name in ("watching", "results", "language-models"):
        for folder in ("run", "other-run"):
            shutil.copytree(STORED / "1/asr/run", tmp_path / folder)
    commands = [line for line in lines(ROOT / f"docs/{name}.md") if our_words(line) and "--job_name" not in line]
    assert commands
    shell("\n".join(commands))


@pytest.mark.parametrize("name", ["ssh", "slurm", "kubernetes", "vertex"])
def test_a_platforms_page_builds_its_job_from_the_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / f"cluster_configs/{name}.yaml", tmp_path)
    (words,) = [words for line in lines(ROOT / f"docs/{name}.md") if (words := our_words(line)) and "launch" in words]
    assert main([*words, "--dry-run"]) == 0
    assert "--train_files=" in capsys.readouterr().out


def test_every_command_of_every_page_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.cfg", "mine.yaml"):
        (tmp_path / name).write_text("# Nothing is set here.\n" if "yaml" in name else "--train=train.lst\n")
    found = [words for page in PAGES for line in lines(page) if (words := our_words(line)) not in (None, ["--version"])]
    assert len(found) > 40
    for words in found:
        words = ["train", *words] if words[0].startswith("-") else words
        (command,) = [each for each in COMMANDS if each.name.split()[0] == words[0]]
        arguments = parse(words[len(command.name.split()) :], command.options, command.name)
        assert len(arguments.positional) in command.positionals, words
        arguments.settings()


@pytest.mark.slow
def test_the_model_of_the_page_on_extending_trains(processes, speech, tmp_path):
    (tmp_path / "mine.py").write_text(blocks(ROOT / "docs/extending.md", "python")[0])
    processes.run("train", *tiny_flags(speech, model="mine:Linear", checkpoint_dir="run", export_dir="export"))
    assert summary(tmp_path / "run")["test"]["samples"] == 6


def test_the_settings_page_is_the_schemas():
    assert (ROOT / "docs/settings.md").read_text() == settings_page(), "run scripts/update_docs.py"


def test_every_link_leads_somewhere_and_the_index_has_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page
    index = (ROOT / "docs/README.md").read_text()
    assert all(f"({page.name})" in index for page in ROOT.glob("docs/*.md") if page.name != "README.md")
