"""Small random models of each layout, in folders as Hugging Face publishes them."""

import json

import numpy as np
from safetensors.numpy import save_file

from ps_trainer.config.settings import Settings
from ps_trainer.hub import fetching
from ps_trainer.tasks.pretrained import published
from ps_trainer.tasks.pretrained.whisper_tokens import _BYTES
from ps_trainer.tasks.registry import create_task
from ps_trainer.training.pretrained_start import following

VOCABULARY = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAOINHSRDLUMWCFGYPBVK'XJQZ"]
_BASE = {
    "model_type": "wav2vec2",
    **{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48},
    **{"conv_dim": [8, 12, 16], "conv_kernel": [20, 8, 9], "conv_stride": [10, 4, 8], "num_feat_extract_layers": 3},
    **{"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "vocab_size": len(VOCABULARY)},
}
_LARGE = _BASE | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_MERGES = [("Ġ", "t"), ("o", "n"), ("Ġ", "s"), ("Ġt", "h")]
_TEXT_TOKENS = [*_BYTES, *map("".join, _MERGES)]
_SPECIAL = "endoftext startoftranscript en fr sw translate transcribe startofprev nospeech notimestamps"
SPECIAL = {f"<|{name}|>": len(_TEXT_TOKENS) + place for place, name in enumerate(_SPECIAL.split())}
END = SPECIAL["<|endoftext|>"]
_IDS = {"decoder_start_token_id": END + 1, "eos_token_id": END, "pad_token_id": END, "bos_token_id": END}
_WHISPER = {
    "model_type": "whisper",
    **{"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 48, "num_mel_bins": 20},
    **{"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 40, "vocab_size": END + len(SPECIAL)},
    **{"max_source_positions": 200, "max_target_positions": 60, **_IDS},
}
_GENERATION = {
    **{"no_timestamps_token_id": SPECIAL["<|notimestamps|>"], "is_multilingual": True, "max_length": 60, **_IDS},
    "lang_to_id": {token: SPECIAL[token] for token in ("<|en|>", "<|fr|>", "<|sw|>")},
    "task_to_id": {task: SPECIAL[f"<|{task}|>"] for task in ("translate", "transcribe")},
    "suppress_tokens": [*map(_TEXT_TOKENS.index, '"(e'), *range(END + 1, END + len(SPECIAL))],
    "begin_suppress_tokens": [_TEXT_TOKENS.index("Ġ"), END],
}
_CTC_FILES = {"vocab.json": {token: row for row, token in enumerate(VOCABULARY)}}
LAYOUTS = {
    "base": {"config.json": _BASE, **_CTC_FILES},
    "large": {"config.json": _LARGE, **_CTC_FILES},
    "mms": {"config.json": _LARGE | {"adapter_attn_dim": 4}, **_CTC_FILES},
    "whisper": {
        "config.json": _WHISPER,
        "generation_config.json": _GENERATION,
        "vocab.json": {token: number for number, token in enumerate(_TEXT_TOKENS)},
        "merges.txt": "#version: 0.2\n" + "".join(f"{first} {second}\n" for first, second in _MERGES),
        "added_tokens.json": SPECIAL,
        "tokenizer_config.json": {"tokenizer_class": "WhisperTokenizer", "additional_special_tokens": list(SPECIAL)},
    },
}


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def task_of(folder, labels=None, **changes):
    base = fetching.describe(str(folder))
    settings = following(base, Settings(pretrained=str(folder), **changes))
    return create_task(settings, base.as_state() | {"alphabet": labels or VOCABULARY[1:]})


def random_like(specs, seed=0):
    """Norms' scales are near 1. Nothing is zero, so that every weight shows in the result."""
    generator = np.random.default_rng(seed)

    def draw(name, shape):
        scale = 0.2 if len(shape) == 1 or "embed_" in name else np.prod(shape[:-1]) ** -0.5
        return generator.normal(name.endswith(("norm/weight", "weight_g")), scale, shape).astype(np.float32)

    return {name: draw(name, spec.shape) for name, spec in specs.items()}


def save(folder, layout):
    write_files(folder, LAYOUTS[layout] | {"README.md": "---\ntags:\n- audio\nlicense: cc-by-nc-4.0\n---\n# A model\n"})
    task = task_of(folder)
    tensors = published.for_transformers(task.base, random_like(task.weight_specs))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
