"""The built-in templates and the examples, run for real."""

import ast
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from conftest import missing
from support.harness import BIN, REPO, TORCH, eventually

from jupyter_gpu_lab.gpus.devices import visible_devices

pytestmark = pytest.mark.slow


@pytest.fixture
def mpi_program(anywhere):
    """Builds ./sum. Debian's mpicc comes with the launcher, and the headers in another package."""
    needs = "needs Debian's openmpi-bin and libopenmpi-dev"
    if not shutil.which("mpicc", path=anywhere.environment["PATH"]):
        missing(needs)
    built = anywhere.command("mpicc", "-o", "sum", anywhere.write("sum.c", SUM))
    if built.returncode:
        missing(f"{needs}: {built.stderr}")


def with_nvcc(workspace):
    if not (nvcc := shutil.which("nvcc")):
        missing("needs nvcc")
    workspace.environment["PATH"] += f":{Path(nvcc).parent}"


def test_shell(anywhere):
    kernel = anywhere.kernel()
    ran = kernel.ok(
        "%%submit --wait --template shell -N 2 'a b'\nfalse; echo \"$1\" {{ x }} $LINENO"
    )
    assert ran.stdout == "a b {{ x }} 2\n"
    assert (
        kernel.ok("%%submit --wait --template shell\n#!/usr/bin/env python3\nprint(1)").stdout
        == "1\n"
    )
    assert "status 3" in kernel.refused("%%submit --wait --template shell\nexit 3")


def test_sbatch_honours_the_files_directives(slurm):
    slurm.write("logs/keep", "")
    text = """#!/bin/bash
#SBATCH --job-name=old --time=7 -p short
#SBATCH --nodes=2 --ntasks=3 --gres=gpu:1
#SBATCH --array=3,5 --export=COLOUR=red
#SBATCH -o logs/%x-%2a.out -e logs/%a.err
echo $SLURM_ARRAY_TASK_ID $1 $COLOUR ${SECRET:-none} $SLURM_GPUS_ON_NODE $SLURM_SUBMIT_DIR
srun hostname | sort | xargs; squeue -h -j $SLURM_JOB_ID -o '%l %P' | head -1; echo oh >&2
"""
    slurm.write("job.sh", text.replace("\n", "\r\n"))
    slurm.environment["SECRET"] = "1"
    done = slurm.gpulab("submit", "--wait", "--template", "sbatch", "-p", "gpu", "job.sh", "word")
    assert done.returncode == 0, done.stderr
    for index in (3, 5):
        expected = f"{index} word red none 1 {slurm.cwd}\nnode1 node1 node2\n7:00 gpu\n"
        assert (slurm.cwd / f"logs/old-0{index}.out").read_text() == expected
        assert (slurm.cwd / f"logs/{index}.err").read_text() == "oh\n"
    assert "node1 node1 node2" in slurm.gpulab("logs", slurm.jobs()[0]["id"]).stdout
    failing = slurm.write("bad.sh", "#SBATCH -o out\nexit 4")
    assert "status 4" in slurm.gpulab("submit", "--wait", "--template", "sbatch", failing).stderr


