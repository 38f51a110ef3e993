"""A whole notebook as a job."""

import json
import os
import signal
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from jobs.test_software import IMAGE, contained  # noqa: F401
from support.harness import Driver, eventually
from support.notebooks import LOAD, executed, notebook_text, printed, tagged

pytestmark = pytest.mark.slow

# It says where its kernel is, and then waits for the test.
WAITING = """\
import os, time, ipykernel
print("begun", os.getpid(), ipykernel.get_connection_file(), flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def facts_of(workspace, job):
    return next(each for each in workspace.jobs() if each["id"] == job)


def ended(workspace, job):
    is_over = lambda facts: facts["state"] not in ("pending", "running") and facts  # noqa: E731
    return eventually(lambda: is_over(facts_of(workspace, job)), 240)


def kernel_of(workspace, job):
    """Its process id and connection file, from the copy of a job that is in `WAITING`."""
    words = eventually(lambda: "".join(printed(workspace, job)).partition("begun")[2].split(), 240)
    return int(words[0]), Path(words[1])


def test_it_runs_as_submitted_with_parameters_after_another_job(shared_local, shared_kernel):
    kernel, helper = shared_kernel, shared_local.write("deep/helper.py", "FACTOR = 2")
    path = shared_local.write(
        "deep/my analysis.ipynb",
        notebook_text(
            nbformat.v4.new_markdown_cell("# Title"),
            tagged("lr = 0.5\nname = 'a'\ncfg = {'depth': 1}\nfast = False"),
            "import helper, os\nloss = lr * helper.FACTOR * base\nprint(repr(name), cfg, fast)",
            tagged("raise ValueError", "skip-execution"),
            tagged("1 / 0", "raises-exception"),
            "from jupyter_gpu_lab import report\nreport(step=1, acc=0.75)\nscores = {'f1': 0.5}",
            "os.path.basename(os.getcwd())",
        ),
    )
    kernel.ok(
        "%%submit --as first\nimport os, time\nwhile not os.path.exists('start'): time.sleep(0.05)\nbase = 10"
    )
    kernel.ok(
        "%submit 'deep/my analysis.ipynb' --set lr=0.1 --set name=007 --set cfg.depth=3 --set fast=YES --after first --as job"
    )
    path.write_text(edited := notebook_text("print('edited')"))
    helper.write_text("FACTOR = 3")
    shared_local.write("start", "")
    assert kernel.value("job.wait().value") == "completed", kernel.value("job.logs()")
    job = kernel.value("job.id")
    shown = ["", "", "'007' {'depth': 3} True\n", "", "ZeroDivisionError", "", "'deep'"]
    assert printed(shared_local, job) == shown
    assert executed(shared_local, job).cells[2].metadata.tags == ["injected-parameters"]
    assert path.read_text() == edited and len(list(path.parent.glob("*.ipynb"))) == 1
    assert "'007'" in kernel.value("job.logs()")
    assert kernel.value("job.result()['loss']") == 2.0
    row = kernel.value("gpulab.runs().loc[job.id].dropna().astype(str).to_dict()")
    assert (row["lr"], row["loss"], row["scores.f1"]) == ("0.1", "2.0", "0.5")
    assert "0.75" in [row[name] for name in row if name.startswith("acc")]
    assert "my analysis" in row["notebook"]
    assert kernel.ok("%%submit --after job --wait\nprint(loss)").stdout == "2.0\n"


def test_a_sweep_has_a_copy_for_each_task_and_a_failure_keeps_its_outputs(
    shared_local, shared_kernel
):
    cells = [tagged("n = 1"), "print('before')\nshare = 1 / n", "print('after')"]
    shared_local.write("swept.ipynb", notebook_text(*cells))
    shared_kernel.ok("%submit --sweep n=4,0 swept.ipynb --as sweep\nsweep.wait()")
    job = shared_kernel.value("sweep.id")
    assert printed(shared_local, job, 0)[2:] == ["before\n", "after\n"]
    assert printed(shared_local, job, 1)[2:] == ["before\nZeroDivisionError", ""]
    assert shared_kernel.value("sweep.table().share[0].item()") == 0.25
    said = shared_local.gpulab("logs", f"{job}_1").stderr
    assert "ZeroDivisionError" in said and "It ended in cell 3 of 4: print('before')" in said
    assert f"{job}/tasks/1/files/swept.ipynb" in said


@pytest.mark.long
def test_a_search_runs_it_and_the_next_notebook_starts_from_the_best(shared_local, shared_kernel):
    cells = [
        tagged("x = 0\nsizes = [1]"),
        "scores = {'loss': abs(x - 2) + sizes[0]}\ntwice = 2 * x",
    ]
    shared_local.write("trial.ipynb", notebook_text(*cells))
    shared_local.write("next.ipynb", notebook_text("print(x, twice)"))
    line = "%submit trial.ipynb --search x=1:2 --search sizes=[[0,1],[5]] --trials 4 --as search --minimize "
    assert "never sets acc" in shared_kernel.refused(f"{line}acc")
    shared_kernel.ok(f"{line}scores.loss")
    assert shared_kernel.ok("%submit next.ipynb --after search --wait").stdout == "2 4\n"


@pytest.mark.parametrize(
    "end", ["cancel", "kill", pytest.param("interrupt", marks=pytest.mark.long)]
)
def test_a_stop_keeps_the_outputs_so_far(shared_local, end):
    shared_local.write("long.ipynb", notebook_text("print('one')", WAITING, "print('three')"))
    job = shared_local.submit("long.ipynb")
    pid, connection = kernel_of(shared_local, job)
    assert facts_of(shared_local, job)["cell"] == "Running cell 2 of 3: import os, time, ipykernel"
    assert json.loads(connection.read_text())["transport"] == "ipc"
    assert connection.parent.stat().st_mode & 0o777 == 0o700
    if end == "kill":
        os.kill(pid, signal.SIGKILL)
    else:
        assert shared_local.gpulab(end, job).returncode == 0
    facts = ended(shared_local, job)
    assert facts["state"] == ("failed" if end == "kill" else "cancelled")
    assert facts["cell"].startswith("It ended in cell 2 of 3")
    one, two, three = printed(shared_local, job)
    last = {"cancel": "was stopped here", "kill": "SIGKILL", "interrupt": "KeyboardInterrupt"}
    assert (one, three) == ("one\n", "") and last[end] in two
    eventually(lambda: not psutil.pid_exists(pid) and not connection.parent.exists())


def test_submitted_cells_run_in_place_and_keep_their_meaning(local):
    Driver(local).use(0)
    cells = [
        f"{LOAD}\nweights = [1]",
        "%%submit --gpus 1\nimport os\nweights.append(2)\ngpu = os.environ['CUDA_VISIBLE_DEVICES']",
        "print(weights, gpu)",
        "%%submit --as job\nweights.append(3)",
        "job.wait()\nprint(weights)\njob.pull()\nprint(weights)",
        "%alloc --gpus 1",
        "%%submit --gpus 1 --sweep k=5 --as sweep\ntotal = sum(weights) * k",
        "sweep.wait()\nprint(sweep[0].result()['total'])",
        "%submit whole.ipynb",
        "%%submit --as last\nraise KeyError('unseen')",
        "print(last.id)",
    ]
    local.write("whole.ipynb", notebook_text(*cells))
    job = local.submit("whole.ipynb", "--gpus", "1")
    facts = ended(local, job)
    shown = printed(local, job)
    assert shown[2] == "[1, 2] GPU-any0\n", facts
    assert shown[4].startswith("[1, 2]\n") and shown[4].endswith("[1, 2, 3]\n")
    assert shown[7] == "30\n" and "passed over" in shown[8]
    assert facts["state"] == "failed" and "KeyError: 'unseen'" in facts["message"]
    assert "unseen" in shown[9]  # its card was redrawn
    assert not [each for each in local.jobs() if each["state"] in ("pending", "running")]


def test_any_kernel_can_be_told_to_run_in_place(local):
    local.environment |= {"GPULAB_IN_PLACE": "1", "GPULAB_BACKEND": "slurm"}
    kernel = local.kernel()
    kernel.ok("%%submit --gpus a100:1 -p gpu --mem 4T --image torch --module cuda\nx = 6 * 7")
    assert kernel.value("x") == 42


def test_on_slurm_a_cell_that_fits_stays_and_another_goes_to_the_queue(slurm):
    where = "import os\n{} = os.environ['CUDA_VISIBLE_DEVICES'].count(',') + 1, 'SLURM_JOB_ID' in os.environ"
    cells = [f"%%submit --gpus {n}\n{where.format(name)}" for n, name in ((1, "a"), (2, "b"))]
    slurm.write("n.ipynb", notebook_text(LOAD, *cells, "print(a, b)"))
    done = slurm.gpulab("submit", "n.ipynb", "--gpus", "1", "--wait", timeout=400)
    assert done.returncode == 0, done.stderr
    assert "Code cell 3 does not fit (it asks for more GPUs on a node)" in done.stderr
    assert "no GPU" not in done.stderr
    queued, in_place, whole = slurm.jobs()
    assert [each["backend"] for each in (whole, in_place, queued)] == ["slurm", "local", "slurm"]
    assert done.stdout == "(1, False) (2, True)\n"
    assert "Rerun that one" in slurm.gpulab("rerun", in_place["id"]).stderr


@pytest.mark.long
def test_a_time_limit_keeps_the_outputs_and_leaves_no_job(slurm):
    inner = "%%submit --as inner\nimport time\ntime.sleep(600)"
    slurm.write("n.ipynb", notebook_text(LOAD, inner, WAITING, "inner"))
    job = slurm.submit("n.ipynb", "--time", "1")
    assert ended(slurm, job)["state"] == "timeout"
    assert "begun" in printed(slurm, job)[2] and "was stopped here" in printed(slurm, job)[2]
    eventually(lambda: "ended with its notebook" in slurm.jobs()[0]["message"])


@pytest.mark.long
def test_it_runs_in_an_image_that_has_only_python(contained):  # noqa: F811
    cells = [
        tagged("n = 1"),
        "%%submit --image bare\ninner = open('/etc/image-name').read().strip() * n",
        "print(inner, open('/etc/image-name').read())",
    ]
    contained.write("n.ipynb", notebook_text(*cells))
    assert contained.gpulab("images", "add", "bare", IMAGE).returncode == 0
    done = contained.gpulab("submit", "n.ipynb", "--image", "bare", "--set", "n=2", "--wait")
    assert done.stdout.split() == ["gpulab-test-image" * 2, "gpulab-test-image"], done.stderr


@pytest.mark.long
def test_what_notebooks_usually_do(local):
    cells = [
        "import matplotlib.pyplot as plt, pandas, sys\nfrom tqdm.auto import tqdm\nplt.plot([1, 2]);",
        "pandas.DataFrame({'a': [1]})",
        "for n in range(300): print(f'\\r{n}', end='', flush=True)",
        "for _ in tqdm(range(3)): pass\n!echo from a shell",
        "print('x' * 3_000_000, 'the end')",
        "%alloc",
        "%alloc -c 1",
        "%%submit --live\nkept = 5",
        "%alloc pull kept",
        "%%submit --as early\nimport time\ntime.sleep(2)\nlate = 1",
        "print(kept, early.id)\nsys.exit(0)",
        "print('never')",
    ]
    local.write("n.ipynb", notebook_text(*cells))
    job = local.submit("n.ipynb")
    assert ended(local, job)["state"] == "completed", printed(local, job)[5:]
    copy, shown = executed(local, job), printed(local, job)
    assert "image/png" in copy.cells[0].outputs[-1].data
    assert "text/html" in copy.cells[1].outputs[0].data and copy.metadata.widgets
    assert shown[2] == "299" and "from a shell" in shown[3]
    assert len(shown[4]) < 2**20 and shown[4].endswith("the end\n")
    assert shown[10].startswith("5 ") and shown[11] == ""
    assert facts_of(local, shown[10].split()[1])["state"] == "completed"
    assert not [each for each in local.jobs() if each["state"] in ("pending", "running")]


@pytest.mark.long
@pytest.mark.parametrize("end", ["cancel", "interrupt"])
def test_a_stop_ends_the_jobs_in_place(local, end):
    local.write(
        "n.ipynb",
        notebook_text(f"%%submit\n{WAITING.replace('ipykernel.get_connection_file()', '0')}"),
    )
    job = local.submit("n.ipynb")
    pid, _ = kernel_of(local, job)
    assert local.gpulab(end, job).returncode == 0
    eventually(lambda: [each["state"] for each in local.jobs()] == ["cancelled"] * 2)
    eventually(lambda: not psutil.pid_exists(pid))


@pytest.mark.long
def test_it_runs_in_the_kernel_that_it_names_and_goes_on_after_a_requeue(local):
    spec = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": "Mine",
        "language": "python",
        "env": {"MINE": "yes"},
    }
    local.write("data/kernels/mine/kernel.json", json.dumps(spec))
    local.environment["JUPYTER_PATH"] = str(local.cwd / "data")
    cells = [
        "import os\nfrom jupyter_gpu_lab import checkpoint",
        "if not checkpoint.attempt():\n    checkpoint.requeue()",
        "print(os.environ['MINE'], checkpoint.attempt())",
    ]
    local.write("n.ipynb", notebook_text(*cells, kernelspec={"name": "mine", "display_name": "M"}))
    job = local.submit("n.ipynb", "--requeue", "1")
    assert ended(local, job)["state"] == "completed"
    assert printed(local, job) == ["", "", "yes 1\n"]


@pytest.mark.long
def test_in_a_held_allocation_it_neither_waits_for_itself_nor_releases_that(slurm):
    cells = [LOAD, "%alloc --gpus 1", "%%submit --gpus 1\nx = 5", "%alloc release", "print(x)"]
    slurm.write("n.ipynb", notebook_text(*cells))
    kernel = slurm.kernel()
    kernel.ok("%alloc --gpus 1 --wait --as held")
    assert kernel.ok("%submit n.ipynb --gpus 1 --wait --as job").stdout == "5\n"
    assert facts_of(slurm, kernel.value("job.id"))["allocation"] == kernel.value("held.id")
    assert kernel.value("held.state.value") == "running"


@pytest.mark.long
def test_a_served_model_does_not_keep_it_from_ending(local):
    made = "%%submit --as made --wait\ndef model(x): return 2 * x"
    cells = [LOAD, made, "%submit --template serve $made"]
    local.write("n.ipynb", notebook_text(*cells))
    job = local.submit("n.ipynb")
    assert ended(local, job)["state"] == "completed", printed(local, job)
    assert local.jobs()[0]["state"] == "cancelled"
