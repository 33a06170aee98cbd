import hashlib
import os
import shutil
import sys

import numpy as np
import pytest

from ps_trainer.data.audio import Framing
from ps_trainer.data.cache import FeatureCache, Features, examine
from ps_trainer.data.rows import Part
from tests.corpora import write_tone


class Counted(FeatureCache):
    """Its features are each frame's second sample."""

    def __init__(self, root, step=320, limit=None):
        self.computed = 0
        framing = Framing(16000, 512, step)

        def compute(samples):
            self.computed += 1
            return samples[1::step][: framing.frames(len(samples)), None]

        super().__init__(root, Features("test", 1, framing, compute), limit)


@pytest.fixture
def clip(tmp_path):
    return str(write_tone(tmp_path / "clip.wav"))


def test_features_are_computed_once(tmp_path, clip):
    first, second = Counted(tmp_path / "cache"), Counted(tmp_path / "cache")
    np.testing.assert_array_equal(first.read(clip), second.read(clip))
    assert (second.measure(clip).samples, first.computed, second.computed) == (8000, 1, 0)


def test_new_audio_is_noticed_even_with_the_old_size_and_time(tmp_path, clip):
    cache, status = Counted(tmp_path / "cache"), os.stat(clip)  # noqa: PTH116
    old, old_digest = cache.read(clip), cache.measure(clip).digest
    while os.stat(clip).st_ctime_ns == status.st_ctime_ns:  # noqa: PTH116 (file times tick in milliseconds)
        write_tone(clip, pitch=333)
        os.utime(clip, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.array_equal(cache.read(clip), old)
    assert cache.measure(clip).digest != old_digest


def test_other_users_cannot_read_the_features(tmp_path, clip):
    Counted(tmp_path / "cache").read(clip)
    assert [folder.stat().st_mode & 0o777 for folder in (tmp_path / "cache").iterdir()] == [0o700]


def test_other_settings_get_other_features(tmp_path, clip):
    assert [len(Counted(tmp_path / "cache", step).read(clip)) for step in (320, 160)] == [24, 47]


@pytest.mark.parametrize("size", [0, 10, 60, None])
def test_a_cut_or_deleted_entry_is_made_again(tmp_path, clip, size):
    cache = Counted(tmp_path / "cache")
    whole = cache.read(clip)
    if size is None:
        shutil.rmtree(tmp_path / "cache")
    else:
        os.truncate(next((tmp_path / "cache").glob("*/*.features")), size)
    np.testing.assert_array_equal(cache.read(clip), whole)
    assert cache.computed == 2


@pytest.mark.parametrize("place", [0, 4, 12, 20, 28, 123])
def test_an_entry_that_is_damaged_but_keeps_its_size_is_made_again(tmp_path, clip, place):
    cache = Counted(tmp_path / "cache")
    whole, measured = cache.read(clip), cache.measure(clip)
    content = bytearray((entry := next((tmp_path / "cache").glob("*/*.features"))).read_bytes())
    content[place] ^= 1
    entry.write_bytes(content)
    np.testing.assert_array_equal(cache.read(clip), whole)
    assert (cache.measure(clip), cache.computed) == (measured, 2)


def test_the_digest_is_of_the_bytes_as_stored_runs_hold_it_and_the_sound_is_of_the_samples(tmp_path, clip):
    content = (tmp_path / "clip.wav").read_bytes()
    measured = Counted(tmp_path / "cache").measure(clip)
    assert measured == examine(clip, 16000) and measured.digest == hashlib.blake2b(content, digest_size=8).digest()
    of_a_part = hashlib.blake2b(content + b"\0[0.1, 0.3, null, 0, 1.0]", digest_size=8).digest()
    assert examine(clip, 16000, Part(0.1, 0.3)).digest == of_a_part
    (tmp_path / "tagged.wav").write_bytes(content + b"LIST\x04\0\0\0INFO")
    tagged = examine(f"{tmp_path}/tagged.wav", 16000)
    assert tagged.sound == measured.sound and tagged.digest != measured.digest


def test_processes_that_rewrite_one_entry_at_once_always_read_it_whole(processes, tmp_path, clip):
    code = """
import os, pathlib, sys
from tests.data.test_cache import Counted
cache, clip = Counted(pathlib.Path(sys.argv[1])), sys.argv[2]
first = cache.read(clip).tolist()
for _ in range(400):
    os.utime(clip)
    assert cache.read(clip).tolist() == first
"""
    root = os.path.dirname(sys.modules["tests"].__path__[0])  # noqa: PTH120
    for process in [
        processes.start(tmp_path / "cache", clip, program=[sys.executable, "-c", code], cwd=root) for _ in range(3)
    ]:
        process.wait()
    assert len(list((tmp_path / "cache").glob("*/*.features"))) == 3


def test_without_room_the_features_are_the_same(tmp_path, clip):
    cache = Counted(tmp_path / "none", limit=0)
    np.testing.assert_array_equal(cache.read(clip), Counted(tmp_path / "cache").read(clip))
    assert (cache.measure(clip).samples, cache.computed, (tmp_path / "none").exists()) == (8000, 2, False)
