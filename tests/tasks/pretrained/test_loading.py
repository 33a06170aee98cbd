"""What --pretrained makes of a model's files and of the user's text, and what it refuses."""

import json
import os
import pickle
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput, Failure
from ps_trainer.hub import fetching
from ps_trainer.training import memory_needs
from ps_trainer.training.warm_start import resolve_warm_start
from tests.corpora import write_manifest, write_tone
from tests.tasks.pretrained import models


def start(folder, texts=("a tone",), **changes):
    manifest = write_manifest(
        folder.parent / "train.csv", [(write_tone(folder.parent / "a.wav"), text) for text in texts]
    )
    settings = Settings(pretrained=str(folder), train_files=[manifest], **changes)
    return resolve_warm_start(settings, is_chief=True)


def head_rows(folder, file="model.safetensors"):
    tensors = load_file(folder / file)
    return dict(zip(models.VOCABULARY, np.c_[tensors["lm_head.weight"], tensors["lm_head.bias"]], strict=True))


def our_rows(warm_start):
    weights = warm_start.first_snapshot().weights
    table = np.vstack([weights["lm_head/weight"], weights["lm_head/bias"]]).T
    return dict(zip([*warm_start.task.alphabet.labels, "blank"], table, strict=True))


@pytest.fixture
def base(tmp_path):
    return models.save(tmp_path / "model", "base")


def test_a_head_keeps_the_rows_that_the_alphabet_shares_and_starts_new_ones_from_their_nearest(base):
    ours, theirs = our_rows(start(base, ["té ω", "at"])), head_rows(base)
    assert list(ours) == [*" atéω", "blank"]
    for label, token in {" ": "|", "a": "A", "t": "T", "blank": "<pad>"}.items():
        np.testing.assert_array_equal(ours[label], theirs[token])
    np.testing.assert_array_equal(ours["é"][:-1], theirs["E"][:-1])
    assert ours["é"][-1] < theirs["E"][-1] and ours["ω"][:-1].any()


def test_a_model_with_no_head_and_with_a_quantiser_gets_a_new_head(base):
    tensors = {name: each for name, each in load_file(base / "model.safetensors").items() if "lm_head" not in name}
    save_file(tensors | {"quantizer.codevectors": np.ones(3, np.float32)}, base / "model.safetensors")
    (base / "vocab.json").unlink()
    assert not np.any(list(our_rows(start(base)).values()))


@pytest.mark.parametrize(("language", "adapter"), [("fra", "fra"), ("mdw", "eng"), (None, "eng")])
def test_mms_takes_the_adapter_and_head_of_its_language_or_else_of_its_default(tmp_path, language, adapter):
    folder = models.save(tmp_path / "model", "mms")
    tensors, vocabulary = load_file(folder / "model.safetensors"), models.LAYOUTS["mms"]["vocab.json"]
    files = {"vocab.json": {"fra": vocabulary, "eng": vocabulary}, "tokenizer_config.json": {"target_lang": "eng"}}
    models.write_files(folder, files)
    for shift, name in enumerate(("eng", "fra"), 1):
        own = {key: each + shift for key, each in tensors.items() if "adapter" in key or "lm_head" in key}
        save_file(own, folder / f"adapter.{name}.safetensors")
    expected = head_rows(folder, f"adapter.{adapter}.safetensors")["A"]
    np.testing.assert_array_equal(our_rows(start(folder, language=language))["a"], expected)


@pytest.mark.parametrize(
    ("layout", "text", "expected"),
    [
        ("base", "it's a tone", ("lower", "keep")),
        ("base", "A TONE", ("upper", "keep")),
        ("base", "It's a tone, Tom.", ("upper", "remove")),
        ("base", "你好", ("keep", "keep")),
        ("whisper", "it's a tone", ("lower", "remove")),
        ("whisper", "It's a tone, Tom.", ("keep", "keep")),
    ],
)
def test_case_and_punctuation_follow_the_model_and_the_text(tmp_path, layout, text, expected):
    settings = start(models.save(tmp_path / "model", layout), [text], language="en").settings
    assert (settings.letter_case, settings.punctuation) == expected


