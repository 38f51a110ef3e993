"""`gpulab doctor`: checks what jobs depend on, and says how to mend what is wrong."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..config import GpuLab, hub_session, load_settings
from ..errors import GpulabError, SchedulerError
from ..gpus.devices import visible_devices
from ..jobs.defaults import with_settings
from ..jobs.options import Options
from ..resources import count_of
from ..schedulers.choice import choose_backend
from ..schedulers.environment import environment_for_job
from ..schedulers.slurm import commands as slurm
from ..schedulers.slurm.scheduler import Slurm
from ..store.files import make_folder

# Run by sh on a node, where our Python may not exist. Its arguments are data, never code.
_ON_NODE = """\
echo "node=$(hostname)"
test -r "$1" && test -w "${1%/*}" && echo home=yes
test -d "$2" && echo cwd=yes
"$3" -P -c 'import sys; print("python=" + sys.version.split()[0], flush=True)
import jupyter_gpu_lab.runner.cell; print("package=yes")' 2>/dev/null
true
"""


class Finding(NamedTuple):
    check: str
    ok: bool
    message: str


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check the scheduler and the compute nodes")
    parser.set_defaults(run=_run)
    for flags in (("-p", "--partition"), ("-A", "--account"), ("-q", "--qos")):
        parser.add_argument(*flags, help="for the test job")
    parser.add_argument("--timeout", type=int, default=60, help="seconds to wait for a node")
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--hub",
        type=Path,
        nargs="?",
        const=Path("jupyterhub_config.py"),
        metavar="CONFIG",
        help="check a JupyterHub instead, as the account that runs it",
    )
    parser.add_argument("--user", help="with --hub: one of its users, to run a test job as")


def _run(arguments: Namespace) -> int:
    findings = []
    for finding in (_examine_hub if arguments.hub else _examine)(arguments):
        findings.append(finding)
        if not arguments.json:
            print(
                f"{'ok  ' if finding.ok else 'FAIL'} {finding.check}: {finding.message}", flush=True
            )
    if arguments.json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    return int(not all(finding.ok for finding in findings))


def _examine_hub(arguments: Namespace) -> Iterator[Finding]:
    from ..spawner.starter import hub_version

    yield Finding("JupyterHub", True, f"version {hub_version()} is installed")
    from ..spawner.checkup import examine

    yield from map(Finding._make, examine(arguments.hub, arguments.user, arguments.timeout))


def _examine(arguments: Namespace) -> Iterator[Finding]:
    check = "settings"
    try:
        settings = load_settings()
        asked = Options(partition=arguments.partition, account=arguments.account, qos=arguments.qos)
        options = with_settings(asked, settings)
        for name in settings.profiles:
            with_settings(Options(profile=name), settings).resources()
        yield Finding(check, True, f"read, with {count_of(len(settings.profiles), 'profile')}")
        check = "job folder"
        make_folder(settings.home_path)
        with tempfile.NamedTemporaryFile(dir=settings.home_path, prefix=".doctor") as witness:
            yield Finding(check, True, f"{settings.home_path} can be written")
            check = "scheduler"
            if choose_backend(options.backend or settings.backend) == "local":
                gpus = count_of(len(visible_devices()), "GPU")
                yield Finding(
                    check, True, f"the local backend: jobs run on this machine, with {gpus}"
                )
                return
            yield _scheduler(settings)
            check = "compute node"
            yield from _on_node(settings, options, Path(witness.name), arguments.timeout)
    except (GpulabError, OSError) as error:
        remedies = {
            "job folder": " Point GPULAB_HOME at a writable folder that the nodes can see.",
            "scheduler": " Check SLURM_CONF, and that `sinfo` works here.",
            "compute node": " In a long queue, raise --timeout; -p, -A and -q choose the queue.",
        }
        yield Finding(check, False, f"{error}{remedies.get(check, '')}")


def _scheduler(settings: GpuLab) -> Finding:
    nodes = Slurm(settings.home_path, settings.slurm_timeout).nodes(max_age=0)
    version = slurm.run(["sinfo", "--version"], settings.slurm_timeout).strip()
    try:
        slurm.run(["sacct", "-nX", "--starttime=now", "--format=JobID"], settings.slurm_timeout)
        accounting = "with accounting"
    except SchedulerError:
        accounting = "without accounting (ends are read from the jobs' logs)"
    partitions = ", ".join(dict.fromkeys(node.partition for node in nodes))
    return Finding("scheduler", True, f"{version} answers, {accounting}; partitions: {partitions}")


def _on_node(settings: GpuLab, options: Options, witness: Path, timeout: int) -> Iterator[Finding]:
    where = {
        name: getattr(options, name) for name in ("partition", "account", "qos", "reservation")
    }
    session = hub_session()  # from its container, a job starts in the host's Python
    python = (session and session.host_python) or sys.executable
    argv = [
        *(
            "srun",
            "--job-name=gpulab-doctor",
            "--time=2",
            f"--immediate={max(timeout, 1)}",
            "--chdir=/",
        ),
        *(f"--{name}={value}" for name, value in where.items() if value),
        *("/bin/sh", "-c", _ON_NODE, "sh", str(witness), os.getcwd(), python),
    ]
    output = slurm.run(argv, timeout + 120, environment_for_job())
    seen = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    node, version = seen.get("node", "the node"), sys.version.split()[0]
    shared = "a file system that the nodes share"
    checks = [
        (
            "home" in seen,
            "job folder on nodes",
            settings.home_path,
            f"Point GPULAB_HOME at {shared}.",
        ),
        ("cwd" in seen, "working directory on nodes", os.getcwd(), f"Keep notebooks on {shared}."),
        (
            seen.get("python", "").rpartition(".")[0] == version.rpartition(".")[0]
            or (python != sys.executable and "python" in seen),
            "Python on nodes",
            f"Python {version} at {python}",
            f"Make the kernel's environment on {shared}.",
        ),
        ("package" in seen, "package on nodes", "jupyter-gpu-lab", f"Install it on {shared}."),
    ]
    for ok, check, what, remedy in checks:
        yield Finding(
            check, ok, f"{node} sees {what}" if ok else f"{node} does not see {what}. {remedy}"
        )
