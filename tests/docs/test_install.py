"""Installed as a user would, with no Node, the package has its front end and runs the tour."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import REPO

pytestmark = pytest.mark.slow


def run(*argv, **options):
    done = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The tracked files as they stand, in a repository of their own."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=REPO).splitlines():
        if os.path.lexists(REPO / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(REPO / name, copy / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "-A"], ["commit", "-m", "test"]):
        run(*git, *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def without_node(tmp_path_factory):
    """An environment with all the system's programs but Node's."""
    folder = tmp_path_factory.mktemp("bin")
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("node", "nodejs", "npm", "npx", "corepack", "yarn"):
            (folder / program.name).symlink_to(program)
    # make sets this for lint's sake; a user's build goes without those packages.
    kept = {name: value for name, value in os.environ.items() if name != "NPM_CONFIG_INCLUDE"}
    return kept | {"PATH": str(folder)}


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_tour_runs(checkout, without_node, source, tmp_path):
    if source == "wheel":  # by way of the sdist
        run(sys.executable, "-m", "build", "--outdir", tmp_path, checkout, env=without_node)
        (target,) = tmp_path.glob("*.whl")
    else:
        target = f"git+file://{checkout}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    # The libraries are borrowed from the tests' environment. Its link to the checkout is not.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-deps", target, env=without_node)
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    extension = tmp_path / "env/share/jupyter/labextensions/jupyter-gpu-lab"
    entry = json.loads((extension / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert (extension / entry).is_file()
    assert (extension / "schemas/jupyter-gpu-lab/plugin.json").is_file()
    assert any("gpulab:submit-cell" in path.read_text() for path in extension.glob("static/*.js"))
    shutil.copy(extension / "tour.ipynb", tmp_path)  # the one that the launcher opens
    environment = {
        "PATH": f"{python.parent}:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "GPULAB_BACKEND": "local",
    }
    here = {"cwd": tmp_path, "env": environment}

    assert run(
        python, "-c", "import jupyter_gpu_lab.magics as m; print(m.__file__)", **here
    ).startswith(str(packages))
    run(python, "-m", "nbconvert", "--execute", "--inplace", "tour.ipynb", **here)
    cells = json.loads((tmp_path / "tour.ipynb").read_text())["cells"]
    printed = "".join("".join(o.get("text", "")) for cell in cells for o in cell.get("outputs", []))
    assert float(printed.split("Accuracy now: ")[1].split("%")[0]) > 90
    assert {job["state"] for job in json.loads(run("gpulab", "jobs", "--json", **here))} == {
        "completed"
    }
