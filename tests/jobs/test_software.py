"""Container images and `--pip`."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import missing
from support.faults import stand_in
from support.harness import eventually

pytestmark = pytest.mark.slow

APPTAINER = Path("/var/tmp/gpulab-apptainer")
IMAGE = APPTAINER / "python.sif"


@pytest.fixture
def contained(slurm):
    if not IMAGE.exists():
        missing("needs Apptainer and the test image: run `sudo tools/test-image`")
    slurm.environment["PATH"] += f":{APPTAINER}/tools/bin"
    return slurm


def wheel(workspace, name, version, requires=""):
    path = workspace.cwd / "wheels" / f"{name}-{version}-py3-none-any.whl"
    path.parent.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version!r}\nclass Thing: pass")
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires.split())
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    workspace.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(path.parent)}


def test_a_cell_runs_in_an_image_on_every_node(contained):
    contained.write("helper.py", "N = 2")
    wheel(contained, "gadget", "1.0")
    assert contained.gpulab("images", "add", "bare", IMAGE).returncode == 0
    contained.environment["PYTHONHASHSEED"] = "7"
    kernel = contained.kernel()
    kernel.ok(
        "import os, sys, helper; items = [1]; os.environ['TEXT'] = '$(id) `id`'; path = sys.path[:]"
    )
    ran = kernel.ok("""%%submit --image Bare --nodes 2 --gpus 2 --pip gadget --wait --as run
import socket
items.append(helper.N); hashed = hash("word")
print(open("/etc/image-name").read().strip(), socket.gethostname(), os.getuid() > 0, os.environ["TEXT"])
gpus, version = os.environ["CUDA_VISIBLE_DEVICES"], __import__("gadget").VERSION
""")
    assert ran.stdout == "gpulab-test-image node1 True $(id) `id`\n"
    assert kernel.value("hashed == hash('word')")
    assert "gpulab-test-image node2" in kernel.value("run.logs(1)")
    assert kernel.value("(items, gpus.isdecimal(), version, path == sys.path)") == (
        [1, 2],
        True,
        "1.0",
        True,
    )
    assert (
        kernel.ok("%submit --wait --image bare -- cat /etc/image-name").stdout
        == "gpulab-test-image\n"
    )


@pytest.mark.parametrize("signals", [["--batch", "--signal=USR2"], ["--full", "--signal=TERM"]])
def test_a_signalled_cell_saves_a_checkpoint_in_an_image(contained, signals):
    kernel = contained.kernel()
    kernel.ok(f"""%%submit --image {IMAGE} --requeue 1 --as run
import time
from jupyter_gpu_lab import checkpoint
saved = checkpoint.folder() / "saved"
if not saved.exists():
    print("began")
    while not checkpoint.requested(): time.sleep(0.05)
    time.sleep(1)
    import sqlite3, xmlrpc.client  # from the image, which must still be mounted
    saved.write_text(xmlrpc.client.dumps((42,)))
    checkpoint.requeue()
