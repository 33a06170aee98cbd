"""The manual's commands, links and generated pages."""

import itertools
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pympi
import pytest
import soundfile

from ps_trainer.cli.main import main
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_corpus
from scripts.update_docs import settings_page
from tests.cli.parsing import COMMANDS, parse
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


def text_of(place):
    """A page of docs/, or with `page#Heading` one of its main sections."""
    name, _, heading = place.partition("#")
    text = (ROOT / f"docs/{name}.md").read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def blocks(text, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def without_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def lines(text):
    return "".join(blocks(text)).replace("\\\n", " ").splitlines()


def leads_somewhere(path, anchor):
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall(r"^#+ (.*)", without_blocks(path), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def our_words(line):
    """What follows the program's name, wherever that stands."""
    line = line.replace("./run-cluster.sh", "ps-trainer launch")
    found = re.search(r"(?:^|[ /])(?<!--tag )(?<!--filename )ps-trainer ([^>]*)", line)
    return shlex.split(found[1], comments=True) if found else None


def add_recordings(folder):
    """The training clips, joined into one recording with an ELAN file."""
    rows = [row for row in read_corpus(folder / "train.csv") if Path(row.audio).exists()]
    clips, document = [load_audio(row.audio, 16000) for row in rows], pympi.Eaf()
    ends = np.cumsum([0, *map(len, clips)]) // 16
    for row, (start, end) in zip(rows, itertools.pairwise(ends.tolist()), strict=True):
        document.add_annotation("default", start, end, row.text)
    (folder / "recordings").mkdir()
    soundfile.write(folder / "recordings/day1.wav", np.concatenate(clips), 16000)
    document.to_file(folder / "recordings/day1.eaf")


@pytest.fixture
def shell(processes, tmp_path):
    """In a folder with the files that the pages speak of."""
    add_speech(tmp_path)
    shutil.copytree(tmp_path / "speech", tmp_path, dirs_exist_ok=True)
    for name in ("recording.wav", "two.wav", "two.mp3"):
        shutil.copy(tmp_path / CLIP, tmp_path / name)
    shutil.copy(STORED / "1/asr/run/labels.txt", tmp_path / "alphabet.txt")
    shutil.copytree(tmp_path / "speech", tmp_path / "fleurs/sw_ke")
    add_recordings(tmp_path)
    (tmp_path / "recording.txt").write_text("go")
    (tmp_path / "lm.arpa").write_text(ARPA)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    for name, text in {".venv/bin/ps-trainer": PROGRAM, "run-cluster.sh": '#!/bin/sh\nps-trainer launch "$@"'}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}/.venv/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    return lambda script: processes.run(script, program=["bash", "-ec"], env=variables)


def test_the_tutorial_runs_as_written(shell, tmp_path):
    shell("".join(blocks(text_of("getting-started#Tutorial"))))
    assert summary(tmp_path / "run")["status"] == "finished"
    assert (tmp_path / "run/report.html").is_file() and (tmp_path / "export/language_model.arpa").is_file()
    assert set(pympi.Eaf(tmp_path / "results/recording.eaf").get_tier_names()) == {"transcript", "words", "confidence"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "place",
    [
        "../README",
        "getting-started#Installing",
        "preparing-data",
        "data",
        "training",
        "using-a-model",
        "clusters",
        "monitoring",
    ],
)
def test_a_pages_commands_for_one_host_run(shell, tmp_path, place):
    if place in ("preparing-data", "using-a-model", "monitoring"):
        for stored, folder in [("asr/run", "run"), ("asr/run", "other-run"), ("speaker/export", "speaker-export")]:
            shutil.copytree(STORED / "1" / stored, tmp_path / folder)
    commands = [line for line in lines(text_of(place)) if our_words(line) and not re.search("--job_name| join ", line)]
    assert commands
    shell("\n".join(commands))


@pytest.mark.parametrize(
    ("name", "heading"), [("ssh", "ssh"), ("slurm", "SLURM"), ("kubernetes", "Kubernetes"), ("vertex", "Vertex AI")]
)
def test_a_platforms_section_builds_its_job_from_the_example(name, heading, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / f"cluster_configs/{name}.yaml", tmp_path)
    commands = map(our_words, lines(text_of(f"platforms#{heading}")))
    (words,) = [words for words in commands if words and "launch" in words]
    assert main([*words, "--dry-run"]) == 0
    assert "--train_files=" in capsys.readouterr().out


def test_every_command_of_every_page_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.cfg", "mine.yaml"):
        (tmp_path / name).write_text("# Nothing is set here.\n" if "yaml" in name else "--train=train.lst\n")
    commands = (our_words(line) for page in PAGES for line in lines(page.read_text()))
    found = [words for words in commands if words not in (None, ["--version"])]
    assert len(found) > 40
    for words in found:
        words = ["train", *words] if words[0].startswith("-") else words
        (name,) = [name for name in COMMANDS if name.split() == words[: len(name.split())]]
        parse(words[len(name.split()) :], name).settings()


@pytest.mark.slow
def test_the_model_of_the_page_on_extending_trains(processes, speech, tmp_path):
    (tmp_path / "mine.py").write_text(blocks(text_of("extending"), "python")[0])
    processes.run("train", *tiny_flags(speech, model="mine:Linear", checkpoint_dir="run", export_dir="export"))
    assert summary(tmp_path / "run")["test"]["samples"] == 6


@pytest.mark.slow
def test_the_python_example_runs(shell, tmp_path):
    (tmp_path / "example.py").write_text(blocks(text_of("python"), "python")[0].replace('time_limit="30m"', "epochs=1"))
    shell(f"{shlex.quote(sys.executable)} example.py")
    assert summary(tmp_path / "run")["status"] == "finished"


def test_the_settings_page_is_the_schemas():
    assert (ROOT / "docs/settings.md").read_text() == settings_page(), "run scripts/update_docs.py"


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            assert leads_somewhere(page.parent / target if target else page, anchor), (page, target, anchor)


def test_the_readme_lists_every_page():
    table = text_of("../README#Documentation")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table] == []


def test_every_page_that_the_source_names_exists():
    patterns = ("ps_trainer/**/*.py", "benchmarks/*.py", "examples/*.py", "scripts/*.*", "cluster_configs/**/*.yaml")
    for source in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for target, anchor in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", source.read_text()):
            assert leads_somewhere(ROOT / target, anchor), (source, target, anchor)


def test_every_source_file_that_a_page_names_exists():
    named = r"`(?:\S*python )?([\w./-]+\.(?:py|sh)|(?:ps_trainer|tests)/[\w/]*)[` ]"
    names = {name for page in PAGES for name in re.findall(named, without_blocks(page))}
    names -= {"mine.py", "DeepSpeech.py", "run-ldc93s1.sh"}  # the reader's, and DeepSpeech's
    assert len(names) > 30
    folders = [ROOT, *(ROOT / name for name in ("ps_trainer", "ps_trainer/schemes", "benchmarks"))]
    assert [name for name in names if not any((folder / name).exists() for folder in folders)] == []


def test_the_architecture_page_has_every_package_and_only_real_classes():
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", text_of("architecture#Packages"), re.MULTILINE)
    assert {package for package, _ in rows} == {path.parent.name for path in ROOT.glob("ps_trainer/*/__init__.py")}
    for package, classes in rows:
        source = "".join(path.read_text() for path in (ROOT / "ps_trainer" / package).rglob("*.py"))
        assert set(re.findall(r"\w+", classes)) <= set(re.findall(r"^class (\w+)", source, re.MULTILINE)), package
