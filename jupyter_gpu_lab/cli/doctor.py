"""`gpulab doctor`: checks what jobs depend on, and says how to fix what is wrong."""

import fcntl
import getpass
import json
import math
import re
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..config import GpuLab, load_settings
from ..debug import suppress
from ..errors import GpulabError, SchedulerError
from ..gpus.devices import visible_devices
from ..gpus.vendors import amd_gpus
from ..jobs.options.defaults import host_for, with_settings
from ..jobs.options.request import Options
from ..resources import count_of, format_size
from ..schedulers.choice import choose_backend, is_this_machine
from ..schedulers.slurm import cluster
from ..schedulers.slurm.client import client_for
from ..schedulers.slurm.queue import SQUEUE
from ..store import quota, sizes
from ..store.files import make_folder
from ..store.home import Home
from .node_check import Finding, examine_node

if TYPE_CHECKING:
    from ..ssh.far import Far

_LOGIND = Path("/etc/systemd/logind.conf")
_FAR_SECONDS = 600  # for all but the wait for a node
_LEAST_BYTES, _LEAST_FILES = 100 * 2**20, 500  # with less, an ordinary job may not fit


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check the scheduler and the compute nodes")
    parser.set_defaults(run=_run)
    add_test_job_options(parser)
    parser.add_argument("--ssh", metavar="HOST", help="check a connected host instead")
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


def add_test_job_options(parser: ArgumentParser) -> None:
    for flags in (("-p", "--partition"), ("-A", "--account"), ("-q", "--qos")):
        parser.add_argument(*flags, help="for the test job")
    parser.add_argument("--timeout", type=int, default=60, help="seconds to wait for a node")


def _run(arguments: Namespace) -> int:
    examine = _examine_hub if arguments.hub else _examine
    if not arguments.json:
        return int(not show(examine(arguments)))
    findings = list(examine(arguments))
    print(json.dumps([finding._asdict() for finding in findings], indent=1))
    return int(not all(finding.ok for finding in findings))


def show(findings: Iterable[Finding]) -> bool:
    """Prints each as it comes, and says whether all were good."""
    is_well = True
    for finding in findings:
        verdict = "ok  " if finding.ok else "FAIL"
        print(f"{verdict} {finding.check}: {finding.message}", flush=True)
        is_well &= finding.ok
    return is_well


def examine_far(far: "Far", arguments: Namespace) -> Iterator[Finding]:
    """Runs the checks on a connected host. Its test job has the defaults here, as a submit has."""
    settings = load_settings()
    asked = {name: getattr(arguments, name) for name in ("partition", "account", "qos", "timeout")}
    given = {"defaults": settings.defaults, "profiles": settings.profiles}
    session = far.start(f"{__name__}:serve_findings", asked, given)
    with session, session.within(arguments.timeout + _FAR_SECONDS):
        while finding := session.receive():
            yield Finding(*finding)


def serve_findings(reader: IO[bytes], writer: IO[bytes], asked: dict, given: dict) -> None:
    """The far end of `examine_far`."""
    findings = _examine(Namespace(ssh="off", **asked), given)
    for finding in chain(findings, _logging_out(), [None]):
        writer.write(json.dumps(finding).encode() + b"\n")
        writer.flush()


def _logging_out() -> Iterator[Finding]:
    """systemd can end all that a login has started, and so a job that no scheduler holds."""
    found: dict[str, str] = {}
    for path in [_LOGIND, *sorted(_LOGIND.parent.glob("logind.conf.d/*.conf"))]:
        with suppress(OSError):
            found.update(re.findall(r"(?m)^ *(Kill\w+) *= *(.*?) *$", path.read_text()))
    kills = found.get("KillUserProcesses", "").lower() in ("yes", "true", "on", "1")
    is_spared = getpass.getuser() in found.get("KillExcludeUsers", "root").split()
    if kills and not is_spared and is_this_machine(describe_host()["backend"]):
        yield Finding(
            "logging out",
            False,
            "systemd's KillUserProcesses is on, so jobs may end when the link drops. Ask the "
            "admins to add you to KillExcludeUsers in logind.conf.",
        )


def describe_host() -> dict[str, str]:
    """What `gpulab connect` saves of the host that this runs on."""
    settings = load_settings()
    return {"gpulab_home": str(settings.home_path), "backend": choose_backend(settings.backend)}


