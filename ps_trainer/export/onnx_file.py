"""A CTC model as ONNX, from raw audio to logits, with the tokens.txt that sherpa-onnx reads."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.errors import BadInput
from ps_trainer.export.folder import MOST_EMBEDDED_BYTES, ONNX_FILE, ONNX_TOKENS_FILE
from ps_trainer.files import write_text
from ps_trainer.terminal import console

_OPSET = 17
_HANDLERS = {"FloorMod": (lambda *_: None, ["Mod"])}  # the converter's own is wrong for a negative number
_SPACE = "\u2581"  # as SentencePiece writes it, since a line of tokens.txt is split at spaces

Logits = Callable[[Mapping[str, tf.Tensor], tf.Tensor], tf.Tensor]  # frames x classes, from the weights and samples


def write(folder: Path, weights: Arrays, logits: Logits, labels: Sequence[str], metadata: Mapping[str, object]) -> None:
    """The converter copies a graph many times, so it is given the weights as inputs, and they are put in afterwards."""
    import onnx
    import tf2onnx

    def of_inputs(audio: tf.Tensor, *values: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": logits(dict(zip(weights, values, strict=True)), audio[0])[None]}

    specs = [tf.TensorSpec([1, None], name="audio")]
    specs += [tf.TensorSpec(array.shape, name=f"weight_{place}") for place, array in enumerate(weights.values())]
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with console.muting_libraries():
        model, _ = tf2onnx.convert.from_function(
            tf.function(of_inputs, autograph=False), specs, _OPSET, None, _HANDLERS
        )
    graph = model.graph
    if unknown := sorted({node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)}):
        raise BadInput(f"ONNX has no operation for this model's {', '.join(unknown)}. Export it as a SavedModel.")
    del graph.input[1:]
    used = {name for node in graph.node for name in _inputs_of(node)}
    for spec, array in zip(specs[1:], weights.values(), strict=True):
        if spec.name in used:
            graph.initializer.append(onnx.numpy_helper.from_array(array, spec.name))
    graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, [1, "samples"]))
    shape: list[int | str] = [1, "frames", len(labels) + 1]
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, shape))
    onnx.helper.set_model_props(model, {name: str(value) for name, value in metadata.items()})
    is_large = sum(array.nbytes for array in weights.values()) > MOST_EMBEDDED_BYTES
    onnx.save_model(model, folder / ONNX_FILE, save_as_external_data=is_large, location=f"{ONNX_FILE}.data")
    tokens = [*(_SPACE if label == " " else label for label in labels), "<blk>"]
    write_text(folder / ONNX_TOKENS_FILE, "".join(f"{token} {number}\n" for number, token in enumerate(tokens)))


def _inputs_of(node: Any) -> list[str]:
    """With those of the loops and branches within it."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _inputs_of(each))]
