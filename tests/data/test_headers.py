import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.data.headers import stated_seconds
from tests.corpora import tone

KINDS = [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("WAVEX", "PCM_24"), ("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]


def seconds_of(content):
    return stated_seconds(lambda start, count: content[start : start + count], len(content))


def encoded(container, subtype=None, rate=16000, channels=1, **options):
    samples = np.stack([tone(2.5, rate)] * channels, 1)
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=container, **options)
    return file.getvalue()


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (48000, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_header_gives_the_length(kind, rate, channels):
    assert seconds_of(encoded(*kind, rate, channels)) == pytest.approx(2.5, abs=1e-3)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
def test_an_mp3_is_about_as_long_as_its_tag_or_its_size_says(rate, mode):
    content = encoded("MP3", None, rate, bitrate_mode=mode, compression_level=0.5)
    tagged = b"ID3\4\0\0\0\0\x40\0" + bytes(8192) + content
    variants = [content, tagged, *([content.replace(b"Info", b"None")] if mode == "CONSTANT" else [])]
    assert list(map(seconds_of, variants)) == pytest.approx([2.6] * len(variants), abs=0.2)


def test_a_wav_from_a_pipe_is_as_long_as_its_file():
    content = encoded("WAV")
    assert seconds_of(content[:40] + b"\xff" * 4 + content[44:]) == 2.5


def test_other_files_say_nothing():
    assert {seconds_of(content) for content in (b"", encoded("AIFF"), b"RIFF", b"OggS", b"\xff\xfb")} == {None}


@given(st.sampled_from([b"RIFFfmt data", b"fLaC", b"OggS\0OpusHead", b"OggS\0\1vorbis", b"ID3", b"\xff"]), st.binary())
def test_a_damaged_header_gives_a_length_or_nothing(start, rest):
    assert (seconds := seconds_of(start + rest)) is None or seconds > 0
