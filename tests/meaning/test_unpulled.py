"""A cell that reads what an unpulled job is changing is told so, in one line."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

GATE = "while not os.path.exists(gate): time.sleep(0.05)\n"
EARLIER = """
import os, time, numpy as np, jupyter_gpu_lab as gpulab
gate = os.urandom(4).hex()
class Model:
    def __init__(self): self.w = np.zeros(2)
    def improve(self, data): self.w += data.mean()
    def predict(self, data): return self.w * data
def train(network, data):
    for _ in range(2): network.improve(data)
def score(): return float(model.predict(data).sum())
model, teacher, data = Model(), Model(), np.ones(2)
alias, bundle = model, {"model": model}
"""
TRAIN = "teacher.predict(data); train(model, data)\nfor i in range(2): acc = 1"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + EARLIER)
    yield shared_kernel
    shared_kernel.ok("for job in gpulab.list_jobs(): job.cancel()\n%jobs rm --all")


def finish(kernel):
    kernel.ok("open(gate, 'w').close(); run.wait()")


def test_a_plain_cell_is_told_until_the_pull(kernel):
    kernel.ok("i = 0")
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    job = kernel.value("run.id")
    for remedy in ("run.wait(); run.pull()", "First run run.pull()"):
        for cell in ("model.w", "score()", "%time alias.w", "bundle", "print(model, alias)"):
            said = kernel.ok(cell).stderr
            assert said.count("\n") == 1 and job in said and remedy in said, cell
        assert "reads acc, which" in kernel.run("acc").stderr
        for cell in (
            "data.sum(), teacher.w, np, i",
            "def later(): return model",
            "%jobs",
            "'model'",
        ):
            assert not kernel.ok(cell).stderr, cell
        finish(kernel)
    assert not kernel.ok("run.pull('acc'); acc").stderr
    assert "reads model" in kernel.ok("run.pull('acc'); score()").stderr
    assert not kernel.ok("run.pull(); score()").stderr
    assert not kernel.ok("score()").stderr


def test_submitted_code_is_told_unless_it_comes_after(kernel):
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    assert kernel.ok("%%submit\nscore()").stderr.count("Add --after run") == 1
    assert "reads model" in kernel.ok("%%submit --dry-run\nscore()").said
    assert kernel.ok("gpulab.submit(score)").stderr.count("\n") == 1
    assert "reads model" in kernel.ok("%%submit --wait\nmodel.was_scored = True").stderr
    assert "reads model" in kernel.ok("score()").stderr
    assert not kernel.ok("%%submit --after run\nscore()").stderr
    assert not kernel.ok("%%submit\nmodel = Model(); model.w + data").stderr


def test_an_ended_jobs_result_says_what_its_code_did_not(kernel):
    kernel.ok(f"%%submit --as run\n{GATE}np.add.at(data, 0, 1)\nif not gate: train(model, data)")
    assert not kernel.ok("data").stderr and kernel.ok("model").stderr
    finish(kernel)
    assert kernel.ok("data").stderr and not kernel.ok("model").stderr


@pytest.mark.parametrize(
    "then",
    [
        "run.cancel()",
        "model = Model()",
        "%%submit --as run --wait\ntrain(model, data)",
        pytest.param("%%submit --as rival\ntrain(model, data)", marks=pytest.mark.long),
        pytest.param("!gpulab cancel {run.id} && gpulab rm {run.id}", marks=pytest.mark.long),
    ],
)
def test_a_job_that_no_longer_bears_on_the_name(kernel, then):
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    kernel.ok(then)
    kernel.ok("if 'rival' in dir(): rival.wait(); rival.pull()")
    assert not kernel.ok("score()").stderr


def test_a_cells_own_warnings_and_errors_come_once(kernel):
    cell = "gate is 'a'"
    alone = kernel.ok(cell).stderr.count("SyntaxWarning")
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    assert kernel.ok(cell).stderr.count("SyntaxWarning") == alone
    assert len(kernel.run("model +").of_kind("error")) == 1


def test_a_rerun_is_watched_in_its_originals_place(kernel):
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    kernel.ok("run.cancel(); again = run.rerun()")
    assert "again.wait(); again.pull()" in kernel.ok("score()").stderr


def test_a_sweep_is_named_once(kernel):
    kernel.ok("rate = 1")
    kernel.ok(f"%%submit --sweep rate=1,2\n{GATE}model.w += rate")
    assert not kernel.ok("rate").stderr
    assert "_N" in kernel.ok("score()").stderr
    assert not kernel.ok("score()").stderr


def test_a_cell_that_reads_nothing_of_the_job_opens_no_file(kernel):
    kernel.ok(f"%%submit --as run\n{GATE}{TRAIN}")
    kernel.ok("""
import sys, threading
opened, home = [], os.environ["GPULAB_HOME"]
def spy(event, arguments, opened=opened, home=home, main=threading.main_thread(), me=threading.current_thread):
    if event in ("open", "os.listdir", "os.scandir") and home in str(arguments[0]) and me() is main:
        opened.append(event)
sys.addaudithook(spy)
""")
    kernel.ok("data.sum(); teacher.predict(data)")
    assert kernel.value("opened") == []
    kernel.ok("model")
    assert kernel.value("opened")
