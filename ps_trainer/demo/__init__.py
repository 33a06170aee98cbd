"""The demo: a small corpus of synthetic speech, and settings that learn it in about a minute."""

import secrets
import tempfile
from pathlib import Path

from ps_trainer.config.settings import Settings

RECIPE = Path(__file__).with_name("demo.yaml")
CORPUS = Path(__file__).with_name("corpus")


def flags(settings: Settings) -> dict[str, str]:
    """The demo's data, and a new folder for each run unless the user named one."""
    folder = settings.checkpoint_dir or Path(tempfile.gettempdir(), f"ps-trainer-demo-{secrets.token_hex(4)}")
    return {
        **{f"{split}_files": str(CORPUS / f"{split}.csv") for split in ("train", "dev", "test")},
        "checkpoint_dir": str(folder),
        "export_dir": str(settings.export_dir or folder / "export"),
    }
