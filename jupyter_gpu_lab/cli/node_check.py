"""The part of `gpulab doctor` that runs a short job, to see the job folder as a node does."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..config import GpuLab, hub_session
from ..jobs.options.request import Options
from ..jobs.options.site import site_for
from ..schedulers.environment import environment_for_job
from ..schedulers.slurm import commands as slurm
from ..schedulers.slurm import sbatch
from ..store import nfs
from ..store.files import FILE_DELAY
from ..store.records import Spec

# Run by sh on a node, where our Python may not exist. Its arguments are data, never code.
_ON_NODE = """\
echo "node=$(hostname)"
test -r "$1/witness" && echo home=yes
fault=$( (echo seen >"$1/from-node") 2>&1) && echo writes=yes || echo "fault=${fault##*: }"
test -d "$2" && echo cwd=yes
"$3" -P -c 'import sys; print("python=" + sys.version.split()[0], flush=True)
import jupyter_gpu_lab.runner.cell; print("package=yes")' 2>/dev/null
true
"""
_ONLY_FOR_A_BATCH = (
    "--open-mode",
    "--no-requeue",
    "--mail-",
    "--hold",
    "--kill-on",
    "--ignore-pbs",
)
_SHARED = "a file system that the nodes share"
_SLOW_SECONDS = 5


class Finding(NamedTuple):
    check: str
    ok: bool
    message: str


def examine_node(settings: GpuLab, options: Options, timeout: int) -> Iterator[Finding]:
    """The job starts from the user's defaults, since a site may refuse any other."""
    session = hub_session()  # from its container, a job starts in the host's Python
    python = (session and session.host_python) or sys.executable
    with tempfile.TemporaryDirectory(dir=settings.home_path, prefix=".doctor") as name:
        folder = Path(name)
        (folder / "witness").touch()
        argv = [*_srun(settings, options, timeout), "/bin/sh", "-c", _ON_NODE, "sh"]
        nfs.exists(folder / "from-node")  # NFS remembers this miss, as it does a job's
        output = slurm.run([*argv, name, os.getcwd(), python], timeout + 120, environment_for_job())
        seen = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
        yield from _sights(seen, settings.home_path, python)
        if "home" in seen:
            yield _writing(seen, settings.home_path)
        if "writes" in seen:
            yield _lag(folder / "from-node")


def _srun(settings: GpuLab, options: Options, timeout: int) -> list[str]:
    resources = replace(options.resources(), nodes=1, ranks_per_node=1, seconds=120)
    site = site_for(resources, settings, "slurm")
    spec = Spec(
        "command", "gpulab-doctor", "slurm", resources, cwd="/", python="", created=0, site=site
    )
    asked = [each for each in sbatch.options_for(spec) if not each.startswith(_ONLY_FOR_A_BATCH)]
    return ["srun", *asked, *site.srun, f"--immediate={max(timeout, 1)}", "--chdir=/"]


def _sights(seen: dict[str, str], home: Path, python: str) -> Iterator[Finding]:
    node, version = seen.get("node", "the node"), sys.version.split()[0]
    same_python = seen.get("python", "").rpartition(".")[0] == version.rpartition(".")[0]
    is_hosts_python = python != sys.executable  # which need not be the version of the kernel's

    def finding(check: str, ok: bool, what: object, remedy: str) -> Finding:
        words = f"{node} sees {what}" if ok else f"{node} does not see {what}. {remedy}"
        return Finding(f"{check} on nodes", ok, words)

    yield finding("job folder", "home" in seen, home, f"Point GPULAB_HOME at {_SHARED}.")
    yield finding("working directory", "cwd" in seen, os.getcwd(), f"Keep notebooks on {_SHARED}.")
    yield finding(
        "Python",
        same_python or (is_hosts_python and "python" in seen),
        f"Python {version} at {python}",
        f"Make the kernel's environment on {_SHARED}.",
    )
    yield finding("package", "package" in seen, "jupyter-gpu-lab", f"Install it on {_SHARED}.")


def _writing(seen: dict[str, str], home: Path) -> Finding:
    node = seen.get("node", "the node")
    if "writes" in seen:
        return Finding("writing from nodes", True, f"{node} can write in {home}")
    return Finding(
        "writing from nodes",
        False,
        f"{node} cannot write in {home} ({seen.get('fault', 'no reason given')}). "
        "Point GPULAB_HOME at the site's scratch or project space.",
    )


def _lag(path: Path) -> Finding:
    began = time.monotonic()
    shown = nfs.exists(path)
    while not shown and time.monotonic() < began + FILE_DELAY:
        time.sleep(0.1)
        shown = nfs.exists(path)
    lag = time.monotonic() - began
    if shown and lag < _SLOW_SECONDS:
        return Finding("lag", True, f"what a node wrote showed here {lag:.1f} s after its job")
    took = f"took {lag:.0f} s to show here" if shown else f"did not show here in {lag:.0f} s"
    return Finding(
        "lag",
        False,
        f"What a node wrote {took}, so jobs will seem slow. Point GPULAB_HOME at another file "
        "system, or ask your admins about its caching (NFS's nocto and actimeo).",
    )
