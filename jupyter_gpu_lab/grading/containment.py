"""What a student's container may reach, and the check that it reaches no more.

Apptainer is asked for all of this, but a site's settings, a wrapper or another version may not give
it. So each container reports what it sees, before any of the student's code has run in it.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from ..debug import suppress
from ..errors import GpulabError

OPTIONS = [
    "--containall",
    "--no-mount=cwd,bind-paths,hostfs",
    "--net",
    "--network=none",
]
_SHARES = {"net": "network", "pid": "processes", "ipc": "shared memory", "mnt": "files"}
_OF_THE_NODE = [
    "/run/munge",
    "/var/run/munge",
    "/run/slurm",
    "/etc/slurm",
    "/run/dbus",
    "/run/user",
]
# Linux puts these, switched off, in every network namespace once their modules are loaded.
_HARMLESS = {"lo", "tunl0", "sit0", "ip6tnl0", "gre0", "gretap0", "erspan0", "ip6gre0"}
_HARMLESS |= {"ip_vti0", "ip6_vti0"}


class NotContained(GpulabError):
    """A student's code would reach what it must not."""


class Reach(TypedDict):
    """What a container sees."""

    namespaces: dict[str, str]
    interfaces: list[str]
    files: dict[str, list[int]]  # the device and inode of each mount, and of each private path
    sockets: list[str]  # among those
    writable: list[str]  # among the folders that all students get
    has_privileges: bool
    cuda: int | None  # what cuInit returned, if there is a driver


def namespaces() -> dict[str, str]:
    return {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in _SHARES}


def private_paths(given: Iterable[str]) -> list[str]:
    """With this node's own: the home folder, and the ways to Slurm."""
    named = [os.environ.get(name) for name in ("HOME", "SLURM_CONF")]
    return [path for path in [*given, *named, *_OF_THE_NODE] if path and os.path.exists(path)]


def exposed(files: dict[str, list[int]], private: Iterable[str]) -> str | None:
    """A private path that is one of these files, or lies in one, under whatever name."""
    seen = set(map(tuple, files.values()))
    for path in private:
        real = Path(path).resolve()
        for each in (real, *real.parents):
            with suppress(OSError):
                status = each.stat()
                if (status.st_dev, status.st_ino) in seen:
                    return path
    return None


def check(reach: Reach, private: Iterable[str]) -> None:
    if os.geteuid() == 0 or reach["has_privileges"]:
        raise NotContained("it would have root's rights")
    for kind, ours in namespaces().items():
        if reach["namespaces"][kind] == ours:
            raise NotContained(f"it would share the node's {_SHARES[kind]}")
    if interfaces := sorted(set(reach["interfaces"]) - _HARMLESS):
        raise NotContained(f"it would have a network, {interfaces[0]}")
    if path := exposed(reach["files"], private):
        raise NotContained(f"it would reach {path}")
    for path in reach["sockets"]:
        if "nvidia" not in path:  # --nv brings the driver's
            raise NotContained(f"it would reach the socket {path}")
    if reach["writable"]:
        raise NotContained(f"it could write to {reach['writable'][0]}")
