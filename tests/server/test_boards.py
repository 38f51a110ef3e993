"""Whose logs a job's TensorBoard shows, and that it follows them."""

import re
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect
from support.harness import eventually
from support.lab import BASE, Server, until

pytestmark = pytest.mark.slow

LOG = """
import os
from tensorboard.summary import Writer
def log(folder, value, tag="loss"):
    writer = Writer(folder or os.environ["GPULAB_TENSORBOARD"])
    writer.add_scalar(tag, value, 0)
    writer.close()
"""


@pytest.fixture(scope="module")
def server(shared_local):
    return Server(shared_local)


@pytest.fixture(scope="module")
def kernel(shared_local, server):
    shared_local.environment["GPULAB_BASE_URL"] = BASE
    kernel = shared_local.kernel()
    kernel.ok(LOG)
    return kernel


def curves(server, job):
    """The values in each run that the job's board shows, with JOB for its id."""
    query = urlsplit(server.api(f"jobs/{job}/board", "POST", body={})["url"]).query
    (shown,) = parse_qs(query)["runFilter"]
    body = "gpulab/tensorboard/data/plugin/scalars"
    return {
        run.replace(job, "JOB"): [
            p[2] for p in server.request(f"{body}/scalars?tag=loss&run={run}")[1]
        ]
        for run in server.request(f"{body}/tags")[1]
        if re.search(shown, run)
    }


def test_jobs_that_share_a_folder_each_show_their_own_curves(kernel, server):
    cell = "%%submit --tensorboard logs --as run --wait\nlog(None, n); log('runs/mine', 10 * n)"
    jobs = {}
    for n in (1, 2):
        kernel.ok(f"n = {n}")
        kernel.ok(cell)
        jobs[n] = kernel.value("run.id")
    for n, job in jobs.items():
        own = {"run-JOB": [n], "run-JOB/runs/mine": [10 * n]}
        eventually(lambda job=job, own=own: curves(server, job) == own)


def test_a_rerun_of_failed_tasks_keeps_the_others_curves(kernel, server):
    cell = "%%submit --tensorboard logs --sweep n=1,2 --as run --wait\n"
    kernel.run(cell + "assert n == 1 or os.path.exists('mended')\nlog(None, n)")
    kernel.ok("open('mended', 'w').close(); again = run.rerun(failed=True); again.wait()")
    job = kernel.value("again.id")
    eventually(lambda: curves(server, job) == {"run-JOB/0-n=1": [1], "run-JOB/1-n=2": [2]})


def test_logs_that_a_command_puts_in_the_folder_go_by_its_name(kernel, server, shared_local):
    shared_local.write("train.py", LOG + "log('given', 7)")
    kernel.ok(f"%submit --tensorboard given --as run --wait -- {sys.executable} train.py")
    assert not kernel.ok("%board run").stderr
    ((run, values),) = eventually(lambda: curves(server, kernel.value("run.id"))).items()
    assert run.startswith("given-") and values == [7]


def test_a_job_that_logged_elsewhere_gets_a_hint(kernel):
    kernel.ok("%submit --tensorboard --as run --wait -- true")
    assert "run %board FOLDER" in kernel.ok("%board run").stderr


def test_an_open_board_follows_its_job(kernel, server, shared_local, page):
    steps = f"{until('first')}log(None, 1, 'warm-up')\n{until('second')}log(None, 1, 'accuracy')"
    kernel.ok(f"%%submit --tensorboard --as run\n{steps}")
    url = server.api(f"jobs/{kernel.value('run.id')}/board", "POST", body={})["url"]
    page.clock.install()
    page.goto(f"{server.url}{url.removeprefix(BASE)}&token={server.token}")
    expect(page.get_by_text("No logs yet")).to_be_visible()

    def shows(tag):
        page.clock.fast_forward(30_000)  # TensorBoard's shortest period
        return page.locator("metrics-main-view", has_text=tag).count()

    shared_local.write("first", "")
    expect(page.get_by_text("No logs yet")).to_be_hidden()
    eventually(lambda: shows("warm-up"))
    shared_local.write("second", "")
    eventually(lambda: shows("accuracy"))


def test_a_program_does_not_draw_with_the_kernels_backend(kernel, shared_local):
    shared_local.write("plot.py", "import os; print(os.environ.get('MPLBACKEND'))")
    assert kernel.ok("%submit --wait plot.py").stdout.strip() == "None"
    assert kernel.ok("%submit --wait --env MPLBACKEND=inline plot.py").stdout.strip() == "inline"
