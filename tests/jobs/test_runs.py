"""`runs()`, tags, notes and `compare`, over real jobs that make no logging call."""

import json
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from support.harness import REPO, eventually

pytestmark = pytest.mark.slow

SET_UP = """
from dataclasses import dataclass
import numpy as np
from jupyter_gpu_lab import runs
@dataclass
class Config:
    rate: float = 0.1
    layers: tuple = (64, 32)
config, scores, count = Config(), {}, 0
def objective(config):
    return (config.rate - 0.3) ** 2
"""
TRAIN = """
for epoch in range(3):
    loss = objective(config)
scores["loss"] = np.float32(loss)
count += 1
"""


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok("%reset -f\nimport jupyter_gpu_lab as gpulab" + SET_UP)
    return shared_kernel


def row(kernel, job="job"):
    """Its columns that have a value."""
    code = f"print(runs().loc[str({job})].dropna().to_json(date_format='iso'))"
    return json.loads(kernel.ok(code).stdout)


def test_inputs_and_results_are_flattened_and_outlive_the_data(kernel, shared_local):
    kernel.ok(f"%%submit --wait --as first --tag base,Über{TRAIN}")
    kernel.ok(f"%%submit --as failed\n1 / 0{TRAIN}")
    kernel.ok("failed.wait(); config.rate = 0.3")
    failed = row(kernel, "failed")
    assert failed["config.rate"] == 0.1 and not {"loss", "scores.loss", "count"} & failed.keys()
    kernel.ok(f"%%submit --wait --as job{TRAIN}")
    first, second = row(kernel, "first"), row(kernel)
    assert first["config.rate"] == 0.1 and first["config.layers"] == "[64, 32]"
    assert first["scores.loss"] == pytest.approx(0.04) and first["tags"] == ["base", "Über"]
    assert (first["state"], first["gpu_hours"], first["epoch"]) == ("completed", 0, 2)
    assert 0 < first["seconds"] < 300
    assert (second["loss"], second["count"], second["count.initial"]) == (0, 2, 1)
    assert second["epoch"] == 2 and "loss.initial" not in second
    assert kernel.value("job.table()['scores.loss'].tolist()") == [0]
    assert kernel.value("list(runs(tag='über').index) == [first.id]")

    kernel.ok("again = first.rerun(); again.wait(); first.delete(data_only=True)")
    assert row(kernel, "first") == first
    assert {name: row(kernel, "again")[name] for name in ("config.rate", "tags")} == {
        "config.rate": 0.1,
        "tags": ["base", "Über"],
    }
    kernel.ok("first.delete()")
    assert kernel.value("first.id not in runs().index")


def test_compare_shows_only_what_differs(kernel, shared_local):
    shared_local.write("shapes.py", "def area(side):\n    return side * side\n")
    kernel.ok("import shapes; from jupyter_gpu_lab import report; seed = 1")
    cell = "%%submit --wait --as {}\nloss = objective(config) * shapes.area(seed)\n"
    cell += "report(step=1, error=loss)\n"
    kernel.ok(cell.format("a"))
    shared_local.write("shapes.py", "def area(side):\n    return side**2\n")
    kernel.ok("config.rate = 0.2\ndef objective(config):\n    return abs(config.rate - 0.3)")
    kernel.ok(cell.format("b") + "api_key = 'open sesame'  # <b>")
    ran = kernel.ok("%jobs compare a, b")
    lines = [" ".join(line.split()) for line in ran.said.splitlines()]
    assert "Inputs config.rate 0.1 0.2" in lines and "Results error.best 0.04 0.1" in lines
    assert "- return (config.rate - 0.3) ** 2" in lines and "+ return side**2" in lines
    assert "+api_key = '***' # <b>" in lines and "sesame" not in str(ran.messages)
    assert "config.layers" not in ran.said and "Packages" not in ran.said
    html = ran.of_kind("display_data")[0]["data"]["text/html"]
    assert "# &lt;b&gt;" in html and "Chart of error" in html

    a, b = kernel.value("(a.id, b.id)")
    kernel.ok("a.delete(data_only=True)")
    said = shared_local.gpulab("compare", a, b).stdout
    assert "helper objective" in said and f"the data of job {a} has been deleted" in said
    assert "two or more" in kernel.refused("%jobs compare a a")
    assert "no job 'nothing'" in kernel.refused("%jobs compare a nothing")


