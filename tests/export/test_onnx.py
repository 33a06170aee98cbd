"""Every CTC model as ONNX, in onnxruntime and in sherpa-onnx."""

import numpy as np
import onnxruntime
import pytest
import sherpa_onnx
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.tasks.asr import ctc
from ps_trainer.tasks.base import as_tensors, initial_weights
from ps_trainer.tasks.registry import create_task
from tests.tasks.pretrained import models

LABELS = [" ", "a", "#", "1", "ε\u0301", "好"]


@pytest.mark.parametrize("model", ["deepspeech", "bilstm", "conv", "glu", "base", "mms"])
def test_it_gives_our_logits_at_any_length_and_sherpa_reads_it(model, speech, tmp_path):
    if model in models.LAYOUTS:
        task = models.task_of(models.save(tmp_path / "model", model), LABELS, tune="lora" if model == "mms" else "all")
        weights = models.random_like(task.weight_specs)
    else:
        task = create_task(
            Settings(model=model, n_hidden=16, n_layers=1, **{"conv": {"frame_stride": 3}}.get(model, {})),
            {"alphabet": LABELS},
        )
        weights = initial_weights(task.weight_specs, 1)
        if model == "glu":  # which would write nothing but blanks
            weights["output/bias"] *= 0.1
    (folder := tmp_path / "export").mkdir()
    task.export(weights, folder, {"onnx"})
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    clip = load_audio(read_manifests([speech / "dev.csv"])[0].audio, 16000)
    clip += np.random.default_rng(0).normal(0, 0.003, len(clip)).astype(np.float32)  # as any microphone adds

    def ours(samples):
        return task.answer(as_tensors(weights), tf.constant(samples))["logits"].numpy()

    for samples in (clip[4000:4100], clip, np.tile(clip, 7)[:-123]):
        np.testing.assert_allclose(session.run(None, {"audio": samples[None]})[0][0], ours(samples), atol=2e-3)

    recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(f"{folder}/model.onnx", f"{folder}/tokens.txt")
    stream = recogniser.create_stream()
    stream.accept_waveform(16000, clip)
    recogniser.decode_stream(stream)
    expected = ctc.greedy_text(ours((clip - clip.mean()) / np.sqrt(clip.var() + 1e-5)), LABELS)  # sherpa scales it so
    assert expected and ctc.spelt(range(len(stream.result.text)), stream.result.text) == expected
