"""`gpulab connect` with no --python, from a small environment. Hosts use this machine's index."""

import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from importlib import metadata

import pytest
from support.harness import REPO, eventually

pytestmark = [pytest.mark.slow, pytest.mark.long]

LOOK = "import mine; print(mine.word)"
LINE = """
class Line:
    slope = 0
    def error(self, points):
        return sum((self.slope * x - y) ** 2 for x, y in points)
"""
FIT = """
%load_ext jupyter_gpu_lab
import sys, line
model, points = line.Line(), [(1, 3), (2, 6)]
train = "prefix = sys.prefix\\nfor x, y in points * 99: model.slope -= (model.slope * x - y) / 4"
get_ipython().run_cell_magic("submit", "--ssh server --wait", train)
print(round(model.error(points), 3), "/ssh/python3" in prefix)
"""


def make_wheel(folder, name, version, source="", requires=None, tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    path, about = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = f"Requires-Dist: {requires}\n" if requires else ""
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{about}/RECORD", "")
    return path


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", *map(str, words)], check=True, timeout=1200)


@pytest.fixture(scope="module")
def wheels(bed):
    """Our own requirements, so that the hosts need no other index."""
    folder = bed.root / "wheels"
    ours = [each for each in metadata.requires("jupyter-gpu-lab") if "extra ==" not in each]
    ours = [each for each in ours if not each.startswith(("jupyter-server", "tensorboard"))]
    pip("download", "-qq", "--dest", folder, *ours, "packaging", "pip", "ipykernel")
    return folder


def use_index(host, *folders):
    with open(host.private / ".profile", "a") as profile:
        links = " ".join(map(str, folders))
        print(
            f"export PIP_CONFIG_FILE={os.devnull} PIP_NO_INDEX=1 PIP_FIND_LINKS='{links}'",
            file=profile,
        )


def make_environment(folder):
    """With this package as an editable install, and nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
    [packages] = folder.glob("lib/*/site-packages")
    [about] = {f.locate().parent for f in metadata.files("jupyter-gpu-lab") if f.name == "METADATA"}
    shutil.copytree(about, packages / about.name)
    (packages / "ours.pth").write_text(str(REPO))


def install_into(folder, wheels, *words):
    exactly = ["--no-index", "--no-deps", "--force-reinstall"]
    pip("--python", folder / "bin/python", "install", "-q", *exactly, "-f", wheels, *words)


def test_an_environment_is_built_and_kept_in_step(bed, wheels):
    laptop, host = bed.laptop, bed.server
    folder, private, public = laptop.root / "venv", laptop.root / "wheels", bed.root / "public"
    python, native = folder / "bin/python", f"py3-none-linux_{os.uname().machine}"
    make_environment(folder)
    install = partial(install_into, folder, private)

    def there(expression):
        code = f"from jupyter_gpu_lab.ssh.far import Far; print(Far('server').call('builtins:eval', {expression!r}))"
        return laptop.ok(python, "-c", code)

    def connect():
        status, shown = host.at_terminal(python, "-m", "jupyter_gpu_lab.cli", "connect", "server")
        print(shown)
        return status, shown

    # The laptop's build has no kernels. The index also has a stranger's package named `mine`.
    make_wheel(private, "engine", "1.0+cpu", "build = 'cpu'", tag=native)
    make_wheel(public, "engine", "1.0", "from kernels import build", "kernels", tag=native)
    make_wheel(public, "engine", "2.0", "build = 'too new'", tag=native)
    make_wheel(public, "kernels", "3.0", "build = 'gpu'")
    make_wheel(public, "mine", "1.0", "word = 'stranger'")
    make_wheel(private, "company", "1.0", "word = 'private index'")
    make_wheel(private, "native", "1.0", tag=native)
    mine = make_wheel(private, "mine", "1.0", "word = 'first'", "jupyter-gpu-lab")
    names = [path.name.partition("-")[0] for path in wheels.iterdir()]
    install("-f", wheels, *names, "engine", "company", "native", mine)

    use_index(host, bed.root / "nothing")
    status, shown = connect()
    assert status and "pip cannot install what jobs need" in shown
    use_index(host, wheels, public)
    status, shown = connect()
    assert status == 0 and "Left out native" in shown and "Left out company" not in shown
    words = "[__import__('engine').build, __import__('mine').word, __import__('company').word]"
    assert there(words) == "['gpu', 'first', 'private index']"

    install(make_wheel(private, "mine", "1.0", "word = 'second'"))
    pip("--python", python, "uninstall", "-qy", "native")
    check = "from jupyter_gpu_lab.ssh import far, matching; matching.check_packages(far.Far('server'), ['mine'])"
    assert "mine (1.0 here, an older copy there)" in laptop.command(python, "-c", check).stderr
    assert "Installing 1 package" in connect()[1]
    assert there("__import__('mine').word") == "second"
    shown = connect()[1]
    assert "as before" in shown and "Installing" not in shown

    def job_that_looks(*options):
        words = ["submit", "--ssh=server", *options, "--", "python", "-c", LOOK]
        return laptop.ok(python, "-m", "jupyter_gpu_lab.cli", *words)

    def environments():
        return sorted(host.home.glob("ssh/python3*"))

    # A job that is queued keeps its packages. Its environment goes some time after it.
    go = host.cwd / "go"
    gate = ["submit", "--ssh=server", "--", "sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done"]
    queued = job_that_looks("--after", laptop.ok(python, "-m", "jupyter_gpu_lab.cli", *gate))
    install(make_wheel(private, "mine", "1.0", "word = 'third'"))
    assert "keep its packages for 2 unfinished jobs" in connect()[1]
    assert job_that_looks("--wait") == "third"
    first, second = environments()
    assert str(second) in (second / "bin/ipython").read_text()
    assert "as before" in connect()[1] and first.exists()
    go.touch()
    eventually(lambda: laptop.gpulab("logs", queued).stdout == "second\n")
    eventually(lambda: {job["state"] for job in host.jobs()} == {"completed"})
    assert "as before" in connect()[1] and environments() == [second]

    # A model is trained there, and scores here.
    make_wheel(public, "line", "1.0", LINE, tag=native)
    install("-f", public, "line")
    assert "Copying" not in connect()[1]
    assert laptop.ok(python, "-m", "IPython", laptop.write("fit.ipy", FIT)).endswith("0.0 True")

    # A host that has a match of its own gets no environment of ours.
    other = bed.add_host("matching")
    shutil.rmtree(other.python.parents[1])
    make_environment(other.python.parents[1])
    pip("--python", python, "uninstall", "-qy", "mine")
    theirs = partial(install_into, other.python.parents[1], private)
    theirs("-f", wheels, "-f", public, *names, "engine==1.0", "company", "line")
    (other.private / ".conda").mkdir()
    (other.private / ".conda/environments.txt").write_text(f"/gone\n{other.python.parents[1]}\n")
    status, shown = other.at_terminal(python, "-m", "jupyter_gpu_lab.cli", "connect", "matching")
    assert status == 0 and f"at {other.python}" in shown and "Installing" not in shown, shown
    assert not list(other.home.glob("ssh/python3*"))


def test_what_jobs_need_goes_beside_a_bare_environment(bed, wheels):
    host = bed.add_host("bare")
    [packages] = host.python.parents[1].glob("lib/*/site-packages")
    (packages / "libraries.pth").unlink()
    use_index(host, wheels)
    shown = host.connect()
    print(shown)
    assert "Installing beside it" in shown and "Not on bare" in shown and "is ready" in shown
    assert not list(packages.iterdir())
