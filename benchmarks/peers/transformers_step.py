"""Fine-tunes with transformers on one thread: BATCHES.npz MODEL all|lora FROZEN_LAYERS PRECISION PEAK_FILE."""

import resource
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

path, name, tune, frozen_layers, precision, peak_file = sys.argv[1:]
torch.set_num_threads(1)
torch.set_flush_denormal(True)  # as TensorFlow does
is_whisper = "whisper" in name
if is_whisper:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    encoder, layers = model.model.encoder, "q_proj k_proj v_proj out_proj fc1 fc2"
    below, always = [encoder.conv1, encoder.conv2], encoder.embed_positions
else:
    rates = dict.fromkeys(["layerdrop", "attention_dropout", "activation_dropout", "hidden_dropout"], 0.0)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name, **rates, feat_proj_dropout=0.0, final_dropout=0.0)
    encoder, layers = model.wav2vec2.encoder, "q_proj k_proj v_proj out_proj intermediate_dense output_dense"
    model.freeze_feature_encoder()
    model.wav2vec2.masked_spec_embed.data.zero_()  # which the file lacks
    below = [model.wav2vec2.feature_projection, model.wav2vec2.masked_spec_embed, encoder.pos_conv_embed]
    below, always = [*below, encoder.layer_norm], model.wav2vec2.feature_extractor
if tune == "lora":
    peft.inject_adapter_in_model(peft.LoraConfig(r=16, lora_alpha=32, target_modules=layers.split()), model)
    if not is_whisper:
        model.lm_head.requires_grad_(True)
for part in [always, *(below if int(frozen_layers) else ()), *encoder.layers[: int(frozen_layers)]]:
    part.requires_grad_(False)

trained = [weight for weight in model.train().parameters() if weight.requires_grad]
optimiser, processor = torch.optim.AdamW(trained, 1e-5, fused=True), transformers.AutoProcessor.from_pretrained(name)
with np.load(path) as stored:
    batches = []
    for number in range(len(stored.files) // 3):
        clips, texts = np.split(stored[f"{number}/audio"], stored[f"{number}/ends"][:-1]), stored[f"{number}/texts"]
        batch = processor(
            audio=clips, sampling_rate=16000, return_tensors="pt", padding="max_length" if is_whisper else True
        )
        tokens = processor.tokenizer(
            [text if is_whisper else text.upper() for text in texts], return_tensors="pt", padding=True
        )
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, int(is_whisper) :]
        batches.append({**batch, "labels": labels})
for _ in range(3):
    for batch in batches:
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
    print("Finished an epoch", flush=True)
Path(peak_file).write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))
