"""The LSTM, in DeepSpeech's layout: one kernel for input and state, and the gates input, candidate, forget, output.

Only the product with the previous state has to wait for the previous frame. The input's projection is one matrix
product before the time loop, and each weight's gradient is one after the backward loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ps_trainer.tasks.base import Mode, Weights, WeightSpec
from ps_trainer.tasks.cudnn import cudnn_lstm
from ps_trainer.tasks.layers import affine, for_sums, glorot_uniform


def lstm_specs(name: str, inputs: int, width: int, forget_bias: float = 0.0) -> dict[str, WeightSpec]:
    return {
        f"{name}/kernel": WeightSpec((inputs + width, 4 * width), glorot_uniform),
        f"{name}/bias": WeightSpec((4 * width,), lambda *_: np.repeat([0, 0, forget_bias, 0], width)),
    }


def lstm(weights: Weights, name: str, inputs: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
    """Runs forward in time, so padding at the end reaches no real frame."""
    kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
    width = bias.shape[0] // 4
    input_kernel, state_kernel = tf.split(kernel, [kernel.shape[0] - width, width])
    if mode.cudnn:
        return cudnn_lstm(inputs, lengths, input_kernel, state_kernel, bias, training=mode.seed is not None)
    projected = affine(inputs, input_kernel, bias)
    if mode.seed is None:
        return _forward(projected, state_kernel, remember=False)[0]
    return _recurrence(projected, state_kernel)


def bidirectional_lstm(weights: Weights, name: str, inputs: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
    def reverse(sequence: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(sequence, lengths, seq_axis=0, batch_axis=1)

    forward = lstm(weights, f"{name}/forward", inputs, lengths, mode)
    backward = reverse(lstm(weights, f"{name}/backward", reverse(inputs), lengths, mode))
    return tf.concat([forward, backward], axis=2)


class _Frame(NamedTuple):
    """What the backward pass needs from one frame."""

    input_gate: Any
    candidate: Any
    forget_gate: Any
    output_gate: Any
    previous_cell: Any
    squashed_cell: Any


@tf.custom_gradient
def _recurrence(projected: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    outputs, history = _forward(projected, kernel, remember=True)

    def gradients(d_outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_gates = _backward(d_outputs, kernel, history)
        width = kernel.shape[0]
        states, d_next_gates = tf.reshape(outputs[:-1], [-1, width]), tf.reshape(d_gates[1:], [-1, 4 * width])
        return d_gates, tf.matmul(states, d_next_gates, transpose_a=True)

    return outputs, gradients


def _forward(projected: tf.Tensor, kernel: tf.Tensor, *, remember: bool) -> tuple[tf.Tensor, list[tf.TensorArray]]:
    frames, width = tf.shape(projected)[0], kernel.shape[0]
    wide = for_sums(kernel.dtype)  # the cell sums over the whole utterance

    def step(time: Any, state: Any, cell: Any, outputs: Any, history: list[Any]) -> tuple[Any, ...]:
        gates = tf.split(tf.cast(projected[time] + tf.matmul(state, kernel), wide), 4, axis=1)
        input_gate, candidate = tf.sigmoid(gates[0]), tf.tanh(gates[1])
        forget_gate, output_gate = tf.sigmoid(gates[2]), tf.sigmoid(gates[3])
        new_cell = forget_gate * cell + input_gate * candidate
        frame = _Frame(input_gate, candidate, forget_gate, output_gate, cell, tf.tanh(new_cell))
        state = tf.cast(output_gate * frame.squashed_cell, kernel.dtype)
        history = [array.write(time, value) for array, value in zip(history, frame, strict=False)]
        return time + 1, state, new_cell, outputs.write(time, state), history

    zeros = tf.zeros([tf.shape(projected)[1], width], wide)
    history = [_per_frame(wide, frames, width) for _ in _Frame._fields] if remember else []
    outputs = _per_frame(kernel.dtype, frames, width, projected.shape[1])  # LiteRT needs the batch's size
    start = (0, tf.cast(zeros, kernel.dtype), zeros, outputs, history)
    *_, outputs, history = tf.while_loop(lambda time, *_: time < frames, step, start, parallel_iterations=1)
    return outputs.stack(), history


def _backward(d_outputs: tf.Tensor, kernel: tf.Tensor, history: list[tf.TensorArray]) -> tf.Tensor:
    """The gradient of the gates before their activations, for every frame."""
    frames, width = tf.shape(d_outputs)[0], kernel.shape[0]
    wide = for_sums(kernel.dtype)
    transposed = tf.transpose(kernel)  # once: a product that transposes on the fly takes twice as long
    sigmoid_grad, tanh_grad = tf.raw_ops.SigmoidGrad, tf.raw_ops.TanhGrad

    def step(time: Any, d_state: Any, d_cell: Any, d_gates: Any) -> tuple[Any, ...]:
        frame = _Frame(*(array.read(time) for array in history))
        d_output = tf.cast(d_outputs[time] + d_state, wide)
        d_cell += tanh_grad(y=frame.squashed_cell, dy=d_output * frame.output_gate)
        parts = [
            sigmoid_grad(y=frame.input_gate, dy=d_cell * frame.candidate),
            tanh_grad(y=frame.candidate, dy=d_cell * frame.input_gate),
            sigmoid_grad(y=frame.forget_gate, dy=d_cell * frame.previous_cell),
            sigmoid_grad(y=frame.output_gate, dy=d_output * frame.squashed_cell),
        ]
        joined = tf.cast(tf.concat(parts, axis=1), kernel.dtype)
        return time - 1, tf.matmul(joined, transposed), d_cell * frame.forget_gate, d_gates.write(time, joined)

    zeros = tf.zeros_like(history[0].read(0))
    start = (frames - 1, tf.cast(zeros, kernel.dtype), zeros, _per_frame(kernel.dtype, frames, 4 * width))
    return tf.while_loop(lambda time, *_: time >= 0, step, start, parallel_iterations=1)[-1].stack()


def _per_frame(dtype: tf.DType, frames: tf.Tensor, width: int, batch: int | None = None) -> tf.TensorArray:
    return tf.TensorArray(dtype, frames, element_shape=[batch, width], infer_shape=False, clear_after_read=False)
