"""Front ends: what a model takes in, computed from samples.

They are TensorFlow operations, so that the cache and the export compute features with the same code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from pydantic import BaseModel, Field

from ps_trainer.config.settings import ModelSettings
from ps_trainer.data.audio import Floats, Framing
from ps_trainer.data.cache import Domain, Features
from ps_trainer.errors import BadInput

_CEPSTRA = 26
_MEL_BANDS = 40


class Frontend(ABC):
    name: str  # names the cache's folder, so it must change whenever `compute` does
    width: int
    domain: Domain = "other"  # decides which augmentations apply
    basis: Floats | None = None  # the matrix from log-mel bands to features, if those are a transform of the bands
    variance_floor: float | None = None  # with one, each clip is standardised, after the cache and augmentation

    def framing(self, settings: ModelSettings) -> Framing:
        """How many frames `compute` makes of a clip, and how far apart they are."""
        return Framing.of(settings)

    @abstractmethod
    def compute(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        """From mono samples between -1 and 1, at least a window of them, to frames x width. The result is cached."""

    def compute_plainly(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        """The same without TensorFlow's operations for audio, which ONNX lacks."""
        return self.compute(samples, framing)

    def __call__(self, samples: tf.Tensor, framing: Framing, *, plainly: bool = False) -> tf.Tensor:
        frames = (self.compute_plainly if plainly else self.compute)(_at_least_a_window(samples, framing), framing)
        if self.variance_floor is None:
            return frames
        # One mean for all bands. In a clip of a word or two, each band's own mean is much of what was said.
        centred = frames - tf.reduce_mean(frames)
        return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred)) + self.variance_floor)

    def for_cache(self, framing: Framing) -> Features:
        """The same computation on NumPy arrays, in two parts: what is cached, and the standardisation."""
        graph = tf.function(
            lambda samples: self.compute(_at_least_a_window(samples, framing), framing), autograph=False
        )
        traced = graph.get_concrete_function(tf.TensorSpec([None], tf.float32))

        def compute(samples: Floats) -> Floats:
            with tf.device("/device:CPU:0"):
                frames: Floats = traced(tf.constant(samples)).numpy()
            if frames.shape != (expected := (framing.frames(len(samples)), self.width)):
                raise BadInput(
                    f"The front end {self.name} made features of shape {frames.shape} from {len(samples):,} samples, "
                    f"and its `framing` and `width` promise {expected}. Correct those, or its `compute`."
                )
            return frames

        def standardise(frames: Floats) -> Floats:
            if self.variance_floor is None:
                return frames
            centred: Floats = frames - frames.mean()
            centred /= np.sqrt(np.square(centred).mean() + self.variance_floor)
            return centred

        return Features(self.name, self.width, framing, compute, standardise, self.basis, self.domain)


def _at_least_a_window(samples: tf.Tensor, framing: Framing) -> tf.Tensor:
    return tf.pad(samples, [[0, tf.maximum(0, framing.window - tf.size(samples))]])


class Mfcc(Frontend):
    """DeepSpeech's cepstra."""

    name, width, domain = "mfcc", _CEPSTRA, "log-mel"

    def __init__(self) -> None:
        # The Mfcc op's own transform. It takes the logarithms of magnitudes, which are half those of powers.
        angles = np.outer(np.arange(_MEL_BANDS) + 0.5, np.arange(_CEPSTRA)) * np.pi / _MEL_BANDS
        self.basis = np.array(np.sqrt(2 / _MEL_BANDS) * np.cos(angles) / 2, np.float32)

    def compute(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        return cepstra(power_spectrogram(samples, framing), framing.sample_rate)[0]

    def compute_plainly(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        power = _plain_power(samples, framing)
        bands = tf.matmul(tf.sqrt(power), _mfcc_filters(power.shape[-1], framing.sample_rate))
        return tf.matmul(2 * tf.math.log(tf.maximum(bands, 1e-12)), self.basis)


class LogMel(Frontend):
    name, domain, variance_floor = "log-mel", "log-mel", 1e-2

    def __init__(self, bands: int = _MEL_BANDS) -> None:
        self.width = bands

    def compute(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        return self._of_power(power_spectrogram(samples, framing)[0], framing.sample_rate)

    def compute_plainly(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        return self._of_power(_plain_power(samples, framing), framing.sample_rate)

    def _of_power(self, power: tf.Tensor, rate: int) -> tf.Tensor:
        filters = tf.signal.linear_to_mel_weight_matrix(self.width, power.shape[-1], rate, 20.0, rate / 2)
        energies = tf.matmul(power, filters)
        # The floor follows the clip's own level, so the volume plays no part.
        return tf.math.log(energies + 1e-6 * tf.reduce_mean(energies) + 1e-12)


class LogMelOptions(BaseModel):
    """The --model_settings of a model on log-mel features."""

    mel_bands: int = Field(_MEL_BANDS, ge=2, le=256)

    def frontend(self) -> LogMel:
        return LogMel(self.mel_bands)


class RawSamples(Frontend):
    """The waveform itself: each sample is a frame of width 1. A clip of fewer than `least_samples` is padded."""

    name, width, domain = "samples", 1, "samples"

    def __init__(self, *, standardise: bool = True, least_samples: int = 1) -> None:
        self.variance_floor, self._least_samples = 1e-7 if standardise else None, least_samples

    def framing(self, settings: ModelSettings) -> Framing:
        return _SampleFraming(settings.audio_sample_rate, window=self._least_samples, step=1)

    def compute(self, samples: tf.Tensor, framing: Framing) -> tf.Tensor:
        return samples[:, None]


@dataclass(frozen=True)
class _SampleFraming(Framing):
    def frames(self, samples: int) -> int:
        return max(self.window, samples)


def power_spectrogram(samples: tf.Tensor, framing: Framing) -> tf.Tensor:
    """1 x frames x frequencies."""
    return tf.raw_ops.AudioSpectrogram(
        input=samples[:, None], window_size=framing.window, stride=framing.step, magnitude_squared=True
    )


def _plain_power(samples: tf.Tensor, framing: Framing) -> tf.Tensor:
    """The Fourier transform as a convolution, with the op's periodic Hann window and its size, a power of two."""
    size = 1 << (framing.window - 1).bit_length()
    spectra = np.fft.rfft(np.diag(np.hanning(framing.window + 1)[:-1]), size)
    kernel = np.hstack([spectra.real, spectra.imag]).astype(np.float32)[:, None]
    return tf.add(*tf.split(tf.square(tf.nn.conv1d(samples[None, :, None], kernel, framing.step, "VALID")[0]), 2, 1))


def _mfcc_filters(frequencies: int, rate: int) -> Floats:
    """The Mfcc op's triangles, which leave out the lowest frequency that they would cover."""
    hertz = np.linspace(0, rate / 2, frequencies)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(rate / 2 / 700), _MEL_BANDS + 2)
    filters = np.array([np.interp(np.log1p(hertz / 700), edges[at : at + 3], [0, 1, 0]) for at in range(_MEL_BANDS)])
    filters[:, : int(1.5 + 20 / hertz[1])] = 0
    return filters.T.astype(np.float32)


def cepstra(power: tf.Tensor, rate: int) -> tf.Tensor:
    return tf.raw_ops.Mfcc(
        spectrogram=power, sample_rate=rate, upper_frequency_limit=rate / 2, dct_coefficient_count=_CEPSTRA
    )


MFCC, LOG_MEL = Mfcc(), LogMel()
