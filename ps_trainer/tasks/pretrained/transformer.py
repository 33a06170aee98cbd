"""What wav2vec 2.0 and Whisper share: transformer layers, LoRA, and which weights are trained.

A weight has transformers' name, with slashes for dots. Sequences are batch x frames x width.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, ParameterGroup, Weights, WeightSpec

DOWN, UP, LORA_SCALE = "lora_down", "lora_up", 2.0
FROZEN = ParameterGroup("pretrained", frozen=True)
KeysAndValues = tuple[tf.Tensor, tf.Tensor]  # each batch x heads x frames x a head's width


class Transformer:
    def __init__(self, settings: Settings, blocks: int) -> None:
        if settings.frozen_layers > blocks:
            raise BadInput(f"--frozen_layers can be at most {blocks} for this model. Lower it.")
        self.weight_specs: dict[str, WeightSpec] = {}
        self._settings, self._rank = settings, settings.lora_rank if settings.tune == "lora" else 0
        # The backward pass's multiplications in the blocks, over the forward pass's. LoRA needs no weight's gradient.
        self.backward_share = (1 - settings.frozen_layers / blocks) * ((1 if self._rank else 2) + settings.recompute)

    def declare(self, name: str, shape: tuple[int, ...], depth: float, value: float = 0.0) -> None:
        """`depth` is the number of blocks below it. Its `value` stands in where no pretrained one is read."""
        group = FROZEN if self._rank or depth < self._settings.frozen_layers else ParameterGroup()
        mixes_features = name.endswith("/weight") and "embed_" not in name
        self.weight_specs[name] = WeightSpec(shape, lambda *_: np.full(shape, value, np.float32), group, mixes_features)

    def declare_norm(self, name: str, width: int, depth: float) -> None:
        self.declare(f"{name}/weight", (width,), depth, 1.0)
        self.declare(f"{name}/bias", (width,), depth)

    def declare_linear(self, name: str, shape: tuple[int, ...], depth: float, *, bias: bool = True) -> None:
        """A convolution's shape starts with its taps."""
        self.declare(f"{name}/weight", shape, depth)
        if bias:
            self.declare(f"{name}/bias", shape[-1:], depth)

    def declare_adapted(self, name: str, inputs: int, outputs: int, depth: int, *, bias: bool = True) -> None:
        """A linear layer that LoRA adapts."""
        self.declare_linear(name, (inputs, outputs), depth, bias=bias)
        if self._rank:
            group = FROZEN if depth < self._settings.frozen_layers else ParameterGroup()
            self.weight_specs[f"{name}/{DOWN}"] = WeightSpec((inputs, self._rank), _uniform, group, False)
            self.weight_specs[f"{name}/{UP}"] = WeightSpec((self._rank, outputs), zeros, group, False)

    def declare_attention(self, name: str, width: int, depth: int, *, key_bias: bool) -> None:
        for part in ("q", "k", "v", "out"):
            self.declare_adapted(f"{name}/{part}_proj", width, width, depth, bias=key_bias or part != "k")

    def run_block(
        self, block: Callable[..., tf.Tensor], name: str, weights: Weights, mode: Mode, *inputs: tf.Tensor
    ) -> tf.Tensor:
        """`block(name, weights, *inputs)`. With --recompute, the backward pass runs it again and it keeps nothing."""
        if mode.seed is None or not self._settings.recompute:
            return block(name, weights, *inputs)
        own = [each for each in weights if each.startswith(f"{name}/")]

        def of_tensors(*tensors: tf.Tensor) -> tf.Tensor:
            return block(name, dict(zip(own, tensors[len(inputs) :], strict=True)), *tensors[: len(inputs)])

        @tf.custom_gradient  # tf.recompute_grad fails on a worker's own variables
        def forgetful(*tensors: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def gradients(upstream: tf.Tensor) -> Any:
                with tf.control_dependencies([upstream]):  # or TensorFlow would merge the two runs
                    copies = list(map(tf.identity, tensors))
                with tf.GradientTape() as tape:
                    tape.watch(copies)
                    outputs = of_tensors(*copies)
                return tape.gradient(outputs, copies, upstream)

            return of_tensors(*tensors), gradients

        return forgetful(*inputs, *(weights[each] for each in own))

    def dropout(self, inputs: tf.Tensor, mode: Mode, name: str) -> tf.Tensor:
        return layers.dropout(inputs, self._settings.dropout_rate, mode, name)


def zeros(_: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return np.zeros(shape, np.float32)


def _uniform(generator: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return generator.uniform(-1, 1, shape) / math.sqrt(shape[0])


def linear(weights: Weights, name: str, inputs: tf.Tensor) -> tf.Tensor:
    outputs = _biased(layers.affine(inputs, weights[f"{name}/weight"]), weights.get(f"{name}/bias"))
    if f"{name}/{DOWN}" in weights:
        outputs += layers.affine(layers.affine(inputs, weights[f"{name}/{DOWN}"]) * LORA_SCALE, weights[f"{name}/{UP}"])
    return outputs


def convolution(weights: Weights, name: str, inputs: tf.Tensor, stride: int) -> tf.Tensor:
    """As one matrix product. oneDNN's convolution with a bias took a thousand times as long on an AVX2 processor."""
    kernel = weights[f"{name}/weight"]
    flat = tf.reshape(kernel, [-1, kernel.shape[2]])
    return _biased(layers.affine(patches(inputs, kernel.shape[0], stride), flat), weights.get(f"{name}/bias"))


def _biased(outputs: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """Apart from the product, since oneDNN would fuse the two into a kernel that takes up to twice as long."""
    return outputs if bias is None else tf.nn.bias_add(outputs, bias)


def patches(inputs: tf.Tensor, taps: int, stride: int) -> tf.Tensor:
    """For each output frame of a convolution, the frames that it sees, joined."""
    places = counting(tf.shape(inputs)[1] - taps + 1, stride)[:, None] + np.arange(taps)
    seen = tf.gather(inputs, tf.reshape(places, [-1]), axis=1)
    return tf.reshape(seen, [tf.shape(inputs)[0], -1, taps * inputs.shape[2]])


def counting(end: tf.Tensor, step: int = 1) -> tf.Tensor:
    """A range in int64. One in int32 would be computed on a GPU's host, and copied."""
    with tf.device(layers.HOST):
        bounds = [tf.cast(each, tf.int64) for each in (0, end, step)]
    return tf.range(*bounds)


def norm(weights: Weights, name: str, inputs: tf.Tensor, epsilon: float = 1e-5) -> tf.Tensor:
    return layers.standardised(inputs, epsilon) * weights[f"{name}/weight"] + weights[f"{name}/bias"]


@tf.custom_gradient  # the automatic gradient keeps three more tensors of this size
def gelu(inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
    def below(values: tf.Tensor) -> tf.Tensor:
        return 0.5 * tf.math.erf(values * math.sqrt(0.5)) + 0.5

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):  # or it would be computed early, and kept
            values = tf.identity(inputs)
        return upstream * (below(values) + values * tf.exp(-0.5 * tf.square(values) - math.log(2 * math.pi) / 2))

    return inputs * below(inputs), gradient


def keys_and_values(weights: Weights, name: str, inputs: tf.Tensor, heads: int) -> KeysAndValues:
    keys, values = (_by_head(linear(weights, f"{name}/{part}_proj", inputs), heads) for part in "kv")
    return keys, values


def queries_for(weights: Weights, name: str, inputs: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    return _by_head(linear(weights, f"{name}/q_proj", inputs) * keys.shape[3] ** -0.5, keys.shape[1])


def attention(
    weights: Weights, name: str, inputs: tf.Tensor, memory: KeysAndValues, bias: tf.Tensor | None = None
) -> tf.Tensor:
    """The `bias` is added to the scores, as `hiding` makes it."""
    keys, values = memory
    mixed = _mixed(queries_for(weights, name, inputs, keys), keys, values, bias)
    shape = [tf.shape(inputs)[0], tf.shape(inputs)[1], inputs.shape[2]]
    return linear(weights, f"{name}/out_proj", tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), shape))


def hiding(is_seen: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """What to add to attention's scores."""
    return (1 - tf.cast(is_seen, dtype)) * (float(dtype.min) / 2)


def _mixed(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    @tf.custom_gradient  # one pass over the scores, where the automatic gradient makes four
    def mix(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Any]:
        scores = tf.matmul(queries, keys, transpose_b=True)
        shares = tf.nn.softmax(scores if bias is None else scores + bias)
        outputs = tf.matmul(shares, values)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Softmax's gradient takes a sum from each row. As one more column, that joins the product.
            left = tf.concat([upstream, -tf.reduce_sum(upstream * outputs, 3, keepdims=True)], 3)
            right = tf.concat([values, tf.ones_like(values[..., :1])], 3)
            d_scores = shares * tf.matmul(left, right, transpose_b=True)
            d_keys, d_values = (
                tf.matmul(*pair, transpose_a=True) for pair in ((d_scores, queries), (shares, upstream))
            )
            return tf.matmul(d_scores, keys), d_keys, d_values

        return outputs, gradients

    return mix(queries, keys, values)


def _by_head(values: tf.Tensor, heads: int) -> tf.Tensor:
    shape = [tf.shape(values)[0], tf.shape(values)[1], heads, values.shape[2] // heads]
    return tf.transpose(tf.reshape(values, shape), [0, 2, 1, 3])
