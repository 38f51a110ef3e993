"""Curves, from the writer of their log to the layout of their chart."""

import json
import math
import shutil
from types import SimpleNamespace

import pytest
from support.harness import REPO

from jupyter_gpu_lab import StoreError, report
from jupyter_gpu_lab.jobs.reports.curves import Charts, chart_of
from jupyter_gpu_lab.runner import reporting
from jupyter_gpu_lab.store.curves import log, reading
from jupyter_gpu_lab.store.curves.curve import MAX_POINTS, Curve
from jupyter_gpu_lab.store.curves.goals import goal_of
from jupyter_gpu_lab.store.curves.reading import read_curves
from jupyter_gpu_lab.store.folder import JobFolder
from jupyter_gpu_lab.views.curves import charts_html


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A job's, in which this process is rank 0 of the first attempt."""
    made = JobFolder(tmp_path / "jobs/j0")
    made.spec = SimpleNamespace(tensorboard="", sweep=None)
    for attempt in (0, 1):
        made.task(0).attempt(attempt).path.mkdir(parents=True)
    monkeypatch.setenv("GPULAB_CHECKPOINTS", str(made.task(0).checkpoints))
    monkeypatch.setenv("GPULAB_ATTEMPT", "0")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(reporting, "_writers", {})
    monkeypatch.setattr(reporting, "_said", set())
    return made


def points(folder):
    return {name: list(curve) for name, curve in read_curves(folder).items()}


