"""Augmentation of cached features. It costs far less than decoding audio again, so it keeps up with any model.

It acts on whatever the front end gives: log-mel bands, raw samples, or features of which nothing is known.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from ps_trainer.config.augmentations import Augmentation, parse
from ps_trainer.data.audio import Floats, SilentAudio
from ps_trainer.data.cache import FeatureCache
from ps_trainer.data.corpus import index_corpus
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Row
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import locate

_NATS_PER_DECIBEL = math.log(10) / 10
_SPEED_STEP = 0.05  # where the audio is decoded again, each speed of each clip takes room in the cache
_PEAK_DECIBELS = 15.0  # the median on AN4
_MOST_MASKED = 0.2  # of a clip, by one mask
_FULL_SCALE_DBFS = 3.0103  # DeepSpeech's level of a peak at 1
# In the order in which they are applied, after speed and tempo.
_ACOUSTIC = ("pitch", "overlay", "noise", "volume", "gain")
_MASKS = ("frequency_mask", "time_mask")
_PER_VALUE = ("dropout", "add", "multiply")


class Draws:
    """A clip's or a batch's random choices, at one point of the run."""

    def __init__(self, seed: Sequence[int], share_of_run: float) -> None:
        self.random, self._share_of_run = np.random.default_rng(seed), min(1.0, share_of_run)

    def value(self, augmentation: Augmentation, key: str, *, margin: float = 0.0) -> float:
        start, end, radius = augmentation.ranges[key]
        spread = radius + margin if radius else 0.0
        return start + (end - start) * self._share_of_run + self.random.uniform(-spread, spread)

    def count(self, augmentation: Augmentation, key: str) -> int:
        return max(0, round(self.value(augmentation, key, margin=0.499)))


class Stretch(NamedTuple):
    """What changes a clip's length. It is drawn apart from the rest, so that clips can share it."""

    speed: float
    tempo: float


