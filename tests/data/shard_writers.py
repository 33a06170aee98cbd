"""Writes the clips of a folder as Lhotse and WebDataset do. It runs in their environment: FOLDER."""

import sys
from pathlib import Path

import lhotse
import webdataset

root = Path(sys.argv[1])
segments = [("one two", 0, 0.5), ("nan", 0.5, 0.75)]
recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(root / "stereo.wav")])
supervisions = lhotse.SupervisionSet.from_segments(
    lhotse.SupervisionSegment(f"u.{number}", "stereo", start, seconds, channel=1, text=text, speaker="7")
    for number, (text, start, seconds) in enumerate(segments)
)
for name in ("pair", "cuts", "trimmed", "shar", "perturbed", "web"):
    (root / name).mkdir()
recordings.to_file(root / "pair/x_recordings_train.jsonl.gz")
supervisions.to_file(root / "pair/x_supervisions_train.jsonl.gz")
cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
cuts.to_file(root / "cuts/x_cuts_train.jsonl.gz")
trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
trimmed.to_file(root / "trimmed/cuts.jsonl")
trimmed.to_shar(root / "shar", {"recording": "flac"}, shard_size=1)
lhotse.CutSet.from_cuts([trimmed[0].perturb_speed(1.1), trimmed[0].pad(2)]).to_file(root / "perturbed/cuts.jsonl")

with webdataset.ShardWriter(str(root / "web/train-%06d.tar"), maxcount=1) as shards:
    shards.write({"__key__": "x/a", "wav": (root / "0.wav").read_bytes(), "txt": "one two", "speaker.txt": "7"})
    shards.write({"__key__": "x/b", "wav": (root / "1.wav").read_bytes(), "json": {"sentence": "nan", "speaker": 7}})
