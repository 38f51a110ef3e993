"""Finds or builds an environment on a host that matches this one."""

import os
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..debug import suppress
from ..errors import OptionError
from ..resources import count_of
from ..store.blobs import digest_of
from ..store.files import make_folder, write_file
from . import code, inventory
from .connections import Connection, find_connection
from .errors import LinkError, ProgramMissing
from .far import Far
from .inventory import Package
from .link import Link
from .matching import VERSION, describe_differences, versions_on
from .scripts import outcome, run_script

_INSTALLING = "jupyter_gpu_lab.ssh.installing"
_UNFINISHED = "jupyter_gpu_lab.jobs.far.unfinished"
_BUILD_SECONDS = 4 * 3600
# No job and nothing on a login node imports these.
_ONLY_HERE = ("anywidget", "jupyter-server", "jupyter-server-proxy", "pip", "tensorboard")


def _our_requirements() -> list[Requirement]:
    every = map(Requirement, metadata.requires(inventory.US) or ())
    return [each for each in every if not each.marker and each.name not in _ONLY_HERE]


def _pip_files() -> dict[str, bytes]:
    files = metadata.files("pip") or ()
    wanted = (file for file in files if file.parts[0] == "pip" and file.suffix != ".pyc")
    return {f"tool/{file}": file.read_binary() for file in wanted}


