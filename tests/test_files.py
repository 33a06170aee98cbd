import pytest

from ps_trainer.files import atomic_write, files_below


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_listing_follows_links_once_and_leaves_out_hidden_files(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a/clip", "a/._clip"):
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert files_below(tmp_path) == ["a/clip"]
