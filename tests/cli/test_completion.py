import shlex
import subprocess

import pytest

from ps_trainer.cli.main import main
from tests.processes import program_named

ASKING = {
    "bash": 'source {script}; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _ps_trainer; printf "%s\\n" "${{COMPREPLY[@]}}"',  # noqa: E501
    "zsh": "source {script}; COMP_LINE={line}; words=({words}); CURRENT=${{#words}}; compadd() {{ print -l -- $matches; }}; compset() {{ :; }}; ${{=_comps[ps-trainer]}}",  # noqa: E501
    "fish": "source {script}; complete --do-complete {line}",
}


@pytest.mark.parametrize("shell", ASKING)
@pytest.mark.parametrize(
    ("typed", "offers"),
    [
        ("sta", {"status"}),
        ("data c", {"check"}),
        ("status --fo", {"--follow"}),
        ("train --scheme a", {"auto", "async", "allreduce"}),
        ("train --model bi", {"bilstm"}),
        ("launch --config an", {"an4"}),
        ("launch sl", {"slurm"}),
    ],
)
def test_a_real_shell_completes(shell, typed, offers, tmp_path, capsys):
    assert main(["completion", shell]) == 0
    (tmp_path / ".script").write_text(capsys.readouterr().out)
    line = f"ps-trainer {typed}"
    code = ASKING[shell].format(script="./.script", words=line, line=shlex.quote(line))
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    result = subprocess.run(
        [program_named(shell), "-c", code], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    found = {entry.split("\t")[0] for entry in result.stdout.splitlines()}
    assert {entry for entry in found if entry.startswith(typed.split()[-1])} == offers, result.stderr
