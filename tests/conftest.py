import asyncio
import fcntl
import os
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.harness import CLUSTER_CONF, CLUSTER_USER, STARTUP, Workspace
from support.heavy import add_heavy_libraries

pytest.register_assert_rewrite("support.keeping", "support.faults")
runpy.run_path(str(STARTUP / "sitecustomize.py"))  # this process gains by it too

CHROMIUM_OPTIONS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # only the tests' own servers
    "--disable-gpu",
    "--disable-software-rasterizer",
    # A page lives for seconds, so optimizing its code and keeping its heap small do not pay.
    "--js-flags=--max-lazy --no-sparkplug --no-maglev --no-opt --no-flush-bytecode"
    " --initial-heap-size=256 --min-semi-space-size=64 --single-threaded-gc",
]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also the tests marked `long`")


def missing(what):
    """A part that a developer may lack, but CI must have."""
    if os.environ.get("CI"):
        pytest.fail(what)
    pytest.skip(what)


@pytest.fixture(autouse=True)
def take_turns(request):
    """Tests share the cluster, except those that disturb it, which wait to have it alone."""
    if not request.node.get_closest_marker("cluster") or not CLUSTER_CONF.exists():
        yield
        return
    request.getfixturevalue("cluster_is_up")  # first, since it takes the lock too
    with open(CLUSTER_CONF) as lock:
        alone = request.node.get_closest_marker("disruptive")
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture(scope="session")
def cluster_is_up():
    if not CLUSTER_CONF.exists() or os.geteuid() != 0:
        missing("needs root and the test cluster: run `sudo make test CLUSTER=1`")
    environment = os.environ | {"SLURM_CONF": str(CLUSTER_CONF)}
    with open(CLUSTER_CONF) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)  # or another worker's test may have stopped it
        subprocess.run(
            ["scontrol", "ping"], env=environment, check=True, capture_output=True, timeout=30
        )


def open_workspace(request, backend):
    if backend == "slurm":
        request.getfixturevalue("cluster_is_up")
    # Not under pytest's own folder, which other users cannot enter.
    root = Path(tempfile.mkdtemp(prefix="gpulab-test-"))
    workspace = Workspace(root, backend, CLUSTER_USER if backend == "slurm" else None)
    workspace.start_quickly()
    yield workspace
    workspace.close()
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def local(request):
    yield from open_workspace(request, "local")


@pytest.fixture
def heavy(local):
    """With the libraries of support/heavy-libraries.txt, for a test marked `long`."""
    return add_heavy_libraries(local)


@pytest.fixture
def slurm(request):
    yield from open_workspace(request, "slurm")


@pytest.fixture(params=["local", pytest.param("slurm", marks=pytest.mark.cluster)])
def anywhere(request):
    yield from open_workspace(request, request.param)


@pytest.fixture(scope="module")
def shared_local(request):
    yield from open_workspace(request, "local")


@pytest.fixture(scope="module")
def shared_kernel(shared_local):
    """For the tests of one file, each of which resets it."""
    return shared_local.kernel()


@pytest.fixture(scope="module")
def torch_kernel(shared_local):
    """The same, forked from a process that has imported torch."""
    return shared_local.kernel(imported=("torch", "torch._dynamo"))


@pytest.fixture(scope="module")
def shared_slurm(request):
    yield from open_workspace(request, "slurm")


@pytest.fixture(scope="module")
def bed(cluster_is_up):
    """A laptop, and hosts that it reaches by SSH, for the tests of one file."""
    from support.ssh import open_bed

    if not (os.path.exists("/usr/sbin/sshd") and shutil.which("oathtool")):
        missing("needs Debian's openssh-server, libpam-oath and oathtool")
    with open_bed() as opened:
        yield opened


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    shared_hub.clear()


@pytest.fixture(scope="session")
def browser():
    """One Chromium for each worker, and the event loop that Playwright drives it with.

    Playwright leaves that loop marked as running in this thread, where `asyncio.run` would then
    refuse to work in any later test. So the mark is there only while a test has a page.
    """
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not chromium:
        missing("needs Chromium: install Debian's chromium-headless-shell package")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_OPTIONS, chromium_sandbox=os.geteuid() != 0
        )
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield launched, loop
        asyncio._set_running_loop(loop)
        launched.close()


@pytest.fixture
def page(browser):
    """In a context of its own, so with no cookies, storage or cache of another test."""
    chromium, loop = browser
    asyncio._set_running_loop(loop)
    try:
        opened = chromium.new_page(viewport={"width": 1280, "height": 900})
        opened.set_default_timeout(90_000)
        yield opened
        for context in chromium.contexts:
            context.close()
    finally:
        asyncio._set_running_loop(None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For tests that use the package in their own process."""
    monkeypatch.setenv("GPULAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GPULAB_BACKEND", "local")
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in items:
        if {"slurm", "shared_slurm", "bed"} & set(item.fixturenames):
            item.add_marker(pytest.mark.cluster)
        if item.get_closest_marker("disruptive"):
            item.add_marker(pytest.mark.xdist_group("disruptive"))
        elif {"shared_local", "shared_slurm", "shared_hub", "bed"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))  # one worker has it

    def turn(item):
        """One worker disturbs the cluster while the others have no need of it. Groups go early."""
        marks = {mark.name for mark in item.iter_markers()}
        return "disruptive" not in marks, "cluster" in marks, "xdist_group" not in marks

    items.sort(key=turn)
