"""An export whose every output can be foreseen."""

import json

import numpy as np
import soundfile

from ps_trainer.config.settings import Settings
from ps_trainer.tasks.features import LOG_MEL
from ps_trainer.tasks.registry import create_task
from tests.corpora import tone

PITCHES = {"a": 300, "b": 3000}


class Tones:
    """A model that writes its second label for a low tone, its third for a high one, and its first for neither."""

    frontend = LOG_MEL

    def __init__(self, _settings, _classes):
        self.weight_specs = {}

    def logits(self, _weights, features, _lengths, _mode):
        kernel = np.zeros((40, 4), np.float32)
        kernel[[4, 5], 1] = kernel[[25, 26], 2] = 1
        return features @ kernel + [2, 0, 0, -9]


def export(folder, alphabet=" ab", **more):
    description = create_task(Settings(model=f"{__name__}:Tones"), {"alphabet": list(alphabet)}).export({}, folder, ())
    (folder / "export.json").write_text(json.dumps({"format_version": 1, **description, **more}))
    return folder


def sound(text, pause=0.2):
    parts = [tone(0.2, pitch=PITCHES[letter]) if letter in PITCHES else np.zeros(int(pause * 16000)) for letter in text]
    return np.concatenate(parts)


def write(path, text, pause=0.2):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound(text, pause), 16000)
    return path
