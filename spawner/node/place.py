"""Prepares where the server runs: on the host, or in an image with a relay back to it."""

import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from jupyter_gpu_lab import config
from jupyter_gpu_lab.config import GpuLab, HubSession, load_settings, settings_files
from jupyter_gpu_lab.containers.apptainer import exec_in, passed_in, program
from jupyter_gpu_lab.containers.images import Images
from jupyter_gpu_lab.containers.probe import identity_of
from jupyter_gpu_lab.containers.runtime import shims_folder
from jupyter_gpu_lab.containers.tools import run_tool
from jupyter_gpu_lab.containers.variables import INSIDE, split_environment
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.schedulers.relay import SLURM_CLIENTS, start_relay
from jupyter_gpu_lab.spawner.node.plan import Plan
from jupyter_gpu_lab.store.files import make_folder, read_cache, write_json

_PROBE_SECONDS = 180
_STAYS_INSIDE = re.compile(r"(JUPYTERHUB|JPY)_\w+|GPULAB_SESSION|JUPYTER_RUNTIME_DIR")
# Run by the image's sh. Their arguments are data, never code.
_PROBE = 'if command -v "$1" >/dev/null; then echo own; fi'
_ENTER = """\
PATH=$1:$PATH:$2 HOME=$PWD
[ -x "$SHELL" ] || SHELL=$(command -v bash || echo /bin/sh)
export PATH HOME SHELL
shift 2
exec "$@"
"""


class Place(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    folder: str  # the session's


def set_path(plan: Plan) -> None:
    folders = [*plan.path, os.path.dirname(sys.executable), *os.get_exec_path(), plan.slurm_folder]
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))


def prepare(plan: Plan, cleanup: ExitStack) -> Place:
    """Writes the session's folder, through which the server's kernels learn where they run."""
    try:
        settings = load_settings()
    except OptionError as error:  # the user needs a server to fix the file with
        print(error, file=sys.stderr)
        settings = GpuLab()
    folder = settings.home_path / "sessions" / os.environ["SLURM_JOB_ID"]
    make_folder(folder)
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    session = HubSession(
        str(folder), plan.defaults, plan.reservation, plan.reservation_ends, plan.image_folders
    )
    # Not under the home folder: a socket's path is short, and NFS may refuse to hold one.
    short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 30 else "/tmp"
    sockets = Path(tempfile.mkdtemp(prefix="gpulab-server-", dir=short))
    cleanup.callback(shutil.rmtree, sockets, ignore_errors=True)
    os.environ.setdefault("JUPYTER_RUNTIME_DIR", str(sockets))
    if plan.image:
        place = _in_image(plan, session, settings, sockets)
    elif shutil.which(plan.command[0]):
        place = Place(plan.command, os.environ | {"GPULAB_SESSION": session.folder}, session.folder)
    else:
        raise OptionError(f"{plan.command[0]} is not on the node's PATH. Tell your admins.")
    write_json(folder / "session.json", asdict(session))
    return place


def _in_image(plan: Plan, session: HubSession, settings: GpuLab, sockets: Path) -> Place:
    """The command that starts the server in its image.

    A kernel in there must still submit jobs, but the image has no Slurm. So its PATH gets small
    scripts that have a relay, in this process, run the host's clients. The host's own variables,
    such as its PATH, stay out of the image, and the relay puts them back for those clients. The
    hub's token goes in, and never comes back out.
    """
    home, folder = settings.home_path, Path(session.folder)
    settings.image_folders = [*plan.image_folders, *settings.image_folders]
    # A user's own image of the same name must not stand in for a course's.
    image = Images(settings).resolve(plan.image, site_first=True)
    os.environ["PATH"] = os.pathsep.join([str(shims_folder(home)), os.environ["PATH"]])
    shared, host = split_environment(os.environ)
    host = {name: value for name, value in host.items() if not _STAYS_INSIDE.fullmatch(name)}
    session.image, session.host_python, session.host_variables = str(image), sys.executable, host
    # The site's. An image finds the user's own for itself.
    session.settings_files = [p for p in settings_files() if not p.startswith(os.environ["HOME"])]
    session.binds = [os.environ["HOME"], str(home), str(image), *session.settings_files]
    session.binds += map(os.path.expanduser, [*settings.image_folders, *settings.template_folders])
    session.binds += [os.path.expandvars(path) for path in plan.binds]
    first = [str(folder / "bin")]
    if not _has_command(image, plan, home):
        session.host_prefix = sys.prefix
        session.binds += _host_environment()
        first.append(os.path.dirname(sys.executable))

    def for_host(inside: dict[str, str]) -> dict[str, str]:
        kept = split_environment(inside)[0]
        return {k: v for k, v in kept.items() if not _STAYS_INSIDE.fullmatch(k)} | host

    relay = start_relay(sockets, for_host)
    relay.offer([*SLURM_CLIENTS, os.path.basename(program())], folder / "bin")
    relay.offer(["git"], folder / "last")  # for nbgitpuller, in an image that has none
    named = {n: os.environ[n] for n in plan.variables if n in os.environ and n != "PATH"}
    # The packages in ~/.local were built for the host. Each image gets a place of its own.
    own = {"PYTHONUSERBASE": str(home / "user-packages" / image.stem)}
    variables = own | shared | named | {"GPULAB_SESSION": session.folder, INSIDE: "1"}
    binds = [*session.binds, str(sockets), os.environ.get("TMPDIR", "/")]
    last = os.pathsep.join([f"{own['PYTHONUSERBASE']}/bin", str(folder / "last")])
    argv = exec_in(str(image), binds, bool(plan.gpus or plan.shards), os.environ["HOME"])
    argv += ["/bin/sh", "-c", _ENTER, "sh", os.pathsep.join(first), last, *plan.command]
    return Place(argv, os.environ | passed_in(variables), session.folder)


def _host_environment() -> list[str]:
    """With an editable install, our code is outside it."""
    package = Path(config.__file__).parent
    code = [] if package.is_relative_to(sys.prefix) else [str(package.parent)]
    prefixes = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
    return [*sorted(prefixes), *code]


def _has_command(image: Path, plan: Plan, home: Path) -> bool:
    """Whether the image has a Jupyter of its own. If not, the host's must be able to run in it."""
    cached = home / "cache" / f"server-{identity_of(image)}.json"
    key = [plan.command[0], sys.executable, sys.version]
    found = read_cache(cached) if image.is_file() else None
    if found and found.get("key") == key:
        return found["own"]
    argv = [*exec_in(str(image), plan.binds), "/bin/sh", "-c", _PROBE, "sh", plan.command[0]]
    own = run_tool(argv, f"Cannot run the image {image}", _PROBE_SECONDS).endswith("own\n")
    if not own:
        version = "{}.{}".format(*sys.version_info)
        run_tool(
            [*exec_in(str(image), _host_environment()), sys.executable, "-c", "import traitlets"],
            f"The image {image.name} has no {plan.command[0]}, and the host's Python {version} "
            "does not run in it. Install jupyterhub, jupyterlab and jupyter-gpu-lab in the image",
            _PROBE_SECONDS,
        )
    make_folder(cached.parent)
    write_json(cached, {"key": key, "own": own})
    return own
