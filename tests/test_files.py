import os

import pytest

from ps_trainer.errors import BadInput
from ps_trainer.files import atomic_write, text_lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_from_any_system(tmp_path, encoding, ending):
    (tmp_path / "text").write_bytes(f"é{ending}中{ending}".encode(encoding))
    assert list(text_lines(tmp_path / "text")) == ["é\n", "中\n"]


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes("plain\ncafé\n".encode("cp1252"))
    with pytest.raises(BadInput, match=r"line 2.*UTF-8"):
        list(text_lines(tmp_path / "text"))


def test_a_pipe_is_refused_and_not_read_as_empty(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="is a pipe"):
        list(text_lines(tmp_path / "pipe"))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
