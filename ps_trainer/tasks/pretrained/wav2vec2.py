"""wav2vec 2.0 with a CTC head, in its base layout and in the large one of XLS-R and MMS."""

import math
from typing import Any

import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.hub.configs import Preprocessing, Wav2Vec2Config
from ps_trainer.tasks import layers
from ps_trainer.tasks.base import Mode, ParameterGroup, Weights, WeightSpec
from ps_trainer.tasks.features import Frontend, RawSamples
from ps_trainer.tasks.pretrained.published import HEAD, MASK_VECTOR
from ps_trainer.tasks.pretrained.transformer import (
    Transformer,
    attention,
    convolution,
    counting,
    gelu,
    hiding,
    keys_and_values,
    linear,
    norm,
    patches,
    zeros,
)

_POSITIONS = "encoder/pos_conv_embed/conv"
_ALWAYS_FROZEN = -1  # the depth of the convolutions on the waveform
_MASKED_SHARE, _MASK_FRAMES = 0.05, 10
_HEAD_RATE = 10.0  # its new rows have far to go. LoRA's rate is that high already


class Wav2Vec2(Transformer):
    def __init__(self, settings: Settings, config: Wav2Vec2Config, preprocessing: Preprocessing, classes: int) -> None:
        super().__init__(settings, config.layers)
        self._config, width = config, config.width
        self._convolutions = [f"feature_extractor/conv_layers/{index}" for index in range(len(config.conv_dim))]
        self._blocks = [f"encoder/layers/{index}" for index in range(config.layers)]
        self.stride, self.layers_from_last = math.prod(config.conv_stride), [HEAD]
        field = 1 + sum((taps - 1) * math.prod(config.conv_stride[:at]) for at, taps in enumerate(config.conv_kernel))
        self.frontend: Frontend = RawSamples(standardise=preprocessing.do_normalize, least_samples=field)
        self._declare_front()
        for depth, block in enumerate(self._blocks):
            self.declare_attention(f"{block}/attention", width, depth, key_bias=True)
            self.declare_adapted(f"{block}/feed_forward/intermediate_dense", width, config.intermediate_size, depth)
            self.declare_adapted(f"{block}/feed_forward/output_dense", config.intermediate_size, width, depth)
            self.declare_norm(f"{block}/layer_norm", width, depth)
            self.declare_norm(f"{block}/final_layer_norm", width, depth)
            if config.adapter_attn_dim and config.do_stable_layer_norm:
                self.declare_norm(f"{block}/adapter_layer/norm", width, depth)
                self.declare_linear(f"{block}/adapter_layer/linear_1", (width, config.adapter_attn_dim), depth)
                self.declare_linear(f"{block}/adapter_layer/linear_2", (config.adapter_attn_dim, width), depth)
        self.declare_norm("encoder/layer_norm", width, config.layers if config.do_stable_layer_norm else 0)
        head = ParameterGroup("head", rate_factor=_HEAD_RATE if settings.tune == "all" else 1.0)
        for kind, shape in (("weight", (width, classes)), ("bias", (classes,))):
            self.weight_specs[f"{HEAD}/{kind}"] = WeightSpec(shape, zeros, head, mixes_features=False)

    def output_lengths(self, lengths: Any) -> Any:
        for taps, stride in zip(self._config.conv_kernel, self._config.conv_stride, strict=True):
            lengths = (lengths - taps) // stride + 1
        return lengths

    def multiplications(self) -> tuple[float, float]:
        """For a sample of audio: in the convolutions, and in the rest."""
        sizes = {name: math.prod(spec.shape) for name, spec in self.weight_specs.items()}
        front = sum(
            sizes[f"{name}/conv/weight"] / math.prod(self._config.conv_stride[: index + 1])
            for index, name in enumerate(self._convolutions)
        )
        return front, sum(size for name, size in sizes.items() if name.startswith("encoder/")) / self.stride

    def logits(self, weights: Weights, features: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        config, epsilon = self._config, self._config.layer_norm_eps
        hidden = self._frames(weights, tf.transpose(features, [1, 0, 2]), lengths)
        hidden = norm(weights, "feature_projection/layer_norm", hidden, epsilon)
        hidden = self.dropout(linear(weights, "feature_projection/projection", hidden), mode, "projection")
        inside = _inside(hidden, self.output_lengths(lengths))
        hidden = self._time_masked(weights, hidden, mode) * inside
        hidden += self._positions(weights, hidden)
        if not config.do_stable_layer_norm:
            hidden = norm(weights, "encoder/layer_norm", hidden, epsilon)
        bias = hiding(tf.transpose(inside, [0, 2, 1])[:, None], hidden.dtype)
        for name in self._blocks:
            hidden = self.run_block(lambda *inputs: self._block(*inputs, bias, mode), name, weights, mode, hidden)  # type: ignore[call-arg]
        if config.do_stable_layer_norm:
            hidden = norm(weights, "encoder/layer_norm", hidden, epsilon)
        return tf.transpose(linear(weights, HEAD, self.dropout(hidden, mode, HEAD)), [1, 0, 2])

    def _declare_front(self) -> None:
        config, width = self._config, self._config.width
        sizes = zip(config.conv_kernel, [1, *config.conv_dim], config.conv_dim, strict=False)
        for index, (name, shape) in enumerate(zip(self._convolutions, sizes, strict=True)):
            self.declare_linear(f"{name}/conv", shape, _ALWAYS_FROZEN, bias=config.conv_bias)
            if config.feat_extract_norm == "layer" or index == 0:
                self.declare_norm(f"{name}/layer_norm", shape[-1], _ALWAYS_FROZEN)
        self.declare_norm("feature_projection/layer_norm", config.conv_dim[-1], 0)
        self.declare_linear("feature_projection/projection", (config.conv_dim[-1], width), 0)
        self.declare(MASK_VECTOR, (width,), 0)
        taps = config.num_conv_pos_embeddings
        self.declare(f"{_POSITIONS}/weight_g", (taps, 1, 1), 0)
        self.declare(f"{_POSITIONS}/weight_v", (taps, width // config.num_conv_pos_embedding_groups, width), 0, 1.0)
        self.declare(f"{_POSITIONS}/bias", (width,), 0)

    def _frames(self, weights: Weights, hidden: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        config = self._config
        for index, (name, stride) in enumerate(zip(self._convolutions, config.conv_stride, strict=True)):
            hidden = convolution(weights, f"{name}/conv", hidden, stride)
            if config.feat_extract_norm == "layer":
                hidden = norm(weights, f"{name}/layer_norm", hidden)
            elif index == 0:
                frames = (lengths - config.conv_kernel[0]) // stride + 1
                hidden = _norm_over_time(weights, f"{name}/layer_norm", hidden, frames)
            hidden = gelu(hidden)
        return hidden

    def _time_masked(self, weights: Weights, hidden: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Spans of frames give way to a learned vector, as in pretraining."""
        if mode.seed is None:
            return hidden
        frames = tf.ones_like(hidden[:, :, :1], tf.float32)
        starts = tf.cast(layers.dropout(frames, _MASKED_SHARE / _MASK_FRAMES, mode, MASK_VECTOR) < 1, tf.float32)
        is_masked = tf.cast(tf.nn.max_pool1d(starts, _MASK_FRAMES, 1, "SAME"), hidden.dtype)
        return hidden + is_masked * (weights[MASK_VECTOR] - hidden)

    def _positions(self, weights: Weights, hidden: tf.Tensor) -> tf.Tensor:
        """Each group is convolved by itself, since a grouped convolution has no gradient on a CPU."""
        taps, groups = self._config.num_conv_pos_embeddings, self._config.num_conv_pos_embedding_groups
        direction = weights[f"{_POSITIONS}/weight_v"]
        squares = tf.reduce_sum(tf.square(tf.cast(direction, layers.for_sums(hidden.dtype))), [1, 2], keepdims=True)
        kernel = direction * (weights[f"{_POSITIONS}/weight_g"] * tf.cast(tf.math.rsqrt(squares), hidden.dtype))
        clips = tf.shape(hidden)[0]
        with tf.device(layers.HOST):  # oneDNN takes 200 times as long for one clip as for two
            margins = tf.convert_to_tensor([[0, tf.maximum(0, 2 - clips)], [taps // 2, (taps - 1) // 2], [0, 0]])
        padded = tf.ensure_shape(tf.pad(hidden, margins), [None, None, hidden.shape[2]])
        pairs = zip(tf.split(padded, groups, 2), tf.split(kernel, groups, 2), strict=True)
        joined = tf.concat([_long_convolution(*pair) for pair in pairs], 2)[:clips]
        return gelu(tf.nn.bias_add(joined, weights[f"{_POSITIONS}/bias"]))

    def _block(self, name: str, weights: Weights, hidden: tf.Tensor, bias: tf.Tensor, mode: Mode) -> tf.Tensor:
        def attend(inputs: tf.Tensor) -> tf.Tensor:
            memory = keys_and_values(weights, f"{name}/attention", inputs, self._config.num_attention_heads)
            return attention(weights, f"{name}/attention", inputs, memory, bias)

        def feed_forward(inputs: tf.Tensor) -> tf.Tensor:
            wide = gelu(linear(weights, f"{name}/feed_forward/intermediate_dense", inputs))
            return linear(weights, f"{name}/feed_forward/output_dense", wide)

        for branch, its_norm in ((attend, f"{name}/layer_norm"), (feed_forward, f"{name}/final_layer_norm")):
            if self._config.do_stable_layer_norm:
                inputs = norm(weights, its_norm, hidden, self._config.layer_norm_eps)
                hidden += self.dropout(branch(inputs), mode, its_norm)
            else:
                hidden += self.dropout(branch(hidden), mode, its_norm)
                hidden = norm(weights, its_norm, hidden, self._config.layer_norm_eps)
        if f"{name}/adapter_layer/norm/weight" in weights:
            narrow = linear(
                weights, f"{name}/adapter_layer/linear_1", norm(weights, f"{name}/adapter_layer/norm", hidden)
            )
            hidden += linear(weights, f"{name}/adapter_layer/linear_2", tf.nn.relu(narrow))
        return hidden


@tf.custom_gradient  # on a CPU, TensorFlow's gradient for so long a kernel is many times as slow as a matrix product
def _long_convolution(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        taps, width, outputs = kernel.shape
        flat = tf.reshape(patches(inputs, taps, 1), [-1, taps * width]), tf.reshape(upstream, [-1, outputs])
        d_inputs = tf.nn.conv1d_transpose(upstream, kernel, tf.shape(inputs), 1, "VALID")
        return d_inputs, tf.reshape(tf.matmul(*flat, transpose_a=True), kernel.shape)

    return tf.nn.conv1d(inputs, kernel, 1, "VALID"), gradients


def _inside(hidden: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Batch x frames x 1: whether each frame is within its clip."""
    return tf.cast(
        counting(tf.shape(hidden)[1])[None, :, None] < tf.cast(lengths, tf.int64)[:, None, None], hidden.dtype
    )


def _norm_over_time(weights: Weights, name: str, hidden: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Over each clip's own frames, so that its batch plays no part."""
    wide = tf.cast(hidden, layers.for_sums(hidden.dtype))
    shares = tf.transpose(_inside(wide, lengths), [0, 2, 1]) / tf.cast(lengths, wide.dtype)[:, None, None]
    centred = wide - tf.matmul(shares, wide)
    scale = tf.math.rsqrt(tf.matmul(shares, tf.square(centred)) + 1e-5) * tf.cast(weights[f"{name}/weight"], wide.dtype)
    return tf.cast(centred * scale, hidden.dtype) + weights[f"{name}/bias"]
