"""A GPU worker keeps its step on the GPU. TensorFlow's own placer decides, and a simulated GPU counts the copies."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ps_trainer.schemes.registry import SCHEMES
from ps_trainer.tasks.asr.models import MODELS
from ps_trainer.tasks.speaker.encoders import ENCODERS
from tests.tasks.pretrained import models

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")]

ROOT = Path(__file__).parents[2]
SPEAKER = {"task": "speaker", "embedding_size": 32, "utterances_per_speaker": 2}
NETWORKS = {
    **{name: {"model": name} for name in MODELS},
    **{f"speaker-{name}": {"model": name, **SPEAKER} for name in ENCODERS},
    "raw-samples": {"model": "examples.waveform:LearntFilters"},
}
# With every part of a step that is optional. Even so small, the weights and the logits are far above the allowance.
SMALL = {"n_hidden": 64, "n_layers": 2, "train_batch_size": 4, "dropout_rate": 0.1, "clip_norm": 1, "weight_decay": 0.1}
ALLOWANCE_BYTES = 4096  # for scalars, lengths, labels and masks
MOST_COPIES = 30  # a copy for each frame, or for each weight tensor in each direction, would be more


def run(module, *words):
    result = subprocess.run([sys.executable, "-m", module, *words], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def steps(place, scheme):
    cases = (json.dumps({**SMALL, **network, "scheme": scheme}) for network in NETWORKS.values())
    return dict(zip(NETWORKS, run("tests.placement.steps", place, *cases), strict=True))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("place", ["process", "cluster"])
def test_a_step_copies_only_its_batch_and_what_the_ps_must_have(place, scheme):
    """All the networks share one test, because they share a process that takes long to start."""
    through_ps, failures = place == "cluster" and scheme in ("async", "sync"), []
    for name, step in steps(place, scheme).items():
        assert step["losses"] and all(map(math.isfinite, step["losses"])), name
        # The weights come in 16 bits, and the gradient leaves in at most 32.
        most_bytes = step["batch_bytes"] + ALLOWANCE_BYTES + through_ps * (2 + 4) * step["weights"]
        least_bytes = step["batch_bytes"] / 4  # or the step did not run on the GPU at all
        if not least_bytes < step["bytes"] <= most_bytes or step["copies"] >= MOST_COPIES * (1 + through_ps):
            failures += [f"{name}: {step['copies']} copies, {step['bytes']} bytes of {most_bytes}", *step["what"]]
    assert not failures, "\n".join(failures)


def test_a_pretrained_models_step_stays_on_the_gpu(tmp_path):
    usual = {"train_batch_size": 4, "dropout_rate": 0.1, "scheme": "local", "language": "en"}
    cases = [
        json.dumps({**usual, "pretrained": str(models.save(tmp_path / layout, layout)), **more})
        for layout, more in [("base", {}), ("mms", {"tune": "lora"}), ("whisper", {"recompute": True})]
    ]
    for step in run("tests.placement.steps", "cluster", *cases):
        assert step["losses"] and all(map(math.isfinite, step["losses"]))
        assert step["batch_bytes"] / 4 < step["bytes"] <= step["batch_bytes"] + ALLOWANCE_BYTES, "\n".join(step["what"])
        assert step["copies"] < MOST_COPIES, "\n".join(step["what"])


def test_cudnns_ctc_gives_the_cpus_losses_and_gradients_and_long_transcripts_go_to_the_cpu():
    short, long = run("tests.placement.ctc")
    for case in short, long:
        assert case["loss_error"] < 1e-4 and case["gradient_error"] < 1e-3
    assert not short["logits_left_the_gpu"] and long["logits_left_the_gpu"]
