import numpy as np
import pytest
import soundfile

from ps_trainer.data.audio import UnusableAudio, load_audio
from tests.corpora import tone


@pytest.mark.parametrize(
    ("container", "encoding", "rate", "channels"),
    [
        ("WAV", "PCM_16", 16000, 1),
        ("WAV", "PCM_U8", 8000, 1),
        ("WAV", "PCM_24", 44100, 6),
        ("WAV", "FLOAT", 22050, 2),
        ("FLAC", "PCM_16", 48000, 2),
        ("MP3", "MPEG_LAYER_III", 44100, 2),
        ("OGG", "VORBIS", 32000, 2),
        ("OGG", "OPUS", 48000, 1),
    ],
)
def test_every_format_gives_the_same_sound_whatever_its_name(tmp_path, container, encoding, rate, channels):
    path = tmp_path / "clip.wav"
    soundfile.write(path, np.tile(tone(1, rate)[:, None], channels), rate, encoding, format=container)
    samples = load_audio(str(path), 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[800:-800], tone(1)[800:-800], atol=0.03)


def test_channels_are_averaged_and_16_bits_are_divided_by_32768(tmp_path):
    soundfile.write(tmp_path / "clip.wav", np.array([[16384, 0], [-32768, -32768]], np.int16), 16000)
    assert load_audio(str(tmp_path / "clip.wav"), 16000).tolist() == [0.25, -1.0]


def test_samples_that_are_not_numbers_are_unusable(tmp_path):
    soundfile.write(tmp_path / "clip.wav", np.array([0, np.nan]), 16000, "FLOAT")
    with pytest.raises(UnusableAudio, match="not numbers"):
        load_audio(str(tmp_path / "clip.wav"), 16000)


@pytest.mark.parametrize("name", ["clip.flac", "clip.wav", "clip.mp3", "clip.ogg"])
def test_a_file_that_was_cut_short_is_unusable(tmp_path, name):
    path = tmp_path / name
    soundfile.write(path, tone(9), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    with pytest.raises(UnusableAudio, match=name):
        load_audio(str(path), 16000)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_written_to_a_pipe_has_no_length_and_is_whole(tmp_path, size):
    path = tmp_path / "clip.wav"
    soundfile.write(path, tone(1), 16000)
    content = path.read_bytes()
    path.write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    assert len(load_audio(str(path), 16000)) == 16000