def test_outside_a_job_it_keeps_and_says_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPULAB_CHECKPOINTS", raising=False)
    assert report(step=1, loss=0.5) is None
    assert not any(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


def test_numbers_of_any_kind_count_and_the_rest_is_named_once(folder, capsys):
    import numpy as np

    for _ in range(2):
        report(np.int64(3), a=np.float32(0.5), b=np.ones((1, 1)), c={"d": True}, e=None)
        report(step=1, text="1.0", many=np.ones(3), huge=10**400)
        report({"loss": 1})
        report(math.nan, a=1)
    assert points(folder) == {"a": [(3, 0.5)] * 2, "b": [(3, 1)] * 2, "c.d": [(3, 1)] * 2}
    said = capsys.readouterr().err.splitlines()
    assert len(said) == 5 and "'many': it is a ndarray of shape (3,)" in said[1]


def test_nan_is_a_last_value_and_never_the_best(folder):
    for loss in (math.nan, 2, 1, math.inf, math.nan):
        report(loss=loss)
    curve = read_curves(folder)["loss"]
    assert list(curve.steps) == [0, 1, 2, 3, 4]
    assert math.isnan(curve.last) and curve.lowest == 1


@pytest.mark.parametrize("name", ["val_acc", "train/Accuracy", "top5", "F1", "mIoU", "eval/rougeL"])
def test_these_are_best_when_highest(name):
    assert goal_of(name) == "max"


@pytest.mark.parametrize("name", ["loss", "top1_error", "dice_loss", "mape", "kl_score", "ppl"])
def test_these_are_best_when_lowest(name):
    assert goal_of(name) == "min"


@pytest.mark.parametrize("name", ["lr", "mean_Q", "accumulated", "reward_std", "neg_log_loss"])
def test_these_have_no_best_unless_a_search_says(name):
    assert goal_of(name) is None
    assert goal_of(name, {"metric": name, "maximize": True}) == "max"


def test_a_later_attempt_replaces_the_steps_it_repeats_and_the_lowest_rank_counts(
    folder, monkeypatch
):
    for step in range(3):
        report(step, loss=-step)
        report(counted=step)
    monkeypatch.setenv("GPULAB_ATTEMPT", "1")
    report(2, loss=5)
    report(counted=9)
    monkeypatch.setenv("RANK", "1")
    report(2, loss=7, last_stage=8)
    assert points(folder) == {
        "loss": [(0, 0), (1, -1), (2, 5)],
        "counted": [(0, 0), (1, 1), (2, 2), (3, 9)],
        "last_stage": [(2, 8)],
    }


def test_a_tight_loop_is_thinned_and_keeps_its_ends_and_extremes(folder):
    for step in range(60_000):
        report(step, loss={12_345: -5, 54_321: 9}.get(step, step % 7))
    report(0, once=1)
    assert points(folder)["once"] == [(0, 1)]  # which is not held back with the other
    reporting.flush()
    path = folder.task(0).attempt(0).path / "curves-0.jsonl"
    assert len(path.read_bytes().splitlines()) < 2 * log.WRITTEN_AT_ONCE
    found = points(folder)["loss"]
    assert len(found) <= MAX_POINTS and found == sorted(found)
    assert {(0, 0), (12_345, -5), (54_321, 9), (59_999, 59_999 % 7)} <= set(found)

    reading.save_curves(folder, 0)
    saved = points(folder)["loss"]
    assert len(saved) <= reading.SAVED_POINTS and (12_345, -5) in saved and saved[-1] == found[-1]
    report(1, once=2)  # as a node's late write would
    assert points(folder)["once"] == [(0, 1), (1, 2)]


def test_a_line_that_is_damaged_or_half_written_costs_no_other(folder):
    path = folder.task(0).attempt(0).path / "curves-0.jsonl"
    lines = [b'{"step": %d, "values": {"a": 1}}\n' % step for step in range(3)]
    path.write_bytes(
        b"".join([b"[]\n\xff\n", lines[0], b"\0" * len(lines[1]), b"\n", lines[2][:9]])
    )
    assert points(folder) == {"a": [(0, 1)]}
    path.write_bytes(b"".join([b"[]\n\xff\n", lines[0], lines[1], b"\n", lines[2]]))
    assert points(folder) == {"a": [(0, 1), (1, 1), (2, 1)]}
    path.write_text('{"format": 2}\n')
    with pytest.raises(StoreError, match="Upgrade"):
        points(folder)


def test_files_of_format_1_and_tensorflows_events_are_read(tmp_path):
    folder = JobFolder(shutil.copytree(REPO / "tests/fixtures/curves-1", tmp_path / "jobs/j0"))
    folder.spec = SimpleNamespace(tensorboard="", sweep=None)
    expected = json.loads((folder.path / "expected.json").read_text())
    assert json.loads(json.dumps(points(folder))) == expected
    (folder.task(0).path / reading.SAVED).unlink()
    assert json.loads(json.dumps(points(folder))) == expected


@pytest.mark.parametrize(
    "values",
    [
        [1],
        [0, 0],
        [math.nan],
        [1e-320, 2e-320],
        [-1.7e308, 1.7e308],
        [5e-324, 1e308],
        [1, 1 + 1e-15],
    ],
)
def test_any_values_make_a_chart_that_json_holds(values):
    chart = chart_of("<b>", {"<i>": Curve(enumerate(values)), "b": Curve([(0, math.inf)])}, {})
    json.dumps(chart, allow_nan=False)
    assert all(0 <= place <= 1 for place, _ in chart["x_ticks"] + chart["y_ticks"])
    html = charts_html(Charts(charts=[chart], labels=["<i>", "b"], note=""))
    assert "&lt;b&gt;" in html and "<i>" not in html


def test_a_line_breaks_at_nan_and_where_its_steps_go_back():
    curve = Curve([(0, 0), (10, 1), (20, math.nan), (20_000, 1), (0, 1), (20_000, 0)])
    chart = chart_of("loss", {"run": curve}, {})
    assert chart["lines"][0]["path"] == "M0 1000L0 0M0 0L1000 1000"
    assert chart["lines"][0]["dots"] == "M1000 0h0.01"
    assert [label for _, label in chart["x_ticks"]] == ["0", "5k", "10k", "15k", "20k"]
