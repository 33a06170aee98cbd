"""MPI hostfiles: Open MPI's `node1 slots=2`, and MPICH's `node1:2`."""

import re
from pathlib import Path

from ps_trainer.cluster.spec import is_host
from ps_trainer.errors import BadInput
from ps_trainer.text_files import whole_text

_LINE = re.compile(
    r"(?P<host>\S+)(?:\s+slots\s*=\s*(?P<slots>[0-9]+)|\s+max[_-]slots\s*=\s*[0-9]+)*",
    re.IGNORECASE,
)
_YAML_LINE = re.compile(r"""[\w"' -]+:(\s|$)|---|\{""")
_MOST_SLOTS = 256


def is_hostfile(path: Path) -> bool:
    first = next((text for _, text in _entries(path)), "")
    return path.suffix.lower() not in (".yaml", ".yml") and not _YAML_LINE.match(first)


def read_hostfile(path: Path) -> list[str]:
    """Each host once for each of its slots. Without a number it has one, since a worker can use a whole host."""
    hosts: list[str] = []
    for number, text in _entries(path):
        match = _LINE.fullmatch(text)
        host, slots = (match["host"], match["slots"] or "1") if match else ("", "")
        if host.count(":") == 1 and match and not match["slots"]:
            host, slots = host.split(":")
        if not is_host(host) or not slots.isdecimal() or not 1 <= int(slots) <= _MOST_SLOTS:
            raise BadInput(
                f"{path}, line {number}: cannot read {text[:80]!r}. Write `node1 slots=2` or `node1:2`, with 1 to "
                f"{_MOST_SLOTS} workers. A user or an ssh port goes in ~/.ssh/config or a cluster file."
            )
        hosts += [host] * int(slots)
    if not hosts:
        raise BadInput(f"{path} lists no host. Write one a line, such as `node1 slots=2`.")
    return hosts


def _entries(path: Path) -> list[tuple[int, str]]:
    lines = ((number, line.partition("#")[0].strip()) for number, line in enumerate(whole_text(path).split("\n"), 1))
    return [(number, text) for number, text in lines if text]
