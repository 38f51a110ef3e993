"""Readings, through the real nvidia-ml-py over a stand-in driver."""

import json
import re
import time

import pytest
from playwright.sync_api import expect
from support.harness import Driver, eventually
from support.lab import Notebook, Server

from jupyter_gpu_lab.gpus.devices import find_gpus
from jupyter_gpu_lab.gpus.history import History
from jupyter_gpu_lab.schedulers.slurm.overview import parse_overview
from jupyter_gpu_lab.store.folder import Attempt
from jupyter_gpu_lab.store.metrics import MetricsWriter, history_rows
from jupyter_gpu_lab.store.pack import Pack

UNTIL_GO = "import os, time\nprint(os.environ['CUDA_VISIBLE_DEVICES'])\nwhile not os.path.exists('go'): time.sleep(0.1)"


def session_gpus(workspace, visible=None):
    workspace.environment |= {"CUDA_VISIBLE_DEVICES": visible} if visible is not None else {}
    return json.loads(workspace.gpulab("gpus", "--json").stdout)["nodes"][0]["gpus"]


def test_unsupported_readings_lost_gpus_and_mig(local):
    assert "There is no GPU" in local.gpulab("gpus").stdout or find_gpus().devices
    Driver(local).script(
        "GPU-aaa 0 1024 4096 40 100 77",
        "GPU-bbb 50 -3 -3 -3 -3 0",
        "GPU-ccc -15 -15 -15 -15 -15 0",
        "MIG-ddd -3 512 1024 -3 -3 0",
    )
    plain, unified, lost = session_gpus(local)
    assert (plain["utilisation"], plain["memory"], plain["power"]) == (0, 2**30, 100)
    assert plain["processes"] == [{"pid": 77, "memory": 2**30}]
    assert (unified["utilisation"], unified["memory"], unified["lost"]) == (50, None, False)
    assert lost["lost"] and lost["utilisation"] is None
    assert re.search(r"50% +n/a of n/a", local.gpulab("gpus").stdout)
    for visible, uuids in {
        "1,0": "bbb aaa",
        "GPU-b, MIG-ddd": "bbb ddd",
        "0,9,1": "aaa",
        "-1": "",
    }.items():
        assert [gpu["uuid"][4:] for gpu in session_gpus(local, visible)] == uuids.split()


@pytest.mark.slow
def test_a_week_of_history_is_small_and_keeps_its_peaks(tmp_path):
    history, writer = History(), MetricsWriter(attempt := Attempt(tmp_path, Pack(tmp_path)), 0)
    largest = 0
    for n in range(40_320):  # every tenth sample of a week: the size does not depend on the number
        gpu = {
            "utilisation": 100 if n == 777 else n % 50,
            "memory": 80 * 2**30 - n,
            "temperature": 70,
            "power": 300.5,
        }
        history.add({"time": 1.8e9 + 15 * n, "cpu": 3.25, "ram": 2**38, "gpus": [gpu] * 8})
        if n % 16 == 15:
            writer.write({}, history.rows)
            largest = max(largest, sum(path.stat().st_size for path in tmp_path.iterdir()))
    rows = history_rows(attempt, 0)
    assert largest < 2e6 and len(rows) == len(history.rows) > 1000
    assert [row["max"][2] for row in rows].count(100) == 1
    assert history.total["mean"][2] == pytest.approx(24.5, abs=0.1)
    assert history.joules == pytest.approx(8 * 300.5 * 7 * 86400, rel=1e-3)


@pytest.mark.slow
def test_local_jobs_get_their_own_gpus_and_queue_for_them(local):
    Driver(local).use(0, 0)
    kernel = local.kernel()
    assert "this machine has" in kernel.refused("%%submit --gpus 3\npass")
    for name in "abc":
        kernel.ok(f"%%submit --gpus A100:1 --as {name}\n{UNTIL_GO}")
    eventually(
        lambda: (
            sorted(kernel.value("[j.logs() for j in (a, b, c)]"))
            == ["", "GPU-any0\n", "GPU-any1\n"]
        )
    )
    assert "Waiting for GPUs" in kernel.ok("%jobs").said
    assert re.search(r"0 of 2 Stand-in A100 .* 2 +1 ", local.gpulab("cluster").stdout)
    local.write("go", "")
    assert kernel.value("{j.wait().value for j in (a, b, c)}") == {"completed"}


