"""Finds the programs that a desktop is made of, on this node or in the job's image."""

import shutil
import socket
from collections.abc import Iterable
from dataclasses import dataclass

from ...errors import GpulabError
from ...store.desktop import Plan

_SERVERS = ("Xtigervnc", "Xvnc")
_ENVIRONMENTS = ("xfce4-session", "mate-session", "startlxqt", "startlxde")
_MANAGERS = ("openbox", "icewm", "fluxbox", "jwm", "xfwm4", "marco", "metacity", "mwm")
_TERMINALS = ("x-terminal-emulator", "xfce4-terminal", "mate-terminal", "lxterminal", "xterm")


@dataclass(frozen=True)
class Software:
    server: str
    manager: list[str]  # a window manager, or a whole desktop environment
    terminal: str | None  # to open at the start, where there would be nothing else to see


def find_software(plan: Plan, image: str | None) -> Software:
    place = f"The image {image}" if image else f"The node {socket.gethostname()}"
    remedy = "Add {} to the image." if image else "Ask for {} there, or use --module or --image."
    server = _first_of(_SERVERS)
    if not server:
        packages = "tigervnc-standalone-server (Debian) or tigervnc-server-minimal (Red Hat)"
        raise GpulabError(f"{place} has no TigerVNC (Xvnc) on PATH. {remedy.format(packages)}")
    manager = plan["window_manager"]
    if manager and not shutil.which(manager[0]):
        raise GpulabError(
            f"{place} has no {manager[0]!r} on PATH. Name another window_manager, or none."
        )
    if not manager:
        usual = _first_of(_MANAGERS if plan["has_program"] else _ENVIRONMENTS + _MANAGERS)
        if not usual:
            raise GpulabError(
                f"{place} has no window manager on PATH: none of {', '.join(_MANAGERS)}. "
                + remedy.format("one")
            )
        manager = [usual]
    is_bare = not plan["has_program"] and manager[0] not in _ENVIRONMENTS
    if shutil.which("dbus-run-session") and not plan["has_program"]:
        manager = ["dbus-run-session", "--", *manager]  # not the bus of the user's other desktop
    return Software(server, manager, _first_of(_TERMINALS) if is_bare else None)


def _first_of(names: Iterable[str]) -> str | None:
    return next(filter(shutil.which, names), None)
