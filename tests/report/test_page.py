import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.artifacts.history import read_run
from ps_trainer.cli.main import main
from ps_trainer.report import charts, figures
from ps_trainer.report.timeline import timeline_of
from ps_trainer.telemetry.run import Event, Run, ScoreCounts
from ps_trainer.telemetry.status import Status
from tests.processes import PROGRAM, summary
from tests.report.browser import laid_out
from tests.stored import STORED

MARKUP = '<script>alert("&amp;")</script><img src=x>'


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "1/asr/run", tmp_path / "a <b>run")


def change_summary(folder, **changes):
    (folder / "summary.json").write_text(json.dumps(summary(folder) | changes))


def test_the_page_shows_a_run_in_a_browser_and_users_text_stays_text(run, tmp_path):
    worst = {"audio": MARKUP + "\udcff", "reference": "turn left <i>now</i>", "hypothesis": "turn lift", "wer": 0.67}
    change_summary(run, worst=[worst], skipped=[{"file": MARKUP, "line": 7, "reason": MARKUP}], error=MARKUP)
    assert main(["report", str(run)]) == 0
    assert not re.search(r"<(script|link|img)|url\(|https?:", (run / "report.html").read_text())

    selectors = ("h1", "polyline", "td del", "td ins", ".skipped td", ".track i", ".stack i", ".checkpoint", ".verdict")
    page = laid_out(run / "report.html", tmp_path, *selectors, ".settings div", "script, img, b")
    texts = {
        selector: [text.strip() for text, _ in found]
        for selector, found in page.items()
        if selector not in ("overflow", "seconds")
    }
    assert texts["h1"] == [f"{run} finished"] and not texts["script, img, b"] and page["overflow"] == 0
    assert (texts["td del"], texts["td ins"]) == (["left", "<i>now</i>"], ["lift"])
    assert texts[".skipped td"] == [MARKUP, "7", MARKUP]
    assert summary(run)["checkpoint"]["file"] in texts[".checkpoint"][0]
    assert texts[".verdict"] == [summary(run)["verdict"]["sentence"]]
    assert "n_hidden4" in texts[".settings div"]
    assert len(page["polyline"]) == 6 and len(page[".track i"]) == 2
    assert all(width > 50 for _, width in page["polyline"] + page[".track i"])
    assert sum(width for _, width in page[".stack i"]) > 1500


def test_several_runs_are_compared_and_a_speaker_run_has_a_det_curve(run, tmp_path):
    assert main(["report", str(run), str(STORED / "1/speaker/run"), "--output", str(tmp_path / "new/both.html")]) == 0
    page = laid_out(tmp_path / "new/both.html", tmp_path, "#comparison code", "#comparison .key", "#run-2 figcaption")
    differing = [text for text, _ in page["#comparison code"]]
    assert "--task" in differing and "--random_seed" not in differing
    assert {"Dev EER", "Score distributions", "DET curve"} <= {text for text, _ in page["#run-2 figcaption"]}
    assert page["#comparison .key"] and page["overflow"] == 0


def test_the_page_charts_and_lists_what_the_optimiser_applied(run, tmp_path):
    assert main(["report", str(run)]) == 0 and "optimiser applied" not in (run / "report.html").read_text()
    common = {"clipped_gradient_norm": 1.0, "weight_decay": 0.0, f"{MARKUP}/learning_rate": 1e-4, "encoder/beta1": 0.8}
    applied = [
        {"learning_rate": 0.0, "gradient_norm": 30.0, "beta2": 0.999},
        {"learning_rate": 0.002, "gradient_norm": float("nan"), "beta2": None},
        {"learning_rate": 0.001, "gradient_norm": 3.2, "beta2": 0.998},
    ]
    ends = [
        {"time": epoch, "event": "epoch_end", "epoch": epoch, "applied": values | common}
        for epoch, values in enumerate(applied, 1)
    ]
    (run / "events.jsonl").write_text("".join(f"{json.dumps(end)}\n" for end in ends))

    rates, norms = ({line.name: line.points for line in each.lines} for each in figures.optimiser_charts(read_run(run)))
    assert rates == {
        "learning_rate": [(1, 0.0), (2, 0.002), (3, 0.001)],
        f"{MARKUP}/learning_rate": [(1, 1e-4), (2, 1e-4), (3, 1e-4)],
    }
    assert norms == {"gradient_norm": [(1, 30.0), (3, 3.2)], "clipped_gradient_norm": [(1, 1.0), (2, 1.0), (3, 1.0)]}

    assert main(["report", str(run)]) == 0
    page = laid_out(run / "report.html", tmp_path, "figcaption", "polyline", ".applied td", "script, img")
    assert [text for text, _ in page["figcaption"]] == ["Learning rate", "Gradient norm"]
    assert [width > 50 for _, width in page["polyline"]] == [True] * 4
    assert [text.strip() for text, _ in page[".applied td"]] == [
        *("beta2", "0.999", "0.998", "weight_decay", "0", "0", "encoder/beta1", "0.8", "0.8")
    ]
    assert not page["script, img"] and page["overflow"] == 0