@pytest.mark.slow
def test_advice_and_the_idle_flag(local):
    (driver := Driver(local)).use(0, 0, 0, 0)
    kernel = local.kernel()
    kernel.ok(f"%%submit --gpus 4 --mem 8G --as run\n{UNTIL_GO}")
    latest = eventually(lambda: next(local.home.glob("jobs/*/tasks/0/0/latest-0.json"), None))
    assert not local.jobs()[0]["idle"]
    kernel.ok("import jupyter_gpu_lab.jobs.reports.advice as advice; advice.IDLE_SECONDS = 2")
    eventually(lambda: "Its 4 GPUs stayed under 5% use" in kernel.ok("%jobs").said)
    driver.use(80, 0, 0, 0)
    eventually(lambda: "stayed under" not in kernel.ok("%jobs").said)
    eventually(lambda: json.loads(latest.read_text())["total"]["samples"] > 8)
    local.write("go", "")
    said = kernel.ok("%jobs wait run").said
    assert "3 of 4 GPUs were never used" in said and "Asked for 8 GiB of memory, used" in said
    advice = json.loads(local.gpulab("gpus", kernel.value("run.id"), "--json").stdout)["advice"]
    seconds = local.jobs()[0]["seconds"]
    assert advice["gpu_hours"] == pytest.approx(4 * seconds / 3600)
    assert advice["peak_gpu_memory"] == 32000 * 2**20 and 0 < advice["mean_utilisation"] < 20
    assert 150 < advice["energy_wh"] * 3600 / seconds < 440


def test_the_overview_counts_nothing_free_on_a_drained_node():
    nodes = """\
a|gpu*|mix|4/28/0/32|1000|200|gpu:v100:2(S:0),gpu:a100:2(S:1)|gpu:v100:1(IDX:0),gpu:a100:0(IDX:N/A)|1:00:00|
b|gpu*|drain|0/0/32/32|1000|0|gpu:a100:2|gpu:a100:0(IDX:N/A)|1:00:00|
c|old|mix|6/2/0/8|1000|800|gpu:4|gpu:(null):3(IDX:0,2-3)|infinite|"""
    gpu, old = parse_overview(nodes, "gpu,old|PENDING|me\ngpu|RUNNING|you", "me")
    assert gpu["gpus"]["a100"] == {"total": 4, "busy": 0, "free": 2} and gpu["cpus"]["free"] == 28
    assert old["gpus"] == {"": {"total": 4, "busy": 3, "free": 1}}
    assert (gpu["jobs"], gpu["my_jobs"]) == (
        {"running": 1, "pending": 1},
        {"running": 0, "pending": 1},
    )


@pytest.mark.disruptive  # it counts the cluster's free GPUs, and holds the view to its stated delay
def test_the_widgets_in_a_browser(slurm, page):
    driver = Driver(slurm)
    driver.use(11, 12, 13, 14, node="node1")
    driver.use(21, 22, 23, 24, node="node2")
    submit = f"%%submit --nodes 2 --gpus 4 --as run -J '<b>train</b>'\n{UNTIL_GO}"
    cells = [
        "%load_ext jupyter_gpu_lab",
        submit,
        "%gpus run",
        "%gpus --cluster",
        "%gpus",
        "import time; time.sleep(40)",
    ]
    notebook = Notebook(page, Server(slurm), *cells)
    notebook.run(0, 1, 2)
    view = notebook.cell(2)
    values = view.locator(".gpulab-value")
    expect(values).to_have_text(["11%", "12%", "21%", "22%"])
    expect(view).to_contain_text("4 GPUs asked for, 4 in use")
    expect(view).to_contain_text("<b>train</b>")
    notebook.run(3, 4)
    expect(notebook.cell(3).locator(".gpulab-node").first).to_contain_text(
        re.compile("4 / 8 free.*", re.S)
    )
    expect(notebook.cell(4)).to_contain_text("There is no GPU in this session")

    notebook.run(5, wait=False)  # it stays live while the kernel is busy
    for rate in (95, 40, 85):
        driver.use(rate, 0, 0, 0, node="node2")
        changed = time.monotonic()
        page.wait_for_function(
            "text => [...document.querySelectorAll('.gpulab-value')].some(e => e.textContent == text)",
            arg=f"{rate}%",
        )
        print(f"shown after {time.monotonic() - changed:.2f} s")
    expect(view).to_contain_text("4 GPUs asked for, 3 in use")
    view.get_by_label("Highlight from").fill("50")
    expect(view.locator(".gpulab-inside .gpulab-value")).to_have_text(["85%"])
    notebook.screenshot("gpus")
    view.get_by_role("button", name="Temperature").click()
    expect(values).to_have_text(["35 °C", "36 °C", "72 °C", "30 °C"])
    view.get_by_role("button", name="Memory").click()
    expect(values.nth(2)).to_have_text("33.2 GiB / 40 GiB")
    assert view.locator(".gpulab-mean").nth(2).get_attribute("d").count("L") > 2
    saved = notebook.save()["cells"][3]["outputs"][0]["data"]
    assert "4 of 8 a100" in "".join(saved["text/html"]) and "4 of 8 a100" in "".join(
        saved["text/plain"]
    )
