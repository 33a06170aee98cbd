"""Whisper's features, encoder and decoder."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ps_trainer.config.settings import Settings
from ps_trainer.data.audio import Floats
from ps_trainer.hub.configs import WhisperConfig
from ps_trainer.tasks.base import Mode, Weights
from ps_trainer.tasks.layers import affine
from ps_trainer.tasks.pretrained.transformer import (
    KeysAndValues,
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
    queries_for,
)

RATE, _FFT, _HOP = 16000, 400, 160
FRAME = 2 * _HOP  # samples for each of the encoder's outputs
_TOKENS = "decoder/embed_tokens/weight"
_ALWAYS_FROZEN = -1  # the depth of the encoder's positions, which are sinusoids


class Whisper(Transformer):
    def __init__(self, settings: Settings, config: WhisperConfig) -> None:
        super().__init__(settings, config.layers)
        self.config, self.window = config, FRAME * config.max_source_positions  # samples
        self._encoder = [f"encoder/layers/{index}" for index in range(config.encoder_layers)]
        self._decoder = [f"decoder/layers/{index}" for index in range(config.decoder_layers)]
        width, middle = config.width, config.encoder_layers
        self.declare_linear("encoder/conv1", (3, config.num_mel_bins, width), 0)
        self.declare_linear("encoder/conv2", (3, width, width), 0)
        self.declare("encoder/embed_positions/weight", (config.max_source_positions, width), _ALWAYS_FROZEN)
        for depth, name in enumerate(self._encoder):
            self._declare_block(name, ["self_attn"], config.encoder_ffn_dim, depth)
        self.declare_norm("encoder/layer_norm", width, middle - 1)
        self.declare(_TOKENS, (config.vocab_size, width), middle)
        self.declare("decoder/embed_positions/weight", (config.max_target_positions, width), middle)
        for depth, name in enumerate(self._decoder, middle):
            self._declare_block(name, ["self_attn", "encoder_attn"], config.decoder_ffn_dim, depth)
        self.declare_norm("decoder/layer_norm", width, config.layers)

    def multiplications(self) -> float:
        """For a window, without the few that grow with its text."""
        config, frames = self.config, self.config.max_source_positions
        block = config.width * (4 * config.width + 2 * config.encoder_ffn_dim + 2 * frames)
        return frames * (config.encoder_layers * block + (3 + 2 * config.decoder_layers) * config.width**2)

    def encode(self, weights: Weights, windows: tf.Tensor, mode: Mode) -> tf.Tensor:
        """From whole windows of float32 samples."""
        hidden = tf.cast(log_mel(windows, self.config.num_mel_bins), mode.dtype)
        for name, stride in (("encoder/conv1", 1), ("encoder/conv2", 2)):
            hidden = gelu(convolution(weights, name, tf.pad(hidden, [[0, 0], [1, 1], [0, 0]]), stride))
        hidden += weights["encoder/embed_positions/weight"]

        def block(name: str, own: Weights, inputs: tf.Tensor) -> tf.Tensor:
            inputs, _ = self._attend_to_itself(name, own, inputs, self.config.encoder_attention_heads, mode)
            return self._feed_forward(name, own, inputs, mode)

        for name in self._encoder:
            hidden = self.run_block(block, name, weights, mode, hidden)
        return norm(weights, "encoder/layer_norm", hidden)

    def decode(self, weights: Weights, tokens: tf.Tensor, encoded: tf.Tensor, mode: Mode) -> tf.Tensor:
        """The state after each of the tokens, all at once."""
        hidden, bias = self._embed(weights, tokens, 0)

        def block(name: str, own: Weights, inputs: tf.Tensor, audio: tf.Tensor) -> tf.Tensor:
            return self._decoder_block(name, own, inputs, self._heard(name, own, audio), None, bias, mode)[0]

        for name in self._decoder:
            hidden = self.run_block(block, name, weights, mode, hidden, encoded)
        return norm(weights, "decoder/layer_norm", hidden)

    def decode_attending(
        self, weights: Weights, tokens: tf.Tensor, encoded: tf.Tensor, chosen: Sequence[tuple[int, int]]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """As `decode`, with the scores that the `chosen` heads give each frame. Each is a layer and a head in it."""
        (hidden, bias), scores = self._embed(weights, tokens, 0), []
        for layer, name in enumerate(self._decoder):
            heard, heads = self._heard(name, weights, encoded), self.config.decoder_attention_heads
            if own := [head for each, head in chosen if each == layer]:
                inputs, _ = self._attend_to_itself(name, weights, hidden, heads, Mode(), None, bias)
                inputs = norm(weights, f"{name}/encoder_attn_layer_norm", inputs)
                pair = queries_for(weights, f"{name}/encoder_attn", inputs, heard[0]), heard[0]
                scores.append(tf.matmul(*(tf.gather(each, own, axis=1) for each in pair), transpose_b=True))
            hidden, _ = self._decoder_block(name, weights, hidden, heard, None, bias, Mode())
        return norm(weights, "decoder/layer_norm", hidden), tf.concat(scores, 1)

    def heard(self, weights: Weights, encoded: tf.Tensor) -> list[KeysAndValues]:
        """What `decode_on` needs of the audio."""
        return [self._heard(name, weights, encoded) for name in self._decoder]

    def decode_on(
        self, weights: Weights, tokens: tf.Tensor, heard: Sequence[KeysAndValues], said: Sequence[KeysAndValues] = ()
    ) -> tuple[tf.Tensor, list[KeysAndValues]]:
        """As `decode`, for tokens that follow those in the cache `said`. It returns the grown cache too."""
        hidden, bias = self._embed(weights, tokens, tf.shape(said[0][0])[2] if said else 0)
        cache = []
        for index, (name, audio) in enumerate(zip(self._decoder, heard, strict=True)):
            past = said[index] if said else None
            hidden, memory = self._decoder_block(name, weights, hidden, audio, past, bias, Mode())
            cache.append(memory)
        return norm(weights, "decoder/layer_norm", hidden), cache

    def logits(self, weights: Weights, states: tf.Tensor) -> tf.Tensor:
        """For a matrix of states, in float32."""
        return tf.cast(tf.matmul(states, weights[_TOKENS], transpose_b=True), tf.float32)

    def _declare_block(self, name: str, attentions: list[str], inner: int, depth: int) -> None:
        width = self.config.width
        for each in attentions:
            self.declare_norm(f"{name}/{each}_layer_norm", width, depth)
            self.declare_attention(f"{name}/{each}", width, depth, key_bias=False)
        self.declare_norm(f"{name}/final_layer_norm", width, depth)
        self.declare_adapted(f"{name}/fc1", width, inner, depth)
        self.declare_adapted(f"{name}/fc2", inner, width, depth)

    def _embed(self, weights: Weights, tokens: tf.Tensor, start: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
        """Their vectors, and the bias that hides later tokens from each."""
        end = start + tf.shape(tokens)[1]
        hidden = tf.gather(weights[_TOKENS], tokens) + weights["decoder/embed_positions/weight"][start:end]
        places = counting(end)
        return hidden, hiding(places[None] <= places[start:, None], hidden.dtype)

    def _heard(self, name: str, weights: Weights, encoded: tf.Tensor) -> KeysAndValues:
        return keys_and_values(weights, f"{name}/encoder_attn", encoded, self.config.decoder_attention_heads)

    def _decoder_block(
        self,
        name: str,
        weights: Weights,
        hidden: tf.Tensor,
        heard: KeysAndValues,
        past: KeysAndValues | None,
        bias: tf.Tensor,
        mode: Mode,
    ) -> tuple[tf.Tensor, KeysAndValues]:
        heads = self.config.decoder_attention_heads
        hidden, memory = self._attend_to_itself(name, weights, hidden, heads, mode, past, bias)
        inputs = norm(weights, f"{name}/encoder_attn_layer_norm", hidden)
        hidden += self.dropout(attention(weights, f"{name}/encoder_attn", inputs, heard), mode, f"{name}/encoder_attn")
        return self._feed_forward(name, weights, hidden, mode), memory

    def _attend_to_itself(
        self,
        name: str,
        weights: Weights,
        hidden: tf.Tensor,
        heads: int,
        mode: Mode,
        past: KeysAndValues | None = None,
        bias: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, KeysAndValues]:
        inputs = norm(weights, f"{name}/self_attn_layer_norm", hidden)
        memory = keys_and_values(weights, f"{name}/self_attn", inputs, heads)
        if past:
            memory = tf.concat([past[0], memory[0]], 2), tf.concat([past[1], memory[1]], 2)
        return hidden + self.dropout(attention(weights, f"{name}/self_attn", inputs, memory, bias), mode, name), memory

    def _feed_forward(self, name: str, weights: Weights, hidden: tf.Tensor, mode: Mode) -> tf.Tensor:
        wide = gelu(linear(weights, f"{name}/fc1", norm(weights, f"{name}/final_layer_norm", hidden)))
        return hidden + self.dropout(linear(weights, f"{name}/fc2", wide), mode, f"{name}/fc2")


def log_mel(windows: tf.Tensor, bands: int) -> tf.Tensor:
    """Batch x frames x bands."""
    centred = tf.pad(windows, [[0, 0], [_FFT // 2, _FFT // 2]], "REFLECT")
    piece = math.gcd(_FFT, _HOP)
    frames = patches(tf.reshape(centred[:, :-_HOP], [tf.shape(windows)[0], -1, piece]), _FFT // piece, _HOP // piece)
    spectra = tf.signal.rfft(frames * np.hanning(_FFT + 1)[:-1], [_FFT])
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    levels = tf.math.log(tf.maximum(affine(power, _slaney_filters(bands)), 1e-10)) / math.log(10)
    return (tf.maximum(levels, tf.reduce_max(levels, [1, 2], keepdims=True) - 8) + 4) / 4


def _slaney_filters(bands: int) -> Floats:
    """Frequencies x bands: triangles of equal area, on a scale that is linear to 1 kHz and logarithmic above."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(_FFT, 1 / RATE)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.array(np.array(triangles).T * 2 / (edges[2:] - edges[:-2]), np.float32)
