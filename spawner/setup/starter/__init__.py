"""The files that `gpulab hub init` writes."""

import json
import os
import re
import shutil
import socket
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from jupyter_gpu_lab.containers.apptainer import program
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError, SchedulerError
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.schedulers.slurm import cluster, commands
from jupyter_gpu_lab.store.files import make_folder

FILES = ("jupyterhub_config.py", "gpulab.sudoers", "lab.def")
AS_USERS = ("sbatch", "scancel", "tail")  # what the hub runs under sudo
_USUAL_SECONDS = 4 * 3600


def hub_version() -> str:
    try:
        return metadata.version("jupyterhub")
    except metadata.PackageNotFoundError:
        raise OptionError('JupyterHub is not installed: run `pip install ".[hub]"`.') from None


def write_starter(
    folder: Path, user: str, group: str, address: str | None, image: str | None, force: bool
) -> None:
    for flag, name in (("--user", user), ("--group", group)):
        if not re.fullmatch(r"[A-Za-z_][\w.-]{0,63}", name, re.ASCII) or name == "ALL":
            raise OptionError(f"{flag}: {name!r} is not a Unix name.")
    folder = folder.expanduser().absolute()
    if re.search(r"[\x00-\x1f?]", str(folder)):
        raise OptionError(f"{str(folder)!r} holds a ? or a line break. Choose another folder.")
    there = [name for name in FILES if os.path.lexists(folder / name)]
    if there and not force:
        raise OptionError(f"{folder} already has {', '.join(there)}. --force replaces them.")
    node_path = []
    with suppress(OptionError):
        apptainer = os.path.dirname(program())
        if apptainer != "/usr/bin":
            node_path.append(apptainer)
    paths = [shutil.which(name) or f"/usr/bin/{name}" for name in AS_USERS]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.filters["py"] = lambda value: json.dumps(value, ensure_ascii=False)
    values = {
        "folder": str(folder),
        "user": user,
        "group": group,
        "address": address or socket.gethostname(),
        "image": image,
        "profiles": [each | ({"image": image} if image else {}) for each in _profiles()],
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "hub_version": hub_version(),
        "node_path": node_path,
        "programs": [re.sub(r"([\s,:=\\])", r"\\\1", path) for path in paths],
    }
    texts = {name: templates.get_template(f"{name}.jinja").render(values) for name in FILES}
    for name in ("courses", "images"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    make_folder(folder / "state")  # private, in a folder that users enter for the images
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")


def _profiles() -> list[dict[str, Any]]:
    """One without a GPU, and one for each type that the cluster has."""
    nodes = []
    with suppress(SchedulerError):
        nodes = cluster.parse_nodes(commands.run(cluster.SINFO, 15))
    nodes.sort(key=lambda node: not node.is_default)

    plain = {"name": "cpu", "title": "No GPU", "description": "Edit here, and %%submit the rest."}
    profiles = [plain | _sizes(nodes[0] if nodes else None, cpus=2, gigabytes=4)]
    first_with: dict[str, cluster.Node | None] = {} if nodes else {"": None}
    for each in nodes:
        for kind in each.gpus:
            first_with.setdefault(kind, each)
    for kind, node in first_with.items():
        if kind:
            named = {"name": kind, "title": f"One {kind.upper()} GPU", "gpus": f"{kind}:1"}
            profiles.append(named | _sizes(node, cpus=4, gigabytes=16))
        else:
            unnamed = {"name": "gpu", "title": "One GPU", "gpus": 1}
            profiles.append(unnamed | _sizes(node, cpus=4, gigabytes=16))
    return profiles


def _sizes(node: cluster.Node | None, cpus: int, gigabytes: int) -> dict[str, Any]:
    """The usual sizes, cut down to what the node and its partition have."""
    sizes: dict[str, Any] = {}
    seconds = _USUAL_SECONDS
    if node:
        sizes["partition"] = node.partition
        cpus, gigabytes = min(cpus, node.cpus), min(gigabytes, node.memory_mb // 1024)
        seconds = min(node.seconds or seconds, seconds)
    sizes["cpus"] = cpus
    if gigabytes:
        sizes["memory"] = f"{gigabytes}G"
    sizes["time"] = format_duration(seconds)
    return sizes
