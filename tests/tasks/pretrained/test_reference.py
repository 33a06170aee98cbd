"""Our wav2vec 2.0 and Whisper against transformers', and our exports in transformers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from ps_trainer.data.transcripts import tidy
from ps_trainer.export import transformers_folder
from ps_trainer.hub import fetching
from ps_trainer.tasks.audio_task import padded
from ps_trainer.tasks.base import Mode, as_tensors
from ps_trainer.tasks.pretrained import published, whisper_windows
from ps_trainer.tasks.pretrained.ctc_head import own_labels
from tests.corpora import PEER_PYTHON
from tests.tasks.pretrained import models

pytestmark = pytest.mark.xdist_group("transformers")  # which takes long to import
TEXT = "the tone on"
AWKWARD_TEXTS = ["it's  2 o'clock", "ɛ́ ώ kyéma", "你好", "a <|endoftext|> b"]


def ask_transformers(folder, jobs):
    if not PEER_PYTHON.exists():
        pytest.skip("needs transformers, which scripts/install-test-platforms.sh installs")
    (path := folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    ran = subprocess.run(
        [PEER_PYTHON, "-P", Path(__file__).with_name("reference.py"), path], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads(path.read_text())


def with_own_alphabet(folder, **changes):
    base = fetching.describe(str(folder))
    return models.task_of(folder, list(own_labels(base)) if base.family == "wav2vec2" else None, **changes)


def is_whisper(task):
    return task.base.family == "whisper"


def their_tokens(task):
    if is_whisper(task):
        return [*task.tokens.prompt, *task.tokens.encode(TEXT), task.tokens.end]
    return [own_labels(task.base)[label] for label in TEXT.upper()]


def batch_of(task, clips):
    if is_whisper(task):
        alone, texts = [[index] for index in range(len(clips))], [task.tokens.encode(TEXT)] * len(clips)
        tokens = whisper_windows.text_of(alone, texts, task.tokens.prompt, task.tokens.end)
        return whisper_windows.audio_of(alone, clips, task.model.window), *tokens
    features = [task.frontend(tf.constant(clip), task.framing).numpy() for clip in clips]
    return *padded(features), np.array([task.alphabet.encode(TEXT.upper())] * len(clips), np.int32)


def our_logits(task, weights, clips):
    """Of the first clip, and the columns of transformers' logits that they stand for."""
    batch, weights = batch_of(task, clips), as_tensors(weights)
    if is_whisper(task):
        states = task.model.decode(weights, batch[1][:, :-1], task.model.encode(weights, batch[0], Mode()), Mode())
        return task.model.logits(weights, states[0]).numpy(), slice(None)
    logits = task.outputs(weights, *map(tf.constant, batch[:2]), Mode())[: task.output_lengths(batch[1][0]), 0]
    return logits.numpy(), [*own_labels(task.base).values(), 0]


def centred_head(task, weights, clip):
    logits = task.answer(as_tensors(weights), tf.constant(clip))["logits"].numpy()
    return {"lm_head/bias": weights["lm_head/bias"] - logits.mean(axis=0)}


def write_clips(folder, rows):
    clips = [load_audio(row.audio, 16000) for row in rows]
    for number, (row, clip) in enumerate(zip(rows, clips, strict=True)):
        np.save(folder / f"{number}.npy", clip)
        (folder / f"{number}.txt").write_text(row.audio)
    return clips


@pytest.fixture(scope="module")
def asked(speech, tmp_path_factory):
    """Every question goes to one process."""
    folder = tmp_path_factory.mktemp("reference")
    clips, jobs, tuned = write_clips(folder, read_manifests([speech / "dev.csv"])[:2]), {}, {}
    for layout in models.LAYOUTS:
        own = models.save(folder / layout, layout)
        arguments = {"audio": folder / "0.npy", "tokens": their_tokens(with_own_alphabet(own))}
        jobs[f"compute {layout}"] = "compute", {"folder": own, "output": folder / f"{layout}.npz", **arguments}
        labels = [*" aeinost", "|" if layout == "base" else "ε\u0301"]
        task = models.task_of(own, labels, tune="lora", lora_rank=2, language="fr")
        weights = models.random_like(task.weight_specs, seed=1)
        # Random layers make all frames alike, and a head that is blind to their mean tells them apart.
        weights |= {} if is_whisper(task) else centred_head(task, weights, clips[0])
        transformers_folder.write(folder / f"{layout}-export", *task.for_transformers(weights), "A card")
        audio = [folder / "0.npy", folder / "1.npy"]
        jobs[f"export {layout}"] = "transcribe", {"folder": folder / f"{layout}-export", "audio": audio}
        tuned[layout] = task, weights
    jobs["saved"] = "save_again", {"folder": folder / "large", "output": folder}
    jobs["tokens"] = "tokenise", {"folder": folder / "whisper", "texts": [f" {text}" for text in AWKWARD_TEXTS[:2]]}
    return folder, clips, tuned, ask_transformers(folder, jobs)