def test_git(slurm):
    slurm.write("repo/requirements.txt", "./tiny-1-py3-none-any.whl")
    with zipfile.ZipFile(slurm.cwd / "repo/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "N = 7")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    def git(*words):
        author = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
        return slurm.ok("git", "-C", "repo", *author, *words)

    git("init", "-b", "old")
    for word in ("first", "second"):
        slurm.write(
            "repo/run.py", f"import sys, tiny, psutil; print('{word}', tiny.N, sys.argv[1])"
        )
        git("add", ".")
        git("commit", "-m", word)
        git("switch", "-C", "new")
    words = ["submit", "--wait", "--template", "git", "--set", f"url=file://{slurm.cwd}/repo"]
    done = slurm.gpulab(*words, "--set", "revision=old", "--", "python", "run.py", "a b")
    assert done.stdout == "first 7 a b\n", done.stderr
    (record,) = slurm.home.glob("jobs/*/tasks/0/files/commit")
    assert (
        record.read_text().strip() == git("rev-parse", "old")
        and git("rev-parse", "old") in done.stderr
    )
    assert slurm.command(BIN / "python", "-c", "import tiny").returncode == 1
    assert (
        "no branch, tag or commit --x"
        in slurm.gpulab(*words, "--set", "revision=--x", "true").stderr
    )


SUM = """#include <mpi.h>
#include <stdio.h>
int main() {
  int rank, total; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d\\n", total); return MPI_Finalize();
}"""


def test_mpi(anywhere, mpi_program):
    anywhere.environment |= dict.fromkeys(
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"], "1"
    )
    kernel, line = anywhere.kernel(), "submit --wait --template mpi -N 2 --nproc-per-node 2"
    assert kernel.ok(f"%{line} -- ./sum").stdout == "6\n"
    kernel.ok("import socket, sys, numpy as np; values = np.arange(8.0); total = np.zeros(2)")
    ran = kernel.run(f"""%%{line} --as run
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Allreduce(values.reshape(4, 2)[world.rank], total)
hosts = set(world.allgather(socket.gethostname()))""")
    assert not ran.error, (ran.evalue, kernel.value("[run.logs(rank) for rank in range(4)]"))
    assert kernel.value("(total.tolist(), len(hosts))") == ([12, 16], 2 if anywhere.user else 1)
    assert "'world' (mpi4py.MPI)" in ran.stderr and not kernel.value("'mpi4py.MPI' in sys.modules")
    failing = "from mpi4py import MPI\n1 / (MPI.COMM_WORLD.rank - 3); MPI.COMM_WORLD.barrier()"
    assert kernel.run(f"%%{line}\n{failing}").error == "ZeroDivisionError"
    eventually(lambda: not anywhere.processes())


ROLES = """
import json, os, socket, sys, time
config = json.loads(os.environ["TF_CONFIG"])
def place(role, index):
    host, port = config["cluster"][role][index].split(":")
    return host, int(port)
if config["task"]["type"] == "ps":
    server = socket.create_server(("", place("ps", 0)[1]))
    while True:
        server.accept()[0].sendall(socket.gethostname().encode())
while (link := socket.socket()).connect_ex(place("ps", 0)):
    time.sleep(0.1)
print(repr((config, link.recv(99).decode(), sys.argv[1:])))
"""


def test_tensorflow_roles_and_addresses(slurm):
    slurm.write("train.py", ROLES)
    kernel = slurm.kernel()
    line = "submit --wait --as run --template tensorflow -N 2 --nproc-per-node 2 --set parameter_servers=1"
    kernel.ok(f"%{line} --set host_flags=yes train.py -v")
    config, server, words = ast.literal_eval(kernel.value("run.logs(2)"))
    workers, servers = config["cluster"]["worker"], config["cluster"]["ps"]
    assert [each.split(":")[0] for each in workers + servers] == [
        "node1",
        "node1",
        "node2",
        "node2",
    ]
    assert (config["task"], server) == ({"type": "worker", "index": 2}, "node2")
    hosts = [f"--ps_hosts={servers[0]}", f"--worker_hosts={','.join(workers)}"]
    assert words == [*hosts, "--job_name=worker", "--task_index=2", "-v"]
    kernel.ok(
        f"%%{line} --set chief=true -o config{ROLES}if config['task']['type'] != 'chief': time.sleep(999)"
    )
    assert kernel.value("config['task']") == {"type": "chief", "index": 0}
    assert "no rank for a worker" in kernel.refused(f"%{line} --set parameter_servers=4 train.py")
    eventually(lambda: not slurm.processes())


def test_cuda_names_the_cells_line_and_never_hides_an_error(local):
    with_nvcc(local)
    kernel, line = local.kernel(), "%%submit --wait --template cuda\n"
    ran = kernel.run(line + "int main() {\n  return nothing;\n}")
    assert ran.error and 'source.cu(3): error: identifier "nothing" is undefined' in ran.stderr
    ran = kernel.run(line + "__global__ void f(int *p) { *p = 1; }\nint main() { f<<<1, 1>>>(0); }")
    assert ran.error
    assert ("illegal memory access" if visible_devices() else "no CUDA device") in ran.stderr


def test_the_site_examples_reach_slurm(slurm):
    """With stand-ins for the applications, which print how they were called."""
    for name in ("mapdl", "comsol", "caffe", "python", "neon"):
        slurm.write(f"apps/{name}", '#!/bin/sh\nprintf \'%s|\' "$SLURMD_NODENAME" "$@"').chmod(
            0o755
        )
    slurm.environment["MODULEPATH"] = str(slurm.cwd / "modules")
    data, jobs = slurm.write("my $model", ""), []
    for path in (REPO / "examples/templates").glob("*.toml"):
        slurm.write(f"modules/{path.stem}", f"#%Module\nprepend-path PATH {slurm.cwd}/apps\n")
        template = slurm.write(path.name, path.read_text())
        jobs.append(slurm.submit("--template", template, data.name))
    assert len(jobs) == 6
    for job in jobs:
        done = slurm.gpulab("logs", "--follow", job)
        assert (
            done.returncode == 0 and done.stdout.startswith("node") and f"|{data}|" in done.stdout
        )


def test_one_user_publishes_and_another_runs(slurm):
    (shared := slurm.root / "shared").mkdir()
    shared.chmod(0o1777)
    slurm.configure(template_folders=[str(shared)])
    job = slurm.submit("-t", "3m", "--", "id", "-un")
    slurm.ok("gpulab", "templates", "save", "who", job)
    assert slurm.gpulab("templates", "publish", "who").stdout == f"{shared}/who.toml\n"
    (shared / "shell.toml").write_text("script = 'echo not the built-in one'")

    slurm.root.chmod(0o755)
    (root := slurm.root / "other").mkdir()
    other = type(slurm)(root, "slurm", "gpulab2")
    other.configure(template_folders=[str(shared)])
    assert other.gpulab("submit", "--wait", "--template", "who").stdout == "gpulab2\n"
    listed = {each["name"]: each for each in json.loads(other.gpulab("templates", "--json").stdout)}
    assert (listed["who"]["owner"], listed["shell"]["place"]) == ("gpulab1", "built in")
    assert "another user's" in other.gpulab("templates", "publish", "who").stderr


@pytest.mark.parametrize("lesson", sorted(os.listdir(REPO / "examples/course")))
def test_the_course(slurm, lesson):
    cells = json.loads((REPO / "examples/course" / lesson).read_text())["cells"]
    if is_cuda := "cuda" in lesson:
        with_nvcc(slurm)
    kernel = slurm.kernel(load=False, imported=() if is_cuda else TORCH)
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        last = (kernel.run if is_cuda else kernel.ok)("".join(cell["source"]))
    if is_cuda:  # the test cluster's GPUs are placeholders
        assert "It compiled, but" in last.stderr or last.stdout == "999 squared is 998001\n"
    else:
        assert int(last.stdout.split("Accuracy: ")[1].strip("%\n")) > 85