found = saved.read_text()
""")
    eventually(lambda: kernel.value("run.logs()"))
    contained.ok("scancel", *signals, contained.jobs()[0]["slurm_id"])
    kernel.ok("run.wait(200)")
    assert kernel.value("run.logs()") == "began\n"
    assert "42" in kernel.value("run.result()['found']")


def test_cancel_in_an_image(contained):
    kernel = contained.kernel()
    kernel.ok(f"%%submit --image {IMAGE} --as run\nprint('began'); __import__('time').sleep(600)")
    eventually(lambda: kernel.value("run.logs()"))
    kernel.ok("run.cancel()")
    assert kernel.value("run.state.value") == "cancelled"
    eventually(lambda: not contained.processes(), 20)


def test_an_unfit_image_is_refused_before_the_queue(contained):
    kernel = contained.kernel()
    kernel.ok("import numpy; a = numpy.ones(2)")
    assert "has no numpy" in kernel.refused(f"%%submit --image {IMAGE}\na")
    contained.write("broken.sif", "not an image")
    assert "Cannot run python3 in the image" in kernel.refused("%%submit --image broken.sif\npass")

    # An image whose python3 is another version, built from a definition and fetched by no one.
    root = contained.cwd / "root"
    assert contained.command("apptainer", "build", "--sandbox", root, IMAGE).returncode == 0
    (root / "usr/bin/python3").unlink()
    contained.write("root/usr/bin/python3", "#!/bin/sh\necho 3.8").chmod(0o755)
    assert "has Python 3.8" in kernel.refused("%%submit --image root\npass")
    assert not contained.folders()


def test_managing_images(contained):
    site = contained.cwd / "site"
    contained.configure(image_folders=[str(site)])
    contained.write(
        "own.def", f"Bootstrap: localimage\nFrom: {IMAGE}\n%files\n  own.def /made-from\n"
    )
    contained.environment["APPTAINER_MKSQUASHFS_ARGS"] = "-comp lz4"  # gzip takes 15 s
    built = contained.gpulab("images", "build", "own", "own.def")
    assert built.returncode == 0, built.stderr
    assert contained.gpulab("images", "add", "shared", IMAGE, "--site").returncode == 0
    listed = json.loads(contained.gpulab("images", "--json").stdout)
    assert [(image["name"], image["owner"]) for image in listed] == [
        ("own", "personal"),
        ("shared", "site"),
    ]
    assert (
        "localimage"
        in contained.gpulab("submit", "--wait", "--image", "own", "cat", "/made-from").stdout
    )
    contained.write("junk.sif", "junk")
    for words, message in [
        (["add", "own", IMAGE], "exists"),
        (["add", "../x", IMAGE], "cannot name an image"),
        (["add", "junk", "junk.sif"], "is not an image"),
        (["rm", "shared"], "no personal image"),
    ]:
        assert message in contained.gpulab("images", *words).stderr
    assert contained.gpulab("images", "rm", "own").returncode == 0
    assert "own" not in contained.gpulab("images").stdout.split()


def test_pip_installs_once_and_never_into_the_users_environment(local):
    wheel(local, "gadget", "1.0", requires="widget xxhash")
    wheel(local, "widget", "2.0")
    kernel = local.kernel()
    cell = (
        "\nimport gadget, widget\nversions = gadget.VERSION, widget.VERSION; thing = gadget.Thing()"
    )
    ran = kernel.ok("%%submit --wait --pip 'gadget>=1'" + cell)
    assert kernel.value("versions") == ("1.0", "2.0") and "Installing" in ran.said
    assert "'thing' (ModuleNotFoundError" in ran.stderr
    assert kernel.run("import gadget").error == "ModuleNotFoundError"
    (local.cwd / "needs.txt").write_bytes("# ours\r\nGadget >= 1\r\n".encode("utf-16"))
    assert "Installing" not in kernel.ok("%%submit --wait --pip needs.txt" + cell).said
    (folder,) = local.home.glob("site-packages/*")
    assert not list(folder.glob("xxhash*"))
    assert "No matching distribution" in kernel.refused("%%submit --pip nothing-like-it\npass")
    assert len(local.folders()) == 2


# A build backend with no dependencies, which puts gadget.py in a wheel.
BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/gadget-1-py3-none-any.whl", "w") as archive:
        archive.write("gadget.py")
        archive.writestr("gadget-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: gadget\\nVersion: 1\\n")
        archive.writestr("gadget-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        archive.writestr("gadget-1.dist-info/RECORD", "")
    return "gadget-1-py3-none-any.whl"
"""


def test_pip_follows_an_edited_package_and_a_constraints_file(local):
    wheel(local, "widget", "1.0")
    wheel(local, "widget", "2.0")
    local.write("own/backend.py", BACKEND)
    local.write(
        "own/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    local.write("lists/needs.txt", "-c pins.txt\nwidget\n./own")
    show = [sys.executable, "-c", "import gadget, widget; print(gadget.N, widget.VERSION)"]
    for n in (1, 2):
        local.write("own/gadget.py", f"N = {n}")
        local.write("lists/pins.txt", f"widget=={n}.0")
        done = local.gpulab("submit", "--wait", "--pip", "lists/needs.txt", "--", *show)
        assert done.stdout == f"{n} {n}.0\n", done.stderr
    shutil.rmtree(local.home / "site-packages")
    again = local.ok("gpulab", "rerun", local.folders()[0].name)
    assert "are gone" in local.gpulab("logs", "--follow", again).stderr


@pytest.mark.long
def test_an_apptainer_with_its_own_squashfuse_keeps_the_checkpoint(contained):
    """Its makers' packages have one under libexec, which it runs in place of ours on PATH."""
    copy = contained.root / "apptainer"
    subprocess.run(["cp", "-a", APPTAINER / "tools", copy], check=True, timeout=120)
    (copy / "libexec/apptainer/bin/squashfuse_ll").symlink_to(copy / "bin/squashfuse_ll")
    contained.environment["PATH"] = f"{copy}/bin:{contained.environment['PATH']}"
    test_a_signalled_cell_saves_a_checkpoint_in_an_image(contained, ["--full", "--signal=TERM"])


@pytest.mark.parametrize(
    ("variables", "flag"),
    [({"ROCR_VISIBLE_DEVICES": "1"}, "--rocm"), ({"CUDA_VISIBLE_DEVICES": "1"}, "--nv")],
)
def test_an_image_gets_its_vendors_gpus(contained, variables, flag):
    ((name, value),) = variables.items()
    only_ours = f"unset CUDA_VISIBLE_DEVICES; export {name}={value}"
    contained.write("modules/gpu/1", f"#%Module\nputs stdout {{{only_ours};}}\n")
    stand_in(
        contained,
        "apptainer",
        f'echo "$@" >>{contained.cwd}/calls; exec {APPTAINER}/tools/bin/apptainer "$@"',
    )
    contained.environment["MODULEPATH"] = str(contained.cwd / "modules")
    done = contained.gpulab(
        "submit", "--wait", "-G1", "--module", "gpu/1", "--image", IMAGE, "printenv", name
    )
    assert done.stdout == "1\n" and flag in (contained.cwd / "calls").read_text().split(), (
        done.stderr
    )