@pytest.mark.parametrize("layout", models.LAYOUTS)
def test_logits_match_whatever_else_is_in_the_batch(asked, layout):
    folder, (clip, other), *_ = asked
    task = with_own_alphabet(folder / layout)
    for clips in ([clip], [clip, np.tile(other, 2)]):
        ours, columns = our_logits(task, task.pretrained_weights(), clips)
        np.testing.assert_allclose(ours, np.load(folder / f"{layout}.npz")["logits"][:, columns], atol=1e-3)


@pytest.mark.parametrize("layout", models.LAYOUTS)
def test_gradients_match(asked, layout):
    folder, (clip, _), *_ = asked
    task, theirs = models.task_of(folder / layout), np.load(folder / f"{layout}.npz")
    # The whole published head, with the blank moved to the end.
    arrays = published.read(
        task.base, task.weight_specs, 0, lambda head: {k: np.roll(v, -1, -1) for k, v in head.items()}
    )
    weights = as_tensors(arrays)
    batch = batch_of(with_own_alphabet(folder / layout), [clip])
    if not is_whisper(task):
        batch = *batch[:2], np.array([their_tokens(task)], np.int32) - 1
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = task.losses(weights, tuple(map(tf.constant, batch)), Mode())[0]
    gradients = tape.gradient(loss, weights)
    assert float(loss) == pytest.approx(float(theirs["loss"]), rel=1e-4)
    trained = [name for name, spec in task.weight_specs.items() if not spec.group.frozen and "masked" not in name]
    ours = {name: np.roll(tf.convert_to_tensor(gradients[name]), "lm_head" in name, -1) for name in trained}
    for name, gradient in published.for_transformers(task.base, ours).items():
        name = name.replace("weight_g", "parametrizations.weight.original0")
        name = name.replace("weight_v", "parametrizations.weight.original1")
        np.testing.assert_allclose(gradient, theirs[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("layout", models.LAYOUTS)
def test_the_pipeline_says_the_same_from_an_export_with_lora_merged(asked, layout):
    folder, _, tuned, answers = asked
    task, weights = tuned[layout]
    answer = tf.function(task.answer, autograph=False, reduce_retracing=True)
    for number, theirs in enumerate(answers[f"export {layout}"]):
        if is_whisper(task):  # a random model loops, and we stop that
            ours = " ".join(
                answer(as_tensors(weights), np.load(folder / f"{number}.npy"))["text"].numpy().decode().split()
            )
            assert ours and theirs.startswith(ours)
        else:
            ours = task.infer(weights, (folder / f"{number}.txt").read_text())
            assert ours == tidy(theirs) and (number or len(ours) > 5)


@pytest.mark.parametrize(("form", "tolerance"), [("shards", 0), ("pickle", 0), ("bfloat16", 0.01)])
def test_each_form_that_transformers_saves_is_read(asked, form, tolerance):
    folder = asked[0]
    models.write_files(folder / form, {"vocab.json": models.LAYOUTS["large"]["vocab.json"]})
    expected, found = (with_own_alphabet(folder / each).pretrained_weights() for each in ("large", form))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, err_msg=name)


def test_text_is_tokenised_as_in_transformers_and_never_becomes_a_special_token(asked):
    tokens = models.task_of(asked[0] / "whisper").tokens
    assert [tokens.encode(text) for text in AWKWARD_TEXTS[:2]] == asked[3]["tokens"]
    for text in AWKWARD_TEXTS:
        assert b"".join(tokens.spellings[token] for token in tokens.encode(text)).decode().strip() == text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"])
def test_a_published_model_gives_transformers_logits_and_text(name, real_corpora, tmp_path, processes):
    rows = read_manifests([real_corpora / "an4/dev.csv"])[::20]
    clips, task = write_clips(tmp_path, rows), with_own_alphabet(name, language="en")
    processes.run("export", f"--pretrained={name}", "--export_dir=export", "--format=transformers")
    arguments = {"audio": tmp_path / "0.npy", "tokens": their_tokens(task), "gradients": False}
    audio = [tmp_path / f"{number}.npy" for number in range(len(rows))]
    jobs = {
        "compute": ("compute", {"folder": name, "output": tmp_path / "theirs.npz", **arguments}),
        "texts": ("transcribe", {"folder": tmp_path / "export/transformers", "audio": audio}),
    }
    answers = ask_transformers(tmp_path, jobs)
    ours, columns = our_logits(task, task.pretrained_weights(), [clips[0], np.tile(clips[0], 2)])
    # In float32, transformers' own logits for wav2vec2-base are up to 3e-3 from those in float64.
    differences = np.abs(ours - np.load(tmp_path / "theirs.npz")["logits"][:, columns])
    assert differences.mean() < 5e-4 and differences.max() < (1e-3 if is_whisper(task) else 5e-3)
    heard = processes.run("transcribe", "--export_dir=export", *(row.audio for row in rows)).stdout
    assert heard.splitlines() == answers["texts"]
