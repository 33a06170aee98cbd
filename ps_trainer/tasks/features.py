"""Features as TensorFlow operations, so that the cache and the export compute them with the same code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.cache import Features

_CEPSTRA = 26
_MEL_BANDS = 40
_LEAST_VARIANCE = 1e-2


@dataclass(frozen=True)
class Frontend:
    name: str  # names the cache's folder: change it with the function
    width: int
    from_spectrogram: Callable[[tf.Tensor, Framing], tf.Tensor]
    basis: Floats | None = None  # from the logarithms of the mel bands' power, if the features are not those
    is_standardised: bool = False  # over the clip, which comes after the cache and augmentation

    def __call__(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        """Mono samples between -1 and 1, to frames x width."""
        frames = self._cached_part(samples, framing)
        if not self.is_standardised:
            return frames
        # One mean for all bands. In a clip of a word or two, each band's own mean is much of what was said.
        centred = frames - tf.reduce_mean(frames)
        return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred)) + _LEAST_VARIANCE)

    def _finish(self, frames: Floats) -> Floats:
        """The rest of `__call__`, outside a graph."""
        return (frames - frames.mean()) / np.sqrt(frames.var() + _LEAST_VARIANCE) if self.is_standardised else frames

    def _cached_part(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        padded = tf.pad(samples, [[0, tf.maximum(0, framing.window - tf.size(samples))]])
        power = tf.raw_ops.AudioSpectrogram(
            input=padded[:, None], window_size=framing.window, stride=framing.step, magnitude_squared=True
        )
        return self.from_spectrogram(power, framing)

    def for_cache(self, framing: Framing) -> Features:
        @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)], autograph=False)
        def graph(samples: tf.Tensor) -> tf.Tensor:
            return self._cached_part(samples, framing)

        traced = graph.get_concrete_function()

        def compute(samples: Floats) -> Floats:
            with tf.device("/device:CPU:0"):
                frames: Floats = traced(tf.constant(samples)).numpy()
            return frames

        return Features(self.name, self.width, framing, compute, self._finish, self.basis)


def cepstra(power: tf.Tensor, rate: int) -> tf.Tensor:
    return tf.raw_ops.Mfcc(
        spectrogram=power, sample_rate=rate, upper_frequency_limit=rate / 2, dct_coefficient_count=_CEPSTRA
    )


def _mfcc(power: tf.Tensor, framing: Framing) -> tf.Tensor:
    return cepstra(power, framing.sample_rate)[0]


def _log_mel(power: tf.Tensor, framing: Framing) -> tf.Tensor:
    rate = framing.sample_rate
    filters = tf.signal.linear_to_mel_weight_matrix(_MEL_BANDS, power.shape[-1], rate, 20.0, rate / 2)
    energies = tf.matmul(power[0], filters)
    # The floor follows the clip's own level, so the volume plays no part.
    return tf.math.log(energies + 1e-6 * tf.reduce_mean(energies) + 1e-12)


def _cosines() -> Floats:
    """The Mfcc op's own transform. It takes the logarithms of magnitudes, which are half those of powers."""
    angles = np.outer(np.arange(_MEL_BANDS) + 0.5, np.arange(_CEPSTRA)) * np.pi / _MEL_BANDS
    return np.array(np.sqrt(2 / _MEL_BANDS) * np.cos(angles) / 2, np.float32)


MFCC = Frontend("mfcc", _CEPSTRA, _mfcc, basis=_cosines())
LOG_MEL = Frontend("log-mel", _MEL_BANDS, _log_mel, is_standardised=True)
