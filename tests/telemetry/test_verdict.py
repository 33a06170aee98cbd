import pytest

from ps_trainer.config.settings import Settings
from ps_trainer.telemetry.time_split import ChiefTime, TimeSplit, WorkerTime
from ps_trainer.telemetry.verdict import find_bottleneck


def split(*workers, ps=0.0, **chief):
    each = {
        index: WorkerTime(**{"seconds": 100, "audio_seconds": 1000, **parts}) for index, parts in enumerate(workers)
    }
    return TimeSplit(workers=each, chief=ChiefTime(**chief), ps_load={0: 0.0, 1: ps})


BUSY, HALF = {"compute": 95}, {"compute": 45}
CASES = [
    ("compute", "95%", "async", split(BUSY, BUSY)),
    ("compute", "82%", "async", split(*[{"compute": 82, "network": 12}] * 2)),
    ("input", "60%", "async", split(*[{"compute": 30, "input": 60}] * 2)),
    ("network", "--scheme local", "sync", split(*[{"compute": 20, "network": 70}] * 2, ps=0.05)),
    ("network", "--local_steps", "local", split(*[{"compute": 20, "network": 70}] * 2, ps=0.05)),
    ("network", "--scheme local", "allreduce", split(*[{"compute": 20, "network": 70}] * 2, ps=0.9)),
    ("ps", "ps 1", "async", split(*[{"compute": 20, "network": 70}] * 2, ps=0.9)),
    ("worker", "Worker 1", "sync", split({"compute": 19}, {"compute": 95})),
    ("worker", "5.0 times", "async", split(BUSY, {"compute": 95, "audio_seconds": 200})),
    ("worker", "--cache_dir", "async", split(BUSY, {"compute": 19, "input": 76, "audio_seconds": 200})),
    ("network", "exchanging", "sync", split({"compute": 1, "network": 70}, {"compute": 4, "network": 70})),
    ("evaluation", "50%", "async", split(HALF, HALF, evaluation=95, idled_by_evaluation=50)),
    ("compute", "95%", "async", split(BUSY, BUSY, evaluation=95)),
    ("checkpoints", "--checkpoint_secs", "async", split(HALF, HALF, checkpoints=60, idled_by_checkpoints=50)),
    ("waiting", "55%", "allreduce", split(HALF, HALF)),
    ("waiting", "--local_steps", "local", split(HALF, HALF)),
    ("waiting", "--train_batch_size", "async", split(HALF, HALF)),
]


@pytest.mark.parametrize(("limit", "words", "scheme", "times"), CASES)
def test_the_verdict_names_the_limit_and_a_real_setting(limit, words, scheme, times):
    verdict = find_bottleneck(times, scheme)
    assert verdict.limit == limit and words in verdict.sentence
    flags = {word.strip(",.").removeprefix("--") for word in verdict.sentence.split() if word.startswith("--")}
    assert flags and flags <= Settings.model_fields.keys()


def test_there_is_no_verdict_before_a_step_is_timed():
    assert find_bottleneck(TimeSplit(), "async") is None
    assert find_bottleneck(split({"audio_seconds": 0}), "async") is None


@pytest.mark.parametrize(("steps", "would_help"), [(None, True), (10**6, True), (300, False)])
def test_the_verdict_says_when_more_workers_would_not_help(steps, would_help):
    sentence = find_bottleneck(split(*[BUSY] * 12).model_copy(update={"run_steps": steps}), "local").sentence
    assert ("add workers" in sentence, "with only 25 steps each" in sentence) == (would_help, not would_help)