def test_a_sweep_has_a_row_and_labels_for_each_task(kernel, shared_local):
    kernel.ok("options = [{'depth': 1}, {'depth': 2}]")
    sweep = "--sweep config.rate=0.1,0.3 --sweep option=options --tag grid"
    kernel.ok(f"%%submit --wait --as job {sweep}\nscores = {{'loss': objective(config)}}; option")
    job = kernel.value("job.id")
    kernel.ok(f"%jobs tag {job}_3 best 2026\n%jobs untag {job}_0 GRID")
    kernel.ok(f"%jobs note {job}_3 it's $5 # of {{it}}")
    assert shared_local.gpulab("note", job, "all", "four").returncode == 0
    kernel.ok("table = runs().query('job == @job.id').dropna(axis=1).drop(columns='created')")
    table = kernel.value("table.to_dict('list')")
    assert table["task"] == [0, 1, 2, 3] and table["config.rate"] == [0.1, 0.1, 0.3, 0.3]
    assert table["option.depth"] == [1, 2, 1, 2] and table["scores.loss"][2:] == [0, 0]
    assert table["tags"] == [[], ["grid"], ["grid"], ["grid", "best", "2026"]]
    assert table["note"] == [*["all four"] * 3, "it's $5 # of {it}"]
    assert shared_local.gpulab("untag", job, "best").stdout == f"{job}: grid\n"
    assert kernel.value("len(runs(tag='best'))") == 0
    assert "at most 64" in kernel.refused(f"%%submit --tag {'x' * 65}\n1")


def test_a_job_has_the_inputs_that_its_parent_left(kernel):
    kernel.ok("%%submit --as parent\nconfig.rate = 0.25; width = 8")
    kernel.ok("%%submit --after parent --as job\nloss = objective(config) * width")
    kernel.ok("job.wait()")
    assert (row(kernel)["config.rate"], row(kernel)["width"]) == (0.25, 8)


def test_of_a_package_only_the_variables_that_are_named_are_inputs(kernel, shared_local):
    shared_local.write("tools/__init__.py", "RATE, WIDTH, OTHER = 1, 2, 3\n")
    shared_local.write("tools/config.py", "DEPTH = 4\n")
    kernel.ok("import tools.config; tools.WIDTH = 5")
    kernel.ok("%%submit --wait --as job\nx = tools.RATE")
    found = {name: value for name, value in row(kernel).items() if name.startswith("tools")}
    assert found == {"tools.RATE": 1, "tools.WIDTH": 5, "tools.config.DEPTH": 4}


def test_functions_and_commands_have_their_arguments(kernel, shared_local):
    kernel.ok("def fit(config, epochs=3): return {'valid': {'loss': objective(config)}}")
    kernel.ok("job = gpulab.submit(fit, Config(0.3), wait=True, tag=['a', 'b'])")
    found = row(kernel)
    assert (found["config.rate"], found["epochs"], found["valid.loss"]) == (0.3, 3, 0)

    job = shared_local.submit("--", "true", "--lr", "1e-3", "--amp", "--api-key", "abc", "id=007")
    eventually(lambda: row(kernel, repr(job))["state"] == "completed")
    found = row(kernel, repr(job))
    assert (found["lr"], found["amp"], found["id_"]) == (0.001, True, "007")
    assert "api_key" not in found


def test_secrets_stay_out(kernel, shared_local):
    kernel.ok("import os; os.environ['SERVICE_TOKEN'] = 'plain words'; password = 'hunter22'")
    kernel.ok("given = {'url': 'x?' + password, 'max_tokens': 5, 'auth': {'user': 'someone'}}")
    cell = "given; copied = os.environ['SERVICE_TOKEN']; out = {'h': 'hf_' + 'aB3' * 11, 'ok': 1}"
    kernel.ok(f"%%submit --wait --as job\n{cell}")
    shown = kernel.value("runs().to_csv() + job.table().to_csv()")
    assert row(kernel)["given.max_tokens"] == 5 and row(kernel)["out.ok"] == 1
    stored = (shared_local.home / "cache/runs.json").read_text()
    stored += (shared_local.home / "jobs" / kernel.value("job.id") / "run.json").read_text()
    for secret in ("hunter22", "someone", "plain words", "hf_aB3"):
        assert secret not in shown + stored


def test_the_manuals_example(kernel):
    page = (REPO / "docs/experiments.md").read_text()
    kernel.ok("import time; began = time.time()")  # other tests have left runs
    for cell in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S):
        ran = kernel.ok(cell.replace('since="7d"', "since=began"))
    assert re.search(r"config.rate +0.1 +0.3", ran.said)
    assert row(kernel, "best")["note"] == "Try it with more layers"


def test_a_search_and_a_whole_notebook_are_runs_too(kernel, shared_local):
    search = "--search config.rate=0.0:1.0 --trials 2 --maximize error"
    kernel.ok(f"%%submit --wait --as job {search}\ngpulab.report(error=0); gpulab.report(error=1)")
    found = row(kernel, "job[1]")
    assert 0 <= found["config.rate"] <= 1 and found["config.rate"] != 0.1
    assert found["error.best"] == found["error"] == 1

    cells = [new_code_cell("rate = 1", metadata={"tags": ["parameters"]})]
    cells.append(new_code_cell("scores = {'loss': rate * 2}"))
    shared_local.write("fit.ipynb", nbformat.writes(new_notebook(cells=cells)))
    kernel.ok("%submit --wait --as job fit.ipynb --set rate=4")
    found = row(kernel)
    assert (found["notebook"], found["rate"], found["scores.loss"]) == ("fit.ipynb", 4, 8)
