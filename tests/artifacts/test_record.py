import json
import signal

import pytest

from ps_trainer.artifacts.record import FolderRefused, RunRecord
from ps_trainer.errors import Interrupted
from tests.processes import summary


@pytest.mark.parametrize(("error", "status"), [(Interrupted(signal.SIGTERM), "interrupted"), (KeyError(), "failed")])
def test_a_summary_is_left_however_the_run_ends(tmp_path, error, status):
    with pytest.raises(type(error)), RunRecord(tmp_path):
        raise error
    assert (summary(tmp_path)["status"], summary(tmp_path)["format_version"]) == (status, 1)


def test_a_second_run_on_a_folder_is_refused_and_writes_nothing(tmp_path):
    with RunRecord(tmp_path):
        with pytest.raises(FolderRefused, match="Another run"), RunRecord(tmp_path):
            pass
        assert not (tmp_path / "summary.json").exists()


def test_half_a_line_from_a_killed_run_spoils_no_later_event(tmp_path):
    (tmp_path / "events.jsonl").write_text('{"time": 17')
    RunRecord(tmp_path).event("checkpoint")
    assert json.loads((tmp_path / "events.jsonl").read_text().splitlines()[-1])["event"] == "checkpoint"