def _examine_hub(arguments: Namespace) -> Iterator[Finding]:
    from ..spawner.setup.starter import hub_version

    yield Finding("JupyterHub", True, f"version {hub_version()} is installed")
    from ..spawner.setup.checkup import examine

    yield from map(Finding._make, examine(arguments.hub, arguments.user, arguments.timeout))


def _examine(arguments: Namespace, given: dict | None = None) -> Iterator[Finding]:
    """Each check needs those before it, so an error ends them, as a finding of its own.

    `given` are settings that take the place of this machine's.
    """
    check = "settings"
    try:
        settings = load_settings()
        for name, value in (given or {}).items():
            setattr(settings, name, value)
        asked = Options(partition=arguments.partition, account=arguments.account, qos=arguments.qos)
        options = with_settings(asked, settings)
        for name in settings.profiles:
            with_settings(Options(profile=name), settings).resources()
        if host := host_for(Options(ssh=arguments.ssh), settings):
            from ..ssh.far import Far

            check = "link"
            yield from examine_far(Far(host), arguments)
            return
        yield Finding(check, True, f"read, with {count_of(len(settings.profiles), 'profile')}")
        check = "job folder"
        make_folder(settings.home_path)
        yield _quota(settings.home_path)
        with tempfile.NamedTemporaryFile(dir=settings.home_path, prefix=".doctor") as file:
            yield Finding(check, True, f"{settings.home_path} can be written")
            yield _locks(file.fileno())
        check = "scheduler"
        if is_this_machine(choose_backend(options.backend or settings.backend)):
            gpus = count_of(len(visible_devices() or amd_gpus()), "GPU")
            yield Finding(check, True, f"the local backend: jobs run on this machine, with {gpus}")
            return
        yield _scheduler(settings, options)
        yield from _accounting(settings)
        check = "compute node"
        yield from examine_node(settings, options, arguments.timeout)
    except (GpulabError, OSError) as error:
        remedies = {
            "job folder": " Point GPULAB_HOME at a writable folder that the nodes can see.",
            "scheduler": " Check SLURM_CONF, and that `squeue` works here.",
            "compute node": " In a long queue, raise --timeout; -p, -A and -q choose the queue.",
        }
        yield Finding(check, False, f"{error}{remedies.get(check, '')}")


def _quota(home: Path) -> Finding:
    room, why = quota.room_in(home), quota.why_full(home)
    files = "" if room.files == math.inf else f" and {count_of(int(room.files), 'file')}"
    whose = "your quota" if room.has_quota else "the disk (no quota is reported)"
    words = f"{whose} has room for {format_size(room.size)}{files}"
    used = f"jobs take {format_size(sizes.size_of_all(Home(home)))}"
    if why or room.size < _LEAST_BYTES or room.files < _LEAST_FILES:
        remedy = "Make room with `gpulab rm`, or point GPULAB_HOME at a larger file system."
        return Finding("quota", False, f"{why or words}; {used}. {remedy}")
    return Finding("quota", True, f"{words}; {used}")


def _locks(descriptor: int) -> Finding:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        words = f"none here (error {error.errno}). Jobs do without, but Slurm is asked more often"
        return Finding("locks", True, words)
    return Finding("locks", True, "they work")


def _scheduler(settings: GpuLab, options: Options) -> Finding:
    client = client_for(settings.home_path, settings.slurm_timeout, options.resources())
    client.run(*SQUEUE)
    version = client.run("squeue", "--version").strip()
    try:
        client.run("sacct", "-nX", "--starttime=now", "--format=JobID")
        accounting = "with accounting"
    except SchedulerError:
        accounting = "without accounting (ends are read from the jobs' logs)"
    nodes = cluster.parse_nodes(client.text("nodes", 0, *cluster.SINFO))
    partitions = ", ".join(dict.fromkeys(node.partition for node in nodes))
    shape = f"partitions: {partitions}" if nodes else "sinfo shows no nodes, so sbatch alone judges"
    return Finding("scheduler", True, f"{version} answers, {accounting}; {shape}")


def _accounting(settings: GpuLab) -> Iterator[Finding]:
    """Jobs run whatever this finds, so it never fails. Some sites keep scontrol from users."""
    from ..courses.policy import describe, read_policy

    with suppress(SchedulerError):
        yield Finding("accounting", True, describe(read_policy(settings.slurm_timeout)))
