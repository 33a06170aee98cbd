"""Checkpoints in DeepSpeech's layout, written by TensorFlow's own TensorFlow 1 kernel."""

import string

import numpy as np
import tensorflow as tf

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
ENGLISH = f" {string.ascii_lowercase}'"


def variables(width=12, labels=28, layer_norm=False, seed=0):
    """Random, with outputs so sure of themselves that a beam search finds the greedy text."""
    random, found = np.random.default_rng(seed), {}
    sizes = {"layer_1": 494, "layer_2": width, "layer_3": width, LSTM: 2 * width, "layer_5": width, "layer_6": width}
    for name, inputs in sizes.items():
        outputs = {LSTM: 4 * width, "layer_6": labels + 1}.get(name, width)
        scale = 3000 if name == "layer_6" else 1.5
        found[f"{name}/{'kernel' if name == LSTM else 'weights'}"] = random.normal(
            0, scale / inputs**0.5, (inputs, outputs)
        )
        found[f"{name}/bias"] = random.normal(0, 0.1, outputs)
        if layer_norm and name not in (LSTM, "layer_6"):
            found[f"{name}/LayerNorm/gamma"], found[f"{name}/LayerNorm/beta"] = random.normal(
                [[1], [0]], 0.1, (2, width)
            )
    return {name: array.astype(np.float32) for name, array in found.items()}


def write(folder, arrays, stem="train-7", pointer="checkpoint"):
    folder.mkdir(exist_ok=True)
    tensors = list(map(tf.constant, arrays.values()))
    tf.raw_ops.SaveV2(
        prefix=str(folder / stem), tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=tensors
    )
    (folder / pointer).write_text(f'model_checkpoint_path: "/home/elsewhere/run/{stem}"\n')
    return folder