def test_the_rate_follows_the_tuning_and_given_settings_win(base):
    rates = [start(base, tune=tune).settings.learning_rate for tune in ("all", "lora")]
    assert rates[1] == pytest.approx(10 * rates[0]) and rates[0] < 1e-3
    settings = start(base, ["A tone."], learning_rate=0.5, letter_case="keep", punctuation="keep").settings
    assert (settings.learning_rate, settings.letter_case, settings.punctuation) == (0.5, "keep", "keep")


def test_the_sample_rate_and_the_normalisation_are_the_models(base):
    models.write_files(base, {"preprocessor_config.json": {"sampling_rate": 8000, "do_normalize": False}})
    task = start(base).task
    assert (task.framing.sample_rate, task.frontend.variance_floor) == (8000, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio_sample_rate": 8000}, "--audio_sample_rate is 8000, and --pretrained .* has 16000"),
        ({"model": "glu"}, "--model is glu.*--config finetune"),
        ({"frozen_layers": 3}, "--frozen_layers can be at most 2"),
        ({"model_settings": {"pack": False}}, "--model wav2vec2 has no setting 'pack'"),
    ],
)
def test_settings_that_contradict_the_model_are_refused(base, changes, message):
    with pytest.raises(BadInput, match=message):
        start(base, **changes)


@pytest.mark.parametrize("changes", [{"tune": "lora"}, {"frozen_layers": 1}, {"recompute": True}, {"model": "whisper"}])
def test_settings_for_a_pretrained_model_need_one(changes):
    with pytest.raises(BadInput, match=f"--{next(iter(changes))} is for a pretrained model"):
        resolve_warm_start(Settings(**changes), is_chief=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", {"model_type": "bert"}, "the architecture 'bert'. Name a model whose model_type is wav2vec2"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", None, "has no config.json"),
        ("config.json", {"model_type": "wav2vec2", "hidden_act": "relu"}, "hidden_act cannot be 'relu'"),
        ("config.json", models.LAYOUTS["base"]["config.json"] | {"intermediate_size": 7}, "has the shape"),
        ("config.json", models.LAYOUTS["base"]["config.json"] | {"num_hidden_layers": 3}, "lacks 16 of its tensors"),
        ("vocab.json", {"A": 99}, "more labels than the model's head"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", None, "has no model.safetensors"),
    ],
)
def test_a_faulty_model_gets_one_message(base, name, content, message):
    (base / name).unlink() if content is None else models.write_files(base, {name: content})
    with pytest.raises(BadInput, match=message):
        start(base).first_snapshot()


def test_a_pickle_that_would_run_code_is_refused(base, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (base / "model.safetensors").unlink()
    with zipfile.ZipFile(base / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"weight": Hostile()}))
    with pytest.raises(BadInput, match="never runs a model's code"):
        start(base).first_snapshot()
    assert not (tmp_path / "ran").exists()


def test_a_model_too_large_for_the_memory_is_refused_from_its_config_alone(tmp_path, monkeypatch):
    sizes = {"hidden_size": 1280, "num_hidden_layers": 48, "intermediate_size": 5120, "num_attention_heads": 16}
    models.write_files(tmp_path / "model", {"config.json": {"model_type": "wav2vec2", **sizes}})
    monkeypatch.setattr(memory_needs, "memory_here", lambda: 16e9)
    with pytest.raises(BadInput, match=r"needs at least 2\d(\.\d)? GB of memory, and this machine has 16.*--tune lora"):
        memory_needs.check_memory(*start(tmp_path / "model")[:2], ["chief", "worker"])
    memory_needs.check_memory(*start(tmp_path / "model", tune="lora")[:2], ["chief", "worker"])


@pytest.mark.parametrize(
    ("status", "code", "kind", "message"),
    [
        (403, "GatedRepo", BadInput, "is gated. Accept its terms"),
        (404, "RepoNotFound", BadInput, "has no such model"),
        (403, "", Failure, "did not deliver it"),
    ],
)
def test_the_hubs_refusals_get_one_message(status, code, kind, message, monkeypatch, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()
            self.wfile.write(json.dumps({"error": code}).encode())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            with pytest.raises(kind, match=message):
                fetching.describe("owner/model")
        finally:
            server.shutdown()


def test_a_path_that_is_no_folder_is_not_taken_for_a_name(tmp_path):
    with pytest.raises(BadInput, match="is no folder on this machine, and no name"):
        fetching.describe(str(tmp_path / "absent"))
