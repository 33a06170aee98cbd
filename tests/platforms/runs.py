"""One epoch to an export, in a folder whose name needs quoting everywhere."""

from tests.corpora import TRAIN_CLIPS, tiny_flags
from tests.processes import summary

AWKWARD = """a "run" it's $HOME $(id) $$ 中文"""


def one_epoch(speech, folder, **changes):
    folders = {"checkpoint_dir": folder / AWKWARD, "export_dir": folder / AWKWARD / "export"}
    return tiny_flags(
        speech, **{"epochs": 1, "scheme": "sync", "dev_files": None, "test_files": None, **folders, **changes}
    )


def assert_exported(folder, workers):
    result = summary(folder / AWKWARD)
    assert (result["status"], result["samples"] // TRAIN_CLIPS) == ("finished", result["epochs"])
    assert [each["steps"] > 0 for each in result["workers"]] == [True] * workers
    assert (folder / AWKWARD / "export/saved_model.pb").exists()
