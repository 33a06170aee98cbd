"""Writes the table of DeepSpeech's flags into docs/migrating.md."""

import re
from pathlib import Path

from ps_trainer.cli.deepspeech_flags import table

page = Path(__file__).parents[1] / "docs/migrating.md"
page.write_text(re.sub(r"\| flag \| what happens \|(\n\|.*)*", lambda _: table(), page.read_text()))
