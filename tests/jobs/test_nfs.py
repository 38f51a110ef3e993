"""Runs on_nfs.py on a cluster with real NFS and cgroups, for each version of NFS."""

import os
import platform
import subprocess
import sys

import pytest
from conftest import missing
from support import second_device
from support.harness import CLUSTER_CONF, REPO

pytestmark = pytest.mark.slow

# What differs between the versions is caching, locks and how a quota is reported.
OF_EACH_VERSION = "main_job or quick or lock or at_its_quota or output_shows"


@pytest.mark.parametrize(
    ("version", "which"),
    [
        pytest.param("4.2", "", marks=pytest.mark.xdist_group("nfs4"), id="4.2"),
        pytest.param("3", OF_EACH_VERSION, marks=pytest.mark.xdist_group("nfs3"), id="3, in part"),
        pytest.param("3", f"not ({OF_EACH_VERSION})", marks=pytest.mark.long, id="3, the rest"),
    ],
)
def test_on_nfs(pytestconfig, version, which):
    """It uses the test cluster's packages and not the cluster, so it holds up no other test."""
    if os.geteuid() or not CLUSTER_CONF.exists():
        missing("needs root and the test cluster's packages: run `sudo make test CLUSTER=1`")
    if platform.machine() != "x86_64":
        missing("needs User-mode Linux, which Debian has only for amd64")
    inner = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", which]
    if pytestconfig.getoption("--long"):
        second_device.built()  # here, where compiling is quick
        inner.append("--long")
    argv = [REPO / "tools/nfs-cluster", version, sys.executable, *inner, "tests/jobs/on_nfs.py"]
    done = subprocess.run(argv, cwd=REPO, capture_output=True, text=True, timeout=1600)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
