"""`gpulab connect` with no --python, from a small environment. Hosts use this machine's index."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from support.harness import REPO

pytestmark = [pytest.mark.slow, pytest.mark.long]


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


def test_an_environment_is_built_and_kept_in_step(bed, wheels):
    laptop, host = bed.laptop, bed.server
    folder, private, public = laptop.root / "venv", laptop.root / "wheels", bed.root / "public"
    python, native = folder / "bin/python", f"py3-none-linux_{os.uname().machine}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
    [packages] = folder.glob("lib/*/site-packages")
    [about] = {f.locate().parent for f in metadata.files("jupyter-gpu-lab") if f.name == "METADATA"}
    shutil.copytree(about, packages / about.name)
    (packages / "ours.pth").write_text(str(REPO))

    def install(*words):
        pip(
            "--python",
            python,
            "install",
            "-q",
            "--no-index",
            "--no-deps",
            "--force-reinstall",
            "-f",
            private,
            *words,
        )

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


def test_what_jobs_need_goes_beside_a_bare_environment(bed, wheels):
    host = bed.add_host("bare")
    [packages] = host.python.parents[1].glob("lib/*/site-packages")
    (packages / "libraries.pth").unlink()
    use_index(host, wheels)
    shown = host.connect()
    print(shown)
    assert "Installing beside it" in shown and "Not on bare" in shown and "is ready" in shown
    assert not list(packages.iterdir())