class Augmenter:
    """For any features. A subclass adds what needs to know their meaning, as a method named after the augmentation."""

    supported: tuple[str, ...] = ("speed", "tempo", "time_mask", *_PER_VALUE)

    def __init__(self, forms: Sequence[str], cache: FeatureCache) -> None:
        self._all, self._cache, self._features = list(map(parse, forms)), cache, cache.features
        if refused := [each.name for each in self._all if each.name not in self.supported]:
            raise BadInput(
                f"--augment {refused[0]} does not work on this model's front end ({self._features.name}). "
                f"Leave it out, or use {', '.join(self.supported)}."
            )
        self._basis = cache.features.basis
        self._inverse = None if self._basis is None else np.linalg.pinv(self._basis).astype(np.float32)
        self._sources = {each.source: self._overlay_rows(each.source) for each in self._all if each.source}

    def stretch(self, draws: Draws) -> Stretch:
        speeds = (draws.value(each, "factor", margin=0.499 * _SPEED_STEP) for each in self._drawn(["speed"], draws))
        speed = round(round(math.prod(speeds) / _SPEED_STEP) * _SPEED_STEP, 2)
        return Stretch(speed, math.prod(draws.value(each, "factor") for each in self._drawn(["tempo"], draws)))

    def augmented(
        self, row: Row, draws: Draws, stretch: Stretch, cut: Callable[[Floats], Floats] | None = None
    ) -> Floats:
        frames = self._features.normalise(self._applied(self._stretched(row, stretch), _ACOUSTIC, draws))
        frames = self._applied(cut(frames) if cut else frames, _MASKS, draws)
        for each in self._drawn(_PER_VALUE, draws):
            if each.name == "dropout":
                frames = frames * (draws.random.random(frames.shape, np.float32) >= draws.value(each, "rate"))
            else:
                noise = draws.random.standard_normal(frames.shape, np.float32) * draws.value(each, "stddev")
                frames = frames + noise * (frames if each.name == "multiply" else 1)
        return frames

    def _stretched(self, row: Row, stretch: Stretch) -> Floats:
        """The audio is decoded again for each speed, and those features are cached like any other clip's."""
        return _at_tempo(self._cache.read(row.audio, row.part._replace(speed=stretch.speed)), stretch.tempo)

    def _drawn(self, names: Sequence[str], draws: Draws) -> list[Augmentation]:
        wanted = (each for name in names for each in self._all if each.name == name)
        return [each for each in wanted if draws.random.random() < each.probability]

    def _applied(self, frames: Floats, names: Sequence[str], draws: Draws) -> Floats:
        if not (drawn := self._drawn(names, draws)):
            return frames
        bands = self._bands(frames)
        for each in drawn:
            bands = getattr(self, f"_{each.name}")(bands, each, draws).astype(np.float32, copy=False)
        return self._frames(bands)

    def _frames(self, bands: Floats) -> Floats:
        return bands if self._basis is None else bands @ self._basis

    def _bands(self, frames: Floats) -> Floats:
        return frames.copy() if self._inverse is None else frames @ self._inverse

    def _time_mask(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        step = self._features.framing.step / self._features.framing.sample_rate
        rate = draws.value(each, "per_second")
        count = int(rate * len(bands) * step + draws.random.random()) if rate else draws.count(each, "n")
        sizes = (math.ceil(draws.value(each, "size") / 1000 / step) for _ in range(count))
        return _masked(bands, [min(size, int(_MOST_MASKED * len(bands))) for size in sizes], draws)

    def _layers(self, length: int, each: Augmentation, draws: Draws) -> Iterator[Floats]:
        """The frames to overlay: random stretches of random recordings, repeated where those are too short."""
        rows = self._sources[str(each.source)]
        for index in draws.random.integers(len(rows), size=max(1, draws.count(each, "layers"))):
            other = self._cache.read(rows[index].audio, rows[index].part)
            yield other[(draws.random.integers(len(other)) + np.arange(length)) % len(other)]

    def _overlay_rows(self, source: str) -> list[Row]:
        rows = [row for row in read_corpus(locate(source)) if not row.problem]
        corpus = index_corpus(
            f"Features of {source}", rows, self._features.framing, self._cache.measure, lambda *_: None
        )
        if unusable := [each for each in corpus.skipped if SilentAudio.SAYS not in each.reason]:
            raise BadInput(f"--augment overlay: {unusable[0].reason}. Remove it from {source}.")
        if not corpus.rows:
            raise BadInput(
                f"--augment overlay: {source} lists no recording with sound. Name a manifest or a folder of some."
            )
        return list(corpus.rows)


class LogMelAugmenter(Augmenter):
    """In the logarithms of the bands' power a gain is a sum, and independent sounds add as their powers do."""

    supported = ("speed", "tempo", *_ACOUSTIC, *_MASKS, *_PER_VALUE)

    def _stretched(self, row: Row, stretch: Stretch) -> Floats:
        """Playing faster raises both the tempo and the pitch."""
        frames = _at_tempo(self._cache.read(row.audio, row.part), stretch.speed * stretch.tempo)
        return frames if stretch.speed == 1 else self._frames(self._at_pitch(self._bands(frames), stretch.speed))

    def _pitch(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        return self._at_pitch(bands, draws.value(each, "pitch"))

    def _at_pitch(self, bands: Floats, factor: float) -> Floats:
        centres = _band_centres(bands.shape[1], self._features.framing.sample_rate)
        places = np.interp(centres / factor, centres, np.arange(len(centres)))
        return bands @ _interpolated(np.eye(len(centres), dtype=np.float32), places.astype(np.float32)).T

    def _gain(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        return bands + np.float32(_NATS_PER_DECIBEL * draws.value(each, "db"))

    def _volume(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        return bands + np.float32(self._full_scale + _NATS_PER_DECIBEL * draws.value(each, "dbfs") - _loudest(bands))

    def _noise(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        """Adds stationary noise with a random spectrum."""
        colour = _colour(np.linspace(0, 1, bands.shape[1]), draws)
        flicker = draws.random.standard_gamma(3, bands.shape, np.float32)
        return _mixed(bands, flicker * np.exp(colour, dtype=np.float32), draws.value(each, "snr"))

    def _overlay(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        power = np.sum([np.exp(self._bands(layer)) for layer in self._layers(len(bands), each, draws)], axis=0)
        return _mixed(bands, power, draws.value(each, "snr"))

    def _frequency_mask(self, bands: Floats, each: Augmentation, draws: Draws) -> Floats:
        return _masked(bands.T, [draws.count(each, "size") for _ in range(draws.count(each, "n"))], draws).T

    @cached_property
    def _full_scale(self) -> float:
        """Features do not hold a clip's peak, so it is taken to stand above its loudest frame as is usual in speech."""
        noise = np.random.default_rng(0).standard_normal(self._features.framing.window, np.float32)
        return _loudest(self._bands(self._features.compute(noise))) - _NATS_PER_DECIBEL * _PEAK_DECIBELS


class WaveformAugmenter(Augmenter):
    """Tempo, pitch and frequency masks would need a spectrogram."""

    supported = ("speed", "overlay", "noise", "volume", "gain", "time_mask", *_PER_VALUE)

    def _stretched(self, row: Row, stretch: Stretch) -> Floats:
        samples, rate = self._cache.read(row.audio, row.part), self._features.framing.sample_rate
        if stretch.speed != 1:
            samples = soxr.resample(samples, rate * stretch.speed, rate)
        return np.pad(samples, [(0, max(0, self._features.framing.window - len(samples))), (0, 0)])

    def _gain(self, samples: Floats, each: Augmentation, draws: Draws) -> Floats:
        return samples * _amplitude(draws.value(each, "db"))

    def _volume(self, samples: Floats, each: Augmentation, draws: Draws) -> Floats:
        peak = max(float(np.abs(samples).max()), 1e-12)
        return samples * _amplitude(draws.value(each, "dbfs") - _FULL_SCALE_DBFS) / np.float32(peak)

    def _noise(self, samples: Floats, each: Augmentation, draws: Draws) -> Floats:
        size = 1 << len(samples).bit_length()  # the transform is slow at most other sizes
        mels = np.log1p(np.fft.rfftfreq(size, 1 / self._features.framing.sample_rate) / 700)
        spectrum = draws.random.standard_normal(2 * len(mels), np.float32).view(np.complex64)
        noise = np.fft.irfft(spectrum * np.exp(_colour(mels / mels[-1], draws) / 2, dtype=np.float32))
        return _added(samples, noise[: len(samples), None], draws.value(each, "snr"))

    def _overlay(self, samples: Floats, each: Augmentation, draws: Draws) -> Floats:
        return _added(samples, np.sum(list(self._layers(len(samples), each, draws)), axis=0), draws.value(each, "snr"))


AUGMENTERS = {"log-mel": LogMelAugmenter, "samples": WaveformAugmenter, "other": Augmenter}


def _colour(places: NDArray[np.floating], draws: Draws) -> NDArray[np.float64]:
    """A random smooth curve of log power, at places from 0 to 1 on the mel scale."""
    return np.interp(3 * places, range(4), draws.random.normal(0, 1.5, 4))


def _amplitude(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 20))


def _added(samples: Floats, noise: NDArray[np.floating], snr: float) -> Floats:
    scale = float(samples.std()) / max(float(noise.std()), 1e-15) * _amplitude(-snr)
    return (samples + noise * scale).astype(np.float32)


@cache
def _band_centres(bands: int, sample_rate: int) -> NDArray[np.float64]:
    lowest, highest = (math.log1p(hertz / 700) for hertz in (20, sample_rate / 2))
    return np.expm1(np.linspace(lowest, highest, bands + 2)[1:-1])


def _at_tempo(frames: Floats, tempo: float) -> Floats:
    count = max(1, round(len(frames) / tempo))
    step = (len(frames) - 1) / max(1, count - 1)
    return frames if tempo == 1 else _interpolated(frames, (np.arange(count) * step).astype(np.float32))


def _interpolated(rows: Floats, places: Floats) -> Floats:
    before = places.astype(np.intp)
    share = (places - before).astype(np.float32)[:, None]
    result, rise = rows.take(before, axis=0), rows.take(before + 1, axis=0, mode="clip")
    rise -= result
    rise *= share
    result += rise
    return result


def _loudest(bands: Floats) -> float:
    return float(np.log(np.exp(bands, dtype=np.float64).sum(axis=1).max()))


def _mixed(bands: Floats, noise: Floats, snr: float) -> Floats:
    power = np.exp(bands)
    scale = float(power.mean()) / max(float(noise.mean()), 1e-30) * math.exp(-_NATS_PER_DECIBEL * snr)
    result: Floats = np.log(power + noise * np.float32(scale) + np.float32(1e-30))
    return result


def _masked(rows: Floats, sizes: list[int], draws: Draws) -> Floats:
    mean = rows.mean()
    for size in sizes:
        start = draws.random.integers(max(0, len(rows) - size) + 1)
        rows[start : start + size] = mean
    return rows
