"""What transformers' pipeline makes of each clip, as JSON. EXPORT CLIPS.npz."""

import json
import sys

import numpy as np
from transformers import pipeline

recogniser = pipeline("automatic-speech-recognition", sys.argv[1])
with np.load(sys.argv[2]) as clips:
    print(json.dumps([recogniser(clips[name])["text"].strip() for name in clips]))
