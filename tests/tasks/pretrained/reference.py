"""Runs in transformers' own environment: JOBS.json lists calls of these functions, and gets their results."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers


def loaded(folder):
    is_whisper = transformers.AutoConfig.from_pretrained(folder).model_type == "whisper"
    kind = transformers.WhisperForConditionalGeneration if is_whisper else transformers.Wav2Vec2ForCTC
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not {*report["missing_keys"], *report["unexpected_keys"]} - {"wav2vec2.masked_spec_embed"}, report
    return model.eval()


def compute(folder, audio, tokens, output, gradients=True):
    """One clip's logits and loss, and the loss's gradients. Whisper's `tokens` start with a prompt of four."""
    model, samples, tokens = loaded(folder), np.load(audio), torch.tensor([tokens])
    if model.config.model_type == "whisper":
        sizes = {"feature_size": model.config.num_mel_bins, "chunk_length": model.config.max_source_positions // 50}
        features = transformers.WhisperFeatureExtractor(**sizes)(samples, sampling_rate=16000, return_tensors="pt")
        logits = model(features.input_features, decoder_input_ids=tokens[:, :-1]).logits[0]
        loss = torch.nn.functional.cross_entropy(logits[3:], tokens[0, 4:], reduction="sum")
    else:
        features = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt")
        result = model(features.input_values, labels=tokens)
        logits, loss = result.logits[0], result.loss
    if gradients:
        loss.backward()
    found = {name: weight.grad.numpy() for name, weight in model.named_parameters() if weight.grad is not None}
    np.savez(output, logits=logits.detach().numpy(), loss=loss.item(), **found)


def save_again(folder, output):
    """In shards, in bfloat16, and as PyTorch's pickle."""
    model = loaded(folder)
    model.save_pretrained(f"{output}/shards", max_shard_size="20KB")
    model.config.save_pretrained(f"{output}/pickle")
    torch.save(model.state_dict(), f"{output}/pickle/pytorch_model.bin")
    model.to(torch.bfloat16).save_pretrained(f"{output}/bfloat16")


def transcribe(folder, audio):
    loaded(folder)
    recogniser = transformers.pipeline("automatic-speech-recognition", folder)
    return [" ".join(recogniser(np.load(path))["text"].split()) for path in audio]


def tokenise(folder, texts):
    return transformers.AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False).input_ids


torch.set_num_threads(1)
jobs = Path(sys.argv[1])
results = {key: globals()[name](**arguments) for key, (name, arguments) in json.loads(jobs.read_text()).items()}
jobs.write_text(json.dumps(results))
