import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ps_trainer.config import sizes
from ps_trainer.data import packs
from ps_trainer.data.packs import Packs

FOLDER, OTHER_FOLDER, LIMIT = "mel-0123456789abcdef", "raw-0123456789abcdef", 1_000_000


@pytest.fixture(autouse=True)
def _always_following(monkeypatch):
    monkeypatch.setattr(packs, "_SHARE_OF_TIME", float("inf"))


def size_of(root):
    return sum(path.stat().st_size for path in root.glob("*/*"))


def fill(store, keys):
    for key in keys:
        store.put(key, key.to_bytes(2) * 2500)


def held(store, keys):
    return [key for key in keys if key.to_bytes(2) * 2500 in map(bytes, store.get(key))]


def age(root):
    for path in root.glob("*/*"):
        os.utime(path, (0, 0))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 2**63, 2**64 - 1]), st.binary(min_size=1))))
def test_every_process_finds_what_any_has_stored(puts):
    with tempfile.TemporaryDirectory() as root:
        stores = [Packs(Path(root, FOLDER), None) for _ in range(3)]
        for count, (writer, key, content) in enumerate(puts, 1):
            stores[writer].put(key, content)
            expected = sorted(content for _, each, content in puts[:count] if each == key)
            assert sorted(map(bytes, stores[count % 3].get(key))) == expected


def test_writers_that_share_a_cache_fill_it_to_its_limit_and_no_further(tmp_path):
    stores = [Packs(tmp_path / folder, LIMIT) for folder in (FOLDER, FOLDER, FOLDER, OTHER_FOLDER)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, stores, [range(start, 1000, 4) for start in range(4)]))
    assert size_of(tmp_path) <= LIMIT
    assert 5000 * sum(len(held(store, range(1000))) for store in stores[2:]) > 0.85 * LIMIT
    assert len(list(tmp_path.glob("*/*.features"))) < 25


def test_only_what_this_command_has_not_used_gives_way(tmp_path, capsys):
    fill(Packs(tmp_path / FOLDER, LIMIT), range(180))
    age(tmp_path)
    store = Packs(tmp_path / FOLDER, LIMIT)
    assert held(store, range(20)) == list(range(20))
    fill(store, range(1000, 1300))
    assert held(store, range(20)) == list(range(20)) and not held(store, range(40, 180))
    assert held(store, range(1000, 1150)) == list(range(1000, 1150)) and size_of(tmp_path) <= LIMIT
    assert "".join(capsys.readouterr()).count("has reached its limit of 1MB") == 1


def test_a_lower_limit_holds_at_once_and_spares_files_that_are_not_the_caches(tmp_path):
    fill(Packs(tmp_path / FOLDER, LIMIT), range(180))
    (tmp_path / "notes").mkdir()
    others = [tmp_path / "notes/0123456789abcdef.features", tmp_path / FOLDER / "mine.features"]
    for path in others:
        path.touch()
    assert 40 < len(held(Packs(tmp_path / FOLDER, 300_000), range(180))) <= 60
    Packs(tmp_path / FOLDER, 0)
    assert sorted(tmp_path.glob("*/*")) == sorted(others)


def test_by_default_half_of_the_free_space_stays_free(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * LIMIT - size_of(tmp_path)))
    fill(Packs(tmp_path / FOLDER, None), range(400))
    assert 0.9 * LIMIT < size_of(tmp_path) <= LIMIT


def test_a_writer_goes_on_after_the_cache_is_deleted(tmp_path):
    fill(store := Packs(tmp_path / "cache" / FOLDER, None), range(3))
    shutil.rmtree(tmp_path / "cache")
    fill(store, range(3, 6))
    assert held(store, range(6)) == [4, 5]


@pytest.mark.parametrize(
    ("text", "size"), [("20GB", 20 * 10**9), (" 1.5 tb", 15 * 10**11), ("2G", 2e9), ("1KiB", 1024)]
)
def test_sizes_as_people_type_them(text, size):
    assert sizes.bytes_in(text) == size == sizes.bytes_in(sizes.written(int(size)))


@pytest.mark.parametrize("text", ["20", "1,5GB", "-1GB", "GB", "10 Gbit", "50%"])
def test_a_size_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match="with its unit"):
        sizes.bytes_in(text)
