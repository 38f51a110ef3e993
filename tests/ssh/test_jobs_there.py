"""`--ssh` is the same product: each feature, from a laptop that shares no files with the host."""

import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from support.harness import RESET, eventually

UNTIL_TOLD = """
import os, time
print("begun", flush=True)
for step in range(10**6):
    if os.path.exists("go"):
        break
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def laptop(bed):
    bed.laptop.environment["LAPTOP_SECRET"] = "hunter2"
    bed.server.connect()
    bed.laptop.configure(defaults="--ssh server")
    return bed.laptop


@pytest.fixture(scope="module")
def cluster(bed, laptop):
    bed.cluster.connect()
    return bed.cluster


@pytest.fixture(scope="module")
def shared_kernel(laptop):
    return laptop.kernel()


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(f"{RESET}import jupyter_gpu_lab as gpulab")
    return shared_kernel


def far_folder(host, kernel, name="job"):
    return host.home / "jobs" / kernel.value(f"{name}.id")


def test_a_cell_runs_on_a_node_and_changes_the_notebooks_objects(cluster, kernel):
    kernel.ok("import os\nrows = [1]\nalias = rows")
    ran = kernel.ok(
        "%%submit --ssh cluster --wait --as job --time 5m\n"
        "rows.append(2)\nslurm_id = os.environ['SLURM_JOB_ID']\nprint('there')\nlen(rows)"
    )
    assert ran.meaning == ([("stdout", "there\n"), ("execute_result", "2")], "")
    assert kernel.value("alias") == [1, 2]
    [there] = [each for each in cluster.jobs() if each["id"] == kernel.value("job.id")]
    [here] = [each for each in cluster.laptop.jobs() if each["id"] == there["id"]]
    assert here["slurm_id"] == there["slurm_id"] == kernel.value("slurm_id")
    assert (here["state"], here["backend"]) == ("completed", "ssh:cluster")


def test_only_what_the_notebook_set_goes_and_the_hosts_paths_stay(bed, laptop, kernel):
    laptop.write("helpers.py", "def where():\n    return __file__\n")
    kernel.ok(
        "import os, sys, helpers\nos.environ['DATA_PATH'] = 's3://x'\n"
        "os.environ['PATH'] += ':/opt/tools'\n"
        "before = os.getcwd(), list(sys.path), os.environ['PATH']"
    )
    ran = kernel.ok(
        "%%submit --wait --as job\nseen = dict(os.environ)\n"
        "cwd, file = os.getcwd(), helpers.where()\n"
        "os.chdir('/tmp')\nsys.path.append('/far')\nos.environ['PATH'] += ':/far'\n"
        "os.environ['MODEL_PATH'] = '/back'"
    )
    seen, cwd = kernel.value("seen"), kernel.value("cwd")
    assert seen["DATA_PATH"] == "s3://x" and seen["HOME"] == str(bed.server.private)
    assert seen["PATH"].endswith(":/opt/tools") and str(bed.server.programs) in seen["PATH"]
    assert cwd.startswith(str(bed.server.private)) and kernel.value("file") == f"{cwd}/helpers.py"
    assert kernel.value("(os.getcwd(), sys.path, os.environ['PATH']) == before")
    assert kernel.value("os.environ['MODEL_PATH']") == "/back"
    assert "changes to the working folder, sys.path, PATH name paths on its host" in ran.said
    stored = b"".join(path.read_bytes() for path in bed.server.home.rglob("*") if path.is_file())
    assert b"hunter2" not in stored and str(laptop.root).encode() not in stored


def test_only_missing_blobs_go_up_and_results_come_down_when_wanted(bed, kernel):
    sent = bed.server.wire.sent
    kernel.ok("import os\ndata = os.urandom(5 * 2**20)")
    kernel.ok("%%submit --as first\nsize = len(data)")
    before = dict(sent)
    kernel.ok("%%submit --as job\nback = data[::-1]")
    assert kernel.value("[str(first.wait()), str(job.wait())]") == ["completed"] * 2
    assert sent["up"] - before["up"] < 2**19 and sent["down"] - before["down"] < 2**20
    assert kernel.value("job.result()['back'] == data[::-1]")


def test_a_running_job_is_peeked_at_asked_for_its_stack_and_interrupted(bed, kernel):
    kernel.ok(f"%%submit --as job\nweights = bytes(range(256)) * 9000{UNTIL_TOLD}")
    eventually(lambda: "begun" in kernel.value("job.logs()"))
    assert kernel.value("job.peek('weights')['weights'] == bytes(range(256)) * 9000")
    shown = kernel.ok("%jobs stack job")
    assert "time.sleep(0.05)" in shown.stdout + shown.said
    there = far_folder(bed.server, kernel)
    for folder in (there, bed.laptop.home / "jobs" / there.name):
        eventually(
            lambda it=folder: not [*it.glob("tasks/0/*/request-*"), *it.glob("*/0/*/peek-*")]
        )
    kernel.ok("job.interrupt()\njob.pull()")
    assert kernel.value("[str(job.state), step >= 0, len(weights)]") == ["cancelled", True, 2304000]


def test_a_failure_is_raised_here_and_can_be_rerun(kernel):
    ran = kernel.run("%%submit --wait --as job\nhalf = 21\nopen('later.txt').read()")
    assert ran.error == "FileNotFoundError" and kernel.value("half") == 21
    kernel.ok("%submit --wait -- touch later.txt")
    assert kernel.value("str(job.rerun(time='3m').wait())") == "completed"


def test_a_queued_job_is_cancelled_in_slurm(cluster, kernel):
    kernel.ok("%%submit --ssh cluster --as job --begin now+1hour\nx = 1")
    before = cluster.wire.sent["up"]
    assert kernel.run("job.wait(2)").error == "TimeoutError"
    assert cluster.wire.sent["up"] - before < 10_000, "a job that waits is not polled"
    assert kernel.value("str(job.state)") == "pending"
    kernel.ok("job.cancel()")
    assert kernel.value("str(job.state)") == "cancelled"
    assert kernel.value("job.id") not in cluster.ok("squeue", "--me", "-h", "-o%Z")


def test_what_the_host_says_of_itself_names_it(kernel):
    assert "server has no GPU" in kernel.ok("%submit --gpus 1 --wait -- true").said
    assert "but server has" in kernel.refused("%submit --mem 4T -- true")


def test_a_desktop_is_refused(kernel):
    assert "A desktop does not go with --ssh" in kernel.refused("%submit --template desktop")


def test_a_job_follows_another_there_and_rm_deletes_on_both_sides(bed, laptop, kernel):
    kernel.ok("%%submit --as first\nimport os\nx = os.urandom(2**21)")
    kernel.ok("%%submit --after first --wait --as job\ny = len(x)")
    assert kernel.value("y") == 2**21
    assert "stay there" in kernel.refused("%%submit --ssh off --after first\nz = 1")
    folders = [far_folder(bed.server, kernel, name) for name in ("job", "first")]
    blobs = {path.name for folder in folders for path in (folder / "refs").iterdir()}
    large = [p for p in (bed.server.home / "blobs" / n for n in blobs) if p.stat().st_size > 2**20]
    assert laptop.gpulab("rm", *(folder.name for folder in folders)).returncode == 0
    assert large and not any(path.exists() for path in folders + large)
    (stray := bed.server.home / "blobs" / ("0" * 32)).write_bytes(b"x" * 2048)
    assert "on server." in laptop.gpulab("gc").stdout and not stray.exists()


def test_the_hosts_site_settings_apply_and_its_refusals_leave_no_job(cluster, laptop, kernel):
    before = laptop.folders()
    assert "On cluster:" in kernel.refused("%%submit --ssh cluster -p nowhere\nx = 1")
    assert "On cluster: Slurm did not take" in kernel.refused("%submit --ssh cluster -A no -- true")
    assert laptop.folders() == before
    settings = cluster.private / ".jupyter/gpulab_config.json"
    settings.parent.mkdir(exist_ok=True)
    settings.write_text(json.dumps({"GpuLab": {"defaults": "-t 7m", "profiles": {"big": "-c 2"}}}))
    cluster.hand_over(settings.parent)
    shown = laptop.gpulab("submit", "--ssh=cluster", "--profile=big", "--dry-run", "--", "true")
    settings.unlink()
    assert "#SBATCH --cpus-per-task=2" in shown.stdout and "#SBATCH --time=" in shown.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--ssh nowhere", "gpulab connect nowhere"),
        ("--ssh=-oProxyCommand=x", "is not a host"),
        ("--ssh server --backend local", "Leave out --backend"),
        ("--ssh server --live", "--live does not go with --ssh"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(kernel, line, words):
    assert words in kernel.refused(f"%%submit {line}\nx = 1")


def test_jobs_run_in_an_allocation_there(cluster, kernel):
    kernel.ok("%alloc --ssh cluster --time 5m --wait --as held")
    try:
        kernel.ok("%%submit --ssh cluster --wait --as job\nx = 1")
        spec = json.loads((far_folder(cluster, kernel) / "job.json").read_text())
        assert spec["allocation"] == kernel.value("held.id")
        assert "allocation on cluster" in kernel.refused("%%submit --live\nx = 1")
    finally:
        kernel.ok("%alloc release")
    assert kernel.value("held.state.is_final")


@pytest.mark.long
def test_a_packed_sweep_is_read_and_its_failed_tasks_are_rerun(cluster, kernel):
    kernel.ok(
        "%%submit --ssh cluster --as job --sweep n=0,1,2,3,4\nimport os\n"
        "assert n != 3 or os.path.exists('mended')\nsquare = n * n\nblock = bytes([n]) * 2**21"
    )
    assert kernel.value("str(job.wait())") == "failed"
    eventually((far_folder(cluster, kernel) / "packed.zip").exists)
    kernel.ok("%submit --ssh cluster --wait -- touch mended")
    kernel.ok("again = job.rerun(failed=True)\nagain.wait()\njob.delete()")
    assert kernel.value("[each['square'] for each in again.results()]") == [0, 1, 4, 9, 16]
    assert kernel.value("again[4].result()['block'] == bytes([4]) * 2**21")


@pytest.mark.long
def test_ranks_on_two_nodes_and_a_flood_of_output(cluster, kernel):
    kernel.ok(
        "%%submit --ssh cluster --nodes 2 --as job\nimport os\nrank = int(os.environ['RANK'])\n"
        "for line in range(60_000):\n    print(rank, line, 'x' * 90)"
    )
    assert kernel.value("[str(job.wait()), job.result(rank=1)['rank']]") == ["completed", 1]
    assert kernel.value("job.logs(1) == ''.join(f'1 {n} {\"x\" * 90}\\n' for n in range(60_000))")


def test_a_program_and_a_templates_path_are_the_hosts(bed, laptop, kernel):
    program = bed.server.write("show", '#!/bin/sh\necho "shown $1"')
    program.chmod(0o755)
    template = f'script = "{program} {{{{ data }}}}"\n[fields.data]\ntype = "path"\n'
    laptop.write("show.toml", f'description = "Show"\n{template}')
    assert kernel.ok(f"%submit --wait -- {program} it").stdout == "shown it\n"
    ran = kernel.ok("%submit --wait --template ./show.toml --set data=~/pictures")
    assert ran.stdout == f"shown {bed.server.private}/pictures\n"


def test_a_folder_that_the_host_cannot_read_for_a_while_is_no_failure(cluster, kernel):
    kernel.ok("%submit --ssh cluster --as job --begin now+1hour -- true")
    jobs = cluster.home / "jobs"
    jobs.chmod(0)
    try:
        eventually(lambda: kernel.value("str(job.state)") == "unknown")
    finally:
        jobs.chmod(0o700)
    eventually(lambda: kernel.value("str(job.state)") == "pending")
    kernel.ok("job.cancel()")


def test_a_shell_reads_and_cancels_a_job_that_no_kernel_follows(laptop):
    job = laptop.submit("--", "sh", "-c", "echo begun; sleep 600")
    eventually(lambda: "begun" in laptop.gpulab("logs", job).stdout)
    assert laptop.gpulab("cancel", job).returncode == 0
    assert laptop.jobs()[0]["state"] == "cancelled"


@pytest.mark.long
def test_a_full_quota_there_is_named_and_leaves_nothing(bed, laptop, kernel):
    host = bed.add_host("small")
    host.connect()
    (blobs := host.home / "blobs").mkdir(exist_ok=True)
    inside = ["nsenter", f"--target={host._sshd.pid}", "--mount"]
    host.as_admin(*inside, "mount", "-t", "tmpfs", "-o", "size=4m,mode=777", "none", blobs)
    before = laptop.folders()
    kernel.ok("import os\ndata = os.urandom(2**23)")
    words = kernel.refused("%%submit --ssh small\nsize = len(data)")
    assert "On small: There is no room" in words and "gpulab rm" in words
    assert laptop.folders() == before
    kernel.ok("%%submit --ssh small --wait\nx = 1")


@pytest.mark.long
def test_curves_runs_searches_models_and_whole_notebooks(cluster, laptop, kernel):
    kernel.ok("from jupyter_gpu_lab import load, report, runs\nrate = 0.5")
    kernel.ok(
        "%%submit --wait --as job --tag far\nmodel = {'weights': bytes(range(256)) * 9000}\n"
        "for step in range(3):\n    report(step=step, loss=rate / (step + 1))\nscore = 7"
    )
    [row] = kernel.value("runs(tag='far')[['rate', 'score', 'loss.last']].values.tolist()")
    assert row == pytest.approx([0.5, 7, 0.5 / 3])
    assert kernel.value("load(job.keep('far', 'model')) == model")

    kernel.ok(
        "%%submit --ssh cluster --search x=0.0:1.0 --trials 5 --minimize loss --as search\n"
        "loss = (x - rate) ** 2"
    )
    kernel.ok("search.wait()\nsearch.pull()")
    assert kernel.value("bool(loss == search.table()['loss'].min() == (x - rate) ** 2)")

    cells = [new_code_cell("n = 1", metadata={"tags": ["parameters"]}), new_code_cell("m = n * 2")]
    laptop.write("whole.ipynb", nbformat.writes(new_notebook(cells=cells)))
    kernel.ok("%submit whole.ipynb --set n=21 --wait --as whole")
    assert kernel.value("whole.result()['m']") == 42
    assert kernel.value("runs(notebook='whole')['notebook'].tolist()") == ["whole.ipynb"]
    copy = laptop.home / "jobs" / kernel.value("whole.id") / "tasks/0/files/whole.ipynb"
    assert nbformat.read(copy, 4).cells[-1].execution_count == 3


def test_blobs_that_were_deleted_there_are_sent_again_even_an_empty_one(kernel):
    for number in (1, 2):
        kernel.ok(f"import numpy\ndata = numpy.full(2**20, {number})")
        kernel.ok("%%submit --wait\nanswer = int(data[-1])")
        assert kernel.value("answer") == number
        kernel.ok("%jobs rm --all")
