"""The worst samples' audio, for a page that was asked to hold it."""

import base64
import io
import wave
from collections.abc import Mapping
from typing import Any

import numpy as np

from ps_trainer.data.audio import UnusableAudio, audio_blocks
from ps_trainer.data.rows import Part
from ps_trainer.terminal import console

_RATE, _LONGEST_SECONDS = 16000, 60


def as_data_url(sample: Mapping[str, Any]) -> str | None:
    """WAV, which every browser plays. None if the clip is not on this machine."""
    blocks, room = [], _LONGEST_SECONDS * _RATE
    try:
        for block in audio_blocks(sample["audio"], _RATE, np.inf, Part(**sample.get("part", {}))):
            blocks.append(block[:room])
            if (room := room - len(block)) <= 0:
                break
    except UnusableAudio as problem:
        console.warn(f"The page is without one clip: {problem}")
        return None
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes((np.concatenate(blocks).clip(-1, 1) * 32767).astype(np.int16).tobytes())
    return f"data:audio/wav;base64,{base64.b64encode(content.getvalue()).decode()}"
