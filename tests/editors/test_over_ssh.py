"""Files, GPUs and boards of jobs on another machine, from a laptop that has nothing of Linux's."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.harness import RESET, Driver, eventually
from support.lab import BASE, Server, until
from support.not_linux import take_linux_from

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.xdist_group(__name__)]

LOG = """
import os
from tensorboard.summary import Writer
def log(value):
    writer.add_scalar("loss", value, value); writer.flush()
"""


@pytest.fixture(scope="module")
def laptop(bed):
    take_linux_from(bed.laptop)
    bed.laptop.environment["LAPTOP_SECRET"] = "hunter2"
    driver = Driver(bed.server)
    driver.use(42)
    with open(bed.server.private / ".profile", "a") as profile:
        print(f"export LD_LIBRARY_PATH={driver.folder} NVML_SCRIPT={driver.folder}", file=profile)
    bed.server.trust_key()
    bed.server.connect()
    return bed.laptop


@pytest.fixture(scope="module")
def shared_kernel(laptop):
    return laptop.kernel()


@pytest.fixture(scope="module")
def server(laptop):
    return Server(laptop)


class Project:
    def __init__(self, laptop, kernel, name):
        self.laptop, self.kernel, self.name, self.here = laptop, kernel, name, laptop.cwd / name
        self.write("config.txt", "one")
        kernel.ok(f"{RESET}import os\nfrom pathlib import Path\nos.chdir({str(self.here)!r})")

    def write(self, name, text):
        return self.laptop.write(f"{self.name}/{name}", text)

    def run(self, code, options="--files --wait"):
        return self.kernel.ok(f"%%submit --ssh server --as job {options}\n{code}")

    def fetch(self, paths=""):
        return self.kernel.ok(f"%jobs fetch job {paths}").said

    @property
    def there(self):
        return Path(self.kernel.value("job._stored.spec.cwd"))


@pytest.fixture
def project(laptop, shared_kernel, request):
    return Project(laptop, shared_kernel, request.node.name[-30:])


def test_small_files_go_and_stay_up_to_date(project):
    for name in (".env", "data/rows.csv", "old.txt", "a b/$(é).txt"):
        project.write(name, "x")
    project.write(".gitignore", "data/\n")
    project.write("run.sh", "#!/bin/sh\necho ran").chmod(0o755)
    assert "Would keep run.sh" in project.run("pass", "--files --dry-run").said
    look = "seen = {str(p): p.read_text() for p in Path().rglob('*') if p.is_file()}"
    ran = project.run(
        f"{look}; status = os.system('./run.sh'); secret = os.getenv('LAPTOP_SECRET')"
    )
    assert f"run in server:{project.there}" in ran.said and ".env (may hold secrets)" in ran.said
    names = ["a b/$(é).txt", "config.txt", "old.txt", "run.sh"]
    assert project.kernel.value("(sorted(seen), status, secret)") == (names, 0, None)

    project.write("config.txt", "two")
    (project.here / "old.txt").unlink()
    assert "older copy: config.txt, old.txt" in project.run(until("go"), "").stderr
    eventually(lambda: project.kernel.value("str(job.state)") == "running")
    ran = project.run(f"{look}; Path('go').touch()")
    assert "Sent 1 file" in ran.said and "Unfinished jobs share that folder" in ran.stderr
    assert project.kernel.value("(seen['config.txt'], 'old.txt' in seen)") == ("two", False)


def test_a_queued_job_does_not_see_a_later_edit(project):
    kernel, read = project.kernel, "seen = Path('config.txt').read_text()"
    for name in ("own_module.py", "README.md"):
        project.write(name, "N = 1")
    kernel.ok("import own_module")
    project.run(until("go"), "--files")
    kernel.ok("gate = job")
    project.run(read, "--after gate")
    kernel.ok("queued = job")

    for name in ("own_module.py", "README.md", "new.txt"):
        project.write(name, "N = 2")
    assert "Sent 3 files" in project.run("own_module.N").said
    project.write("train.py", "print(1)")
    kernel.ok("%submit --ssh server --files --after gate --as script train.py")
    project.write("train.py", "print(2)")
    assert kernel.ok("%submit --ssh server --files --wait train.py").stdout == "2\n"
    project.write("config.txt", "two")
    before = project.laptop.folders()
    words = kernel.refused(f"%%submit --ssh server --files\n{read}")
    assert "change config.txt" in words and kernel.value("queued.id") in words
    assert project.laptop.folders() == before
    assert (project.there / "config.txt").read_text() == "one"

    assert "Unfinished jobs share" in project.run(read, "--replace-files --wait").stderr
    assert kernel.value("seen") == "two"
    kernel.ok("%jobs cancel queued")
    (project.there / "go").touch()
    assert kernel.value("script.wait() and script.logs()") == "1\n"


def test_a_fetch_and_a_send_lose_nobodys_edits(project, bed):
    project.write("notes.txt", "mine")
    project.run(
        "os.mkdir('out'); Path('out/model.pt').write_bytes(bytes(range(256)) * 5000)\n"
        "Path('config.txt').write_text('tuned'); Path('notes.txt').write_text('the job')\n"
        "Path(os.environ['GPULAB_CHECKPOINTS']).mkdir(exist_ok=True)\n"
        "Path(os.environ['GPULAB_CHECKPOINTS'], 'last').write_text('3')"
    )
    job = project.kernel.value("job.id")
    project.write("notes.txt", "edited")
    assert f"beside them: notes.{job}.txt" in project.fetch()
    names = ("config.txt", "notes.txt", f"notes.{job}.txt", f"{job}/tasks/0/checkpoints/last")
    assert [(project.here / n).read_text() for n in names] == ["tuned", "edited", "the job", "3"]
    assert (project.here / "out/model.pt").read_bytes() == bytes(range(256)) * 5000
    assert "Nothing new" in project.laptop.gpulab("fetch", job).stdout
    assert "has no nothing" in project.kernel.refused("%jobs fetch job nothing")
    assert "outside the job's folder" in project.kernel.refused("%jobs fetch job ../x")

    (project.there / "config.txt").write_text("by a later job")
    project.write("config.txt", "by the user")
    dataset = bed.server.write("dataset/train.csv", "all rows")
    (project.there / "data").symlink_to(dataset.parent)
    project.write("data/train.csv", "a sample")
    ran = project.run("seen = [Path(n).read_text() for n in ('config.txt', 'data/train.csv')]")
    assert project.kernel.value("seen") == ["by the user", "all rows"]
    assert "server's own data/train.csv" in ran.stderr
    assert "No file" in project.fetch()
    kept = re.search(r"config\.before-\w+\.txt", ran.stderr)[0]
    project.fetch("'*.before-*'")
    assert (project.here / kept).read_text() == "by a later job"


def test_a_fetch_goes_on_after_the_link_is_cut(project, bed):
    project.run("Path('large').write_bytes(os.urandom(30 * 2**20))", "--wait")
    wire = bed.server.wire
    cuts, before = wire.cuts, wire.sent["down"]
    wire.cut_after(20 * 2**20, "down")
    with ThreadPoolExecutor(1) as thread:
        fetching = thread.submit(project.fetch)
        eventually(lambda: wire.cuts > cuts)
        wire.mend()
        assert "Fetched 1 file" in fetching.result()
    assert wire.sent["down"] - before < 40 * 2**20
    assert (project.here / "large").read_bytes() == (project.there / "large").read_bytes()
    assert sorted(os.listdir(project.here)) == ["config.txt", "large"]


@pytest.mark.parametrize("folder", ["", "logs"])
def test_gpus_boards_and_the_sidebars_files(project, laptop, server, folder):
    kernel = project.kernel
    kernel.ok(f"%env GPULAB_BASE_URL={BASE}\n{LOG}")
    code = f"writer = Writer(os.environ['GPULAB_TENSORBOARD']); log(1)\n{until('go')}log(2)"
    project.run(f"Path('out.txt').write_text('hi'); {code}", f"--gpus 1 --tensorboard {folder}")
    job = kernel.value("job.id")
    kernel.ok("%board job")

    def curve():
        path = f"gpulab/tensorboard/data/plugin/scalars/scalars?tag=loss&run=job-{job}"
        status, points = server.request(path)
        return status == 200 and [point[2] for point in points]

    eventually(lambda: curve() == [1])
    eventually(lambda: "42%" in kernel.ok("%gpus job").said)
    assert re.match(r"server\n.*0 of 1", kernel.ok("%gpus --cluster --ssh server").said, re.S)
    (project.there / "go").touch()
    eventually(lambda: curve() == [1, 2])
    assert "out.txt" in [each["name"] for each in server.api(f"jobs/{job}/files")["files"]]
    assert server.api(f"jobs/{job}/files/work/out.txt") == "hi"
    kernel.ok("job.wait()")


def test_a_cell_keeps_its_meaning_without_linux(project, laptop):
    project.kernel.ok("os.environ['CHOSEN'] = 'yes'; rows = [1]")
    project.run("rows.append(os.environ['CHOSEN'])", "--wait")
    assert project.kernel.value("rows") == [1, "yes"]
    assert "completed" in project.kernel.ok("%jobs").said
    project.kernel.ok("root = Path.cwd(); near = 'data'; far = '/scratch/data'")
    assert "this machine is in root, and" in project.run("root, near, far", "--dry-run").said

    program = "import jupyter_gpu_lab as g\nword = lambda: hash('word')\n"
    program += "assert g.submit(word, ssh='server', wait=True).result() == word()"
    laptop.ok(sys.executable, "-c", program, env=laptop.environment | {"PYTHONHASHSEED": "7"})
