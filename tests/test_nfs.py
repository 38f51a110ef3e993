"""Runs on_nfs.py on a cluster with real NFS and cgroups, for each version of NFS."""

import platform
import subprocess
import sys

import pytest
from conftest import missing
from harness import REPO

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


@pytest.mark.parametrize("version", ["3", "4.2"])
def test_on_nfs(cluster_is_up, version):
    if platform.machine() != "x86_64":
        missing("needs User-mode Linux, which Debian has only for amd64")
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "tests/on_nfs.py",
    ]
    argv = [REPO / "tools/nfs-cluster", version, *inner]
    done = subprocess.run(argv, cwd=REPO, capture_output=True, text=True, timeout=1600)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
