"""Compares a host's packages with the notebook's, which may have changed since they connected."""

import os
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..debug import suppress
from ..errors import OptionError
from ..resources import first_few
from . import inventory
from .connections import Connection, find_connection, save_connection
from .far import Far
from .inventory import Package

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_MOST_NAMED = 6


def versions_on(far: Far) -> dict[str, str]:
    return far.call("jupyter_gpu_lab.ssh.installing:versions")


def _listed(words: list[str]) -> str:
    return first_few(words, _MOST_NAMED)


def _theirs(package: Package, versions: dict[str, str]) -> str:
    return versions.get(inventory.name_there(package.name, versions), "")


def _difference(package: Package, versions: dict[str, str]) -> str:
    theirs, ours = map(inventory.release_of, (_theirs(package, versions), package.version))
    there = "an older copy" if theirs == ours else theirs or "none"
    return f"{package.name} ({ours} here, {there} there)"


def _differing(packages: dict[str, Package], versions: dict[str, str]) -> list[Package]:
    unlike = (each for each in packages.values() if not inventory.is_same(each, versions))
    return sorted((each for each in unlike if not each.goes_with_jobs), key=lambda each: each.name)


def describe_differences(
    packages: dict[str, Package], versions: dict[str, str], host: str
) -> list[str]:
    """For `gpulab connect`."""
    differing = _differing(packages, versions)
    missing = [each.name for each in differing if not _theirs(each, versions)]
    others = [_difference(each, versions) for each in differing if _theirs(each, versions)]
    lines = [f"Not on {host}: {_listed(missing)}."] if missing else []
    lines += [f"In other versions: {_listed(others)}."] if others else []
    remedy = "A submit names those that its cell uses. `--python auto` builds a match."
    return [*lines, remedy] if lines else []


@dataclass
class _Environment:
    """This one, while nothing is installed into it."""

    packages: dict[str, Package]
    told: set[tuple[str, str]] = field(default_factory=set)

    @cached_property
    def _providers(self) -> dict[str, list[str]]:
        return dict(metadata.packages_distributions())

    def providing(self, modules: Iterable[str]) -> set[str]:
        """Not for a namespace such as `google`, of whose packages a cell uses only some."""
        found = (set(self._providers.get(module.partition(".")[0], ())) for module in modules)
        return {canonicalize_name(names.pop()) for names in found if len(names) == 1}

    def with_requirements(self, names: set[str]) -> set[str]:
        found, todo = set(), list(names)
        while todo:
            name = todo.pop()
            if name in found or name not in self.packages or name == inventory.US:
                continue
            found.add(name)
            for line in self.packages[name].distribution.requires or ():
                with suppress(InvalidRequirement):
                    if "extra ==" not in line:
                        todo.append(canonicalize_name(Requirement(line).name))
        return found


@lru_cache(maxsize=1)
def _environment(stamps: tuple[int, ...]) -> _Environment:
    return _Environment(inventory.installed())


def _this_environment() -> _Environment:
    folders = (path for path in sys.path if path.endswith("-packages") and os.path.isdir(path))
    return _environment(tuple(os.stat(folder).st_mtime_ns for folder in folders))


def _remedy(connection: Connection) -> str:
    program = Path(sys.executable).with_name("gpulab")  # a terminal's may be another environment's
    command = f"{shlex.quote(str(program)) if program.exists() else 'gpulab'} connect"
    if connection.is_ours:
        return f"Type `{command} {connection.host}` to match this environment."
    return (
        f"Install the same in {connection.python} there, or type "
        f"`{command} {connection.host} --python auto` to have a match built."
    )


def _cannot_load(package: Package, versions: dict[str, str]) -> bool:
    theirs = _theirs(package, versions)
    is_stale = "#" in theirs  # the user's own code, which they have changed
    return is_stale or theirs.partition(".")[0] != package.version.partition(".")[0]


def check_packages(
    far: Far, needed: Iterable[str], imported: Iterable[str] = (), home: Path | None = None
) -> list[str]:
    """Refuses inputs that the host could not load. Gives warnings of the rest, each once.

    `needed` are the modules that the inputs come from, and `imported` those that the code imports.
    """
    connection = far.connection
    if connection.version != VERSION:
        raise OptionError(
            f"{far.host} is set up for Python {connection.version}, which cannot load the objects "
            f"of this Python {VERSION}. {_remedy(connection)}"
        )
    here, versions = _this_environment(), connection.packages
    if not versions or not (differing := _differing(here.packages, versions)):
        return []
    loaded = here.providing(needed)
    used = here.with_requirements(loaded | here.providing(imported))
    differing = [each for each in differing if each.name in used]
    if all((far.host, _difference(each, versions)) in here.told for each in differing):
        return []
    versions = _look_again(far, home)
    differing = [each for each in differing if not inventory.is_same(each, versions)]
    if fatal := [p for p in differing if p.name in loaded and _cannot_load(p, versions)]:
        words = _listed([_difference(each, versions) for each in fatal])
        raise OptionError(
            f"The cell's inputs need what {far.host} does not have: {words}. {_remedy(connection)}"
        )
    here.told.update(
        (far.host, _difference(each, versions))
        for each in differing
        if not _cannot_load(each, versions)
    )
    words = _listed([_difference(each, versions) for each in differing])
    return [f"Packages differ on {far.host}: {words}. {_remedy(connection)}"] if words else []


def _look_again(far: Far, home: Path | None) -> dict[str, str]:
    """The user may have installed something there."""
    versions = versions_on(far)
    saved = find_connection(far.host, home, own=True)
    if saved and saved.python == far.connection.python and saved.packages != versions:
        save_connection(replace(saved, packages=versions), home)
    far.connection = replace(far.connection, packages=versions)
    return versions
