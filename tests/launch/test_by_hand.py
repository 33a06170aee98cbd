import json
from pathlib import Path

import pytest

from ps_trainer.errors import BadInput
from ps_trainer.launch.by_hand import by_hand_commands
from ps_trainer.launch.schemas import SeveralHosts
from ps_trainer.launch.topology import read_topology

SHIPPED = Path(__file__).parents[2] / "cluster_configs"


def test_the_gigabit_lab_has_six_workers_with_two_gpus_each():
    commands = by_hand_commands(read_topology(str(SHIPPED / "gigabit-lab.yaml")), ["train"], chief_gpu=False)
    assert json.loads(commands[0].environment["TF_CONFIG"])["cluster"] == {
        "chief": ["lab1:2222"],
        "ps": ["lab1:2223"],
        "worker": ["lab1:2224", *(f"lab{number}:2222" for number in range(2, 7))],
    }
    assert [command.environment["CUDA_VISIBLE_DEVICES"] for command in commands] == ["", "", *["0,1"] * 6]
    assert commands[-1].heading == "worker 5, on lab6"


def test_a_host_listed_twice_gets_two_workers_with_their_own_ports_and_gpus():
    commands = by_hand_commands(SeveralHosts(hosts=["a", "a", "::2"], ps=2, gpus_per_worker=1), [], chief_gpu=True)
    assert json.loads(commands[0].environment["TF_CONFIG"])["cluster"] == {
        "chief": ["a:2222"],
        "ps": ["a:2223", "[::2]:2222"],
        "worker": ["a:2224", "a:2225", "[::2]:2223"],
    }
    assert [command.environment["CUDA_VISIBLE_DEVICES"] for command in commands] == ["0", "", "", "0", "1", "0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("launcher: by-hand\nhosts: [a:2222]", "line 2: hosts cannot be .*without ports"),
        ("launcher: by-hand\nhosts: []", "line 2: hosts cannot be"),
        ("launcher: by-hand\nhosts: ['a; rm x']", "line 2: hosts cannot be"),
        ("launcher: by-hand", "needs hosts"),
        ("launcher: by-hand\nhosts: a\nworkers: 2", "line 3: workers is not a key of `launcher: by-hand`"),
        ("hosts: [a]", "line 1: hosts is not a key of `launcher: local`"),
        ("launcher: hand", "line 1: launcher cannot be 'hand': expected one of local, by-hand"),
    ],
)
def test_a_mistake_in_a_cluster_file_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_topology(str(tmp_path / "cluster.yaml"))
