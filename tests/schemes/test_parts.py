import itertools
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.config.settings import Settings
from ps_trainer.schemes import precision, timing
from ps_trainer.schemes.assignments import Assignments
from ps_trainer.schemes.base import Hardware, common_hardware
from ps_trainer.schemes.feed import Feed
from ps_trainer.schemes.schedule import learning_rate
from ps_trainer.tasks.registry import create_task
from tests.corpora import tiny_settings


@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 60), st.integers(0, 60), st.integers(0, 40))
def test_what_is_handed_out_before_a_pause_is_an_unbroken_run_of_batches(workers, devices, first, count, pause_after):
    done, asked = [], itertools.count()
    end = Assignments(workers, devices).hand_out(
        range(first, first + count), lambda: next(asked) >= pause_after, done.extend
    )
    assert sorted(done) == list(range(first, end))
    assert end == first + count or (next(asked) > pause_after and len(done) % devices == 0)


def test_a_stalled_worker_does_not_hold_back_the_others():
    done, rest_done = [], threading.Event()

    def run(batches):
        if 0 in batches:
            assert rest_done.wait(60)
        elif 49 in batches:
            rest_done.set()
        done.extend(batches)

    assert Assignments(2, 1).hand_out(range(50), lambda: False, run) == 50
    assert sorted(done) == list(range(50))


def test_the_feed_reads_ahead_and_reads_nothing_twice():
    class Task:
        read, all_read = [], threading.Event()

        def plan(self, corpus, epoch):
            return [0, 1, 2]

        def collate(self, corpus, clips):
            self.read.append(clips)
            if clips == 2:
                self.all_read.set()
            return clips

    feed = Feed(Task(), None, worker=0, ahead=2)
    assert feed.fetch(0, [0, 1, 2]) == 0
    assert Task.all_read.wait(60)
    assert (feed.fetch(0, [1, 2]), feed.fetch(0, [2]), Task.read) == (1, 2, [0, 1, 2])


def test_the_rate_warms_up_and_falls_along_a_cosine():
    warm = Settings(learning_rate=1, warmup_epochs=2)
    assert [learning_rate(warm, *place, 10) for place in [(0, 0), (0, 9), (5, 0)]] == [0.05, 0.5, 1]
    cosine = Settings(learning_rate=1, lr_schedule="cosine", epochs=4)
    rates = [learning_rate(cosine, *place, 10) for place in [(0, 0), (2, 0), (3, 9)]]
    assert rates == pytest.approx([1, 0.5, 0], abs=0.002)


@pytest.mark.parametrize(("flags", "expected"), [("avx2 f16c", False), ("avx512_bf16", True), ("asimd bf16", True)])
def test_bfloat16_instructions_are_recognised(tmp_path, flags, expected):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}\n")
    assert precision.cpu_has_bfloat16(tmp_path / "cpuinfo") is expected


@pytest.mark.parametrize(("bfloat16_seconds", "expected"), [(0.5, "bfloat16"), (0.95, "float32"), (3, "float32")])
def test_auto_takes_bfloat16_only_where_it_is_clearly_faster(speech, monkeypatch, bfloat16_seconds, expected):
    clock = itertools.accumulate([0, 1] * 4 + [0, bfloat16_seconds] * 4)
    monkeypatch.setattr(timing, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: True)
    settings = tiny_settings(speech)
    task = create_task(settings)
    assert precision.find_hardware(settings, task, task.corpus("train")).precision == expected


@pytest.mark.parametrize(("capabilities", "expected"), [([(8, 0), (7, 0)], "float16"), ([(8, 0), (6, 1)], "float32")])
def test_auto_takes_float16_on_gpus_with_tensor_cores(monkeypatch, capabilities, expected):
    monkeypatch.setattr(precision.tf.config, "get_visible_devices", lambda _: capabilities)
    monkeypatch.setattr(precision.tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu})
    assert precision.find_hardware(Settings(), None, None) == Hardware(kind="GPU", devices=2, precision=expected)


def test_unlike_workers_use_what_they_have_in_common():
    gpus = [Hardware(kind="GPU", devices=count, precision="float16") for count in (4, 2)]
    cpu = Hardware(kind="CPU", devices=1, precision="bfloat16")
    assert common_hardware(gpus) == gpus[1]
    assert common_hardware([*gpus, cpu]) == Hardware(kind="CPU", devices=1, precision="float32")