@pytest.mark.parametrize("missing", ["summary.json", "events.jsonl", "status.json"])
def test_a_page_is_made_of_whatever_a_run_left(run, missing):
    with (run / "events.jsonl").open("a") as events:
        events.write('[]\n{"time": 1, "eve')
    (run / missing).unlink()
    assert main(["report", str(run)]) == 0
    assert ("No epoch has ended" in (run / "report.html").read_text()) == (missing == "events.jsonl")


@pytest.mark.parametrize("command", ["status", "report"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((text, "summary.json is damaged") for text in ("", "[]", "{}", '{"format_version": 1, "status": 3}')),
        ('{"format_version": 2}', "Upgrade ps-trainer"),
    ],
)
def test_a_damaged_record_is_named(run, command, content, message, capsys):
    (run / "summary.json").write_text(content)
    assert main([command, str(run)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["status", "report"])
def test_a_folder_with_no_run_is_refused_and_left_empty(tmp_path, command, capsys):
    assert main([command, str(tmp_path)]) == 2
    assert "holds no run" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_timeline_has_losses_and_rejoins_and_no_pauses():
    happened = [(0, "command_start"), (0, "worker_joined"), (5, "worker_lost"), (8, "worker_joined")]
    happened += [(10, "checkpoint"), (1000, "command_start"), (1000, "worker_joined"), (1002, "run_end")]
    happened += [(5000, "command_start"), (5000, "worker_joined")]
    events = [Event(time=1 + time, event=name) for time, name in happened]
    timeline = timeline_of(Run("run", Status(time=5004), None, events))
    assert [(span.start, span.end, span.state) for span in timeline.workers[0]] == [
        *((0, 5, "present"), (5, 8, "lost"), (8, 10, "present"), (10, 12, "present"), (12, 15, "present"))
    ]
    assert [text for _, text in timeline.marks] == [
        *("worker 0 was lost", "worker 0 rejoined", "the chief died", "resumed", "resumed")
    ]


def test_curves_leave_out_epochs_that_a_run_went_back_on():
    ends = [Event(time=time, event="epoch_end", epoch=epoch) for time, epoch in enumerate([1, 2, 3, 4, 2])]
    assert [end.time for end in Run("run", Status(time=5), None, ends).epochs] == [0, 4]


def test_a_status_file_that_a_power_cut_emptied_is_passed_over(run, capsys):
    (run / "status.json").write_bytes(b"")
    assert main(["status", str(run)]) == 0 and "The run finished" in capsys.readouterr().out


def test_a_result_that_cannot_be_written_is_a_failure(processes, run):
    program = ["sh", "-c", '"$@" > /dev/full', "-", *PROGRAM]
    assert "No space left" in processes.run("status", run, program=program, exit_code=1).stderr


def test_the_det_curve_is_the_two_error_rates_at_each_threshold():
    det = figures.pair_charts(ScoreCounts(edges=[0, 0.5, 1], same=[1, 3], different=[9, 1]))[1]
    assert [(round(accepts, 6), rejects) for accepts, rejects in det.lines[0].points] == [(1, 0), (0.1, 0.25), (0, 1)]


@given(st.lists(st.floats(-1e9, 1e9, width=32)), st.sampled_from([charts.linear, charts.logarithmic]))
def test_an_axis_holds_any_values(values, kind):
    axis = kind("", values)
    assert 2 <= len(axis.ticks) <= 60 and all(0 <= axis.share(value) <= 1 for value in values)
    assert axis.ticks[-1][0] >= max(values, default=0) - 1e-9