class Setup:
    """One `gpulab connect`, after the login."""

    def __init__(self, link: Link, home: Path, announce: Callable[[str], None]) -> None:
        self.link, self.host, self.home, self.announce = link, link.host, home, announce
        self.packages = inventory.installed()

    def prepare(self, named: str) -> Connection:
        """With the Python that is `named`, or else one that matches, or else one of our own."""
        is_program = os.path.basename(named).startswith("python") and named.startswith("/")
        self._python = self._any_python(named if is_program else "")
        self._survey = self._script("survey", version=VERSION, named=named)
        pythons = self._survey["pythons"]
        usable = [each for each in pythons if each["version"] == VERSION]
        if named and not usable:
            raise OptionError(
                f"{named} on {self.host} is Python {pythons[0]['version']}, which cannot load the "
                f"objects of this Python {VERSION}. Name another, or use `--python auto` to have "
                "one built."
            )
        found = usable if named else list(filter(self._matches, usable))
        built = [] if named else self._script("environments", first=self._own_folder())
        far = self._use(found[0]) if found and not built else self._build(usable, built)
        self._remark_on_torch(far)
        return replace(far.connection, packages=versions_on(far))

    def _any_python(self, named: str) -> str:
        """One to look around with."""
        for python in filter(None, ("python3", "/usr/libexec/platform-python", named)):
            with suppress(ProgramMissing), self.link.start([python, "-c", ""]):
                return python
        raise OptionError(
            f"{self.host} has no python3. Load one in your profile there (`module load`), or "
            "give its full path with --python."
        )

    def _script(self, function: str, seconds: float = 600, **request: object) -> Any:
        return run_script(self.link, self._python, function, request, b"", seconds, self.announce)

    def _matches(self, found: dict[str, Any]) -> bool:
        versions = {str(canonicalize_name(name)): each for name, each in found["packages"].items()}
        wanted = (each for each in self.packages.values() if not each.goes_with_jobs)
        return all(inventory.is_same(each, versions) and not each.is_copied for each in wanted)

    def _far(self, python: str, is_ours: bool) -> Far:
        home, software = self._survey["home"], self._survey["software"]
        connection = Connection(self.host, python, VERSION, home, software, is_ours=is_ours)
        code.install(self.link, connection)
        return Far(connection)

    def _use(self, found: dict[str, Any]) -> Far:
        """The user's own environment stays as it is."""
        self.announce(f"Using Python {VERSION} at {found['python']}.")
        far = self._far(found["python"], is_ours=False)
        versions = versions_on(far)
        lacking = [str(each) for each in _our_requirements() if not _is_met(each, versions)]
        if lacking:
            self.announce(f"Installing beside it what jobs need: {', '.join(lacking)}.")
            folder = code.extras_for(far.connection)
            self._pip(far, "add_beside", [], requirements=lacking, folder=folder)
            versions = versions_on(far)
        for line in describe_differences(self.packages, versions, self.host):
            self.announce(line)
        return far

    def _own_folder(self) -> str:
        """One for each environment of each machine, so that none undoes another's versions."""
        path = self.home / "connections" / ".machine"
        if not path.exists():
            make_folder(path.parent)
            write_file(path, [uuid.uuid4().hex.encode()])
        key = digest_of([path.read_bytes(), os.fsencode(sys.prefix)])[:8]
        return f"{self._survey['software']}/python{VERSION}-{key}"

    def _build(self, bases: list[dict[str, Any]], built: list[str]) -> Far:
        """`built` are the environments of ours that are there already, the newest last."""
        folder = built[-1] if built else self._own_folder()
        if not built:
            base = bases[0]["python"] if bases else self._fetch_python()
            self.announce(f"Making an environment in {folder}, from {base}.")
            self._script("make_environment", base=base, folder=folder)
        far = self._far(f"{folder}/bin/python", is_ours=True)
        versions, before = versions_on(far), find_connection(self.host, self.home, own=True)
        due = [each for each in self.packages.values() if not inventory.is_same(each, versions)]
        is_replacing = any(each.name in versions and not each.goes_with_jobs for each in due)
        if before and built and is_replacing:
            far = self._spare_unfinished_jobs(far, folder)
        self._bring_in_step(far, due)
        # A kernel may be submitting with the one that is saved, so that stays until the next time.
        if older := [
            each for each in built[:-1] if before and not before.python.startswith(each + "/")
        ]:
            far.call(f"{_UNFINISHED}:remove_unused_environments", older, timeout=_BUILD_SECONDS)
        return far

    def _spare_unfinished_jobs(self, far: Far, folder: str) -> Far:
        """If any use the environment, it stays as it is, and a copy is changed in its place."""
        try:
            jobs = far.call(f"{_UNFINISHED}:jobs_in_environment", folder)
        except LinkError:  # also if the environment is too broken to say, and so to run jobs
            self.link.check()
            return far
        if not jobs:
            return far
        number = int(folder.removeprefix(self._own_folder()).lstrip("-") or 1) + 1
        copy = f"{self._own_folder()}-{number:04}"
        users = count_of(len(jobs), "unfinished job")
        self.announce(f"Copying the environment, to keep its packages for {users}.")
        self._script("copy_environment", _BUILD_SECONDS, source=folder, folder=copy)
        return self._far(f"{copy}/bin/python", is_ours=True)

    def _fetch_python(self) -> str:
        return self._script(
            "fetch_python", 2500, version=VERSION, software=self._survey["software"]
        )

    def _bring_in_step(self, far: Far, due: list[Package]) -> None:
        has_nvidia = self._survey["gpus"]["maker"] == "nvidia"
        left_out = self._install(far, due, has_nvidia) if due else {}
        for name, reason in sorted(left_out.items()):
            self.announce(f"Left out {name}: {reason}.")
        pins = [each.requirement(has_nvidia) or "" for each in self.packages.values()]
        extras = inventory.gpu_extras(pins) if has_nvidia else []
        lacking = self._pip(far, "complete", [], known=[*self.packages, *_ONLY_HERE], extras=extras)
        for requirement, reason in lacking.items():
            self.announce(f"{requirement} lacks some of what it needs there: {reason}.")
        if left_out or lacking:
            self.announce(f"If jobs need those, install them there with {far.connection.python}.")

    def _install(self, far: Far, due: list[Package], has_nvidia: bool) -> dict[str, str]:
        """Gives the packages that are left out, and why."""
        self.announce(f"Installing {count_of(len(due), 'package')} on {self.host}.")
        pins = {each.name: each.requirement(has_nvidia) for each in due if not each.is_copied}
        failures = {name: "it was compiled from local files" for name in pins if not pins[name]}
        # These go first. If they fail then the index is at fault, and all the rest would too.
        needed = [pins.pop(name) for name in ("cloudpickle", "xxhash") if pins.get(name)]
        copies, rest = [each for each in due if each.is_copied], list(filter(None, pins.values()))
        reasons = self._pip(far, "match", copies, needed=needed, pins=rest)
        failures |= {name: reasons[pin] for name, pin in pins.items() if pin in reasons}
        if copies := [each for each in due if each.name in failures and each.is_pure]:
            self._pip(far, "add_copies", copies)  # from a private index, say
        return {name: why for name, why in failures.items() if not self.packages[name].is_pure}

    def _pip(self, far: Far, step: str, copies: list[Package], **request: object) -> Any:
        data = code.archive_of(_pip_files() | dict(each.wheel() for each in copies))
        session = far.start(f"{_INSTALLING}:serve", step, request, len(data))
        with session, session.within(_BUILD_SECONDS):
            session.write(data)
            return outcome(session, self.announce)

    def _remark_on_torch(self, far: Far) -> None:
        gpus = self._survey["gpus"]
        build = gpus["maker"] and far.call(f"{_INSTALLING}:torch_build")
        if build and (fault := torch_fault(build, **gpus)):
            self.announce(
                f"The torch on {self.host} {fault}. Install the same version's fitting build with "
                f"{far.connection.python}, as pytorch.org shows; it is then kept."
            )


def _is_met(requirement: Requirement, versions: dict[str, str]) -> bool:
    version = versions.get(canonicalize_name(requirement.name))
    return bool(version) and requirement.specifier.contains(str(version), prereleases=True)


def torch_fault(build: str, maker: str, cuda: str) -> str | None:
    """Why this build cannot use those GPUs. `cuda` is their driver's, if known."""
    kind, _, version = build.partition(" ")
    if kind != {"nvidia": "cuda", "amd": "hip"}[maker]:
        return f"is built for {kind.upper()}, so it cannot use the {maker.upper()} GPUs there"
    if cuda and int(version.partition(".")[0]) > int(cuda.partition(".")[0]):
        return f"is built for CUDA {version}, but the driver there stops at {cuda}"
    return None
