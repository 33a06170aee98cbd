"""Features as TensorFlow operations, so that the cache and the export compute them with the same code."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.cache import Features

_CEPSTRA = 26
_MEL_BANDS = 40


@dataclass(frozen=True)
class Frontend:
    name: str  # names the cache's folder: change it with the function
    width: int
    from_spectrogram: Callable[[tf.Tensor, Framing], tf.Tensor]

    def __call__(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        """Mono samples between -1 and 1, to frames x width."""
        padded = tf.pad(samples, [[0, tf.maximum(0, framing.window - tf.size(samples))]])
        power = tf.raw_ops.AudioSpectrogram(
            input=padded[:, None], window_size=framing.window, stride=framing.step, magnitude_squared=True
        )
        return self.from_spectrogram(power, framing)

    def for_cache(self, framing: Framing) -> Features:
        @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)], autograph=False)
        def graph(samples: tf.Tensor) -> tf.Tensor:
            return self(samples, framing)

        traced = graph.get_concrete_function()

        def compute(samples: Floats) -> Floats:
            with tf.device("/device:CPU:0"):
                frames: Floats = traced(tf.constant(samples)).numpy()
            return frames

        return Features(self.name, self.width, framing, compute)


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
    levels = tf.math.log(energies + 1e-6 * tf.reduce_mean(energies) + 1e-12)
    # One mean for all bands. In a clip of a word or two, each band's own mean is much of what was said.
    centred = levels - tf.reduce_mean(levels)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred)) + 1e-2)


MFCC = Frontend("mfcc", _CEPSTRA, _mfcc)
LOG_MEL = Frontend("logmel", _MEL_BANDS, _log_mel)
