"""Prepares what a job runs in: its image, and the packages of --pip.

The containers package is imported only for the jobs that need it.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...config import GpuLab, HubSession, hub_session
from ...errors import OptionError
from ...schedulers.choice import is_this_machine
from ...schedulers.environment import environment_for_job
from ...state.capture import Capture
from ...store.files import names_in
from ...store.records import Spec
from .. import notebook
from ..options.request import Options

if TYPE_CHECKING:
    from ...containers.probe import ImageContents


@dataclass(frozen=True)
class Software:
    """The first four go into the spec, under the same names."""

    python: str
    image: str | None = None
    runtime: str | None = None
    packages: str | None = None
    other_image: Path | None = None  # the image, unless the kernel runs in it too
    contents: "ImageContents | None" = None  # what that one's Python has


def prepare_software(spec: Spec, options: Options, settings: GpuLab) -> Software:
    """Fetches the image and installs the packages, unless they are there already."""
    home, session = settings.home_path, hub_session()
    software = Software(spec.python)
    wants_host = (options.image or "").lower() == "none"
    if options.image and not wants_host:
        software = _with_image(software, spec, options.image, session, settings)
    if session and session.image:
        if spec.launcher == "sbatch" and not options.image:
            wants_host = True  # a batch file was written for it: it loads modules, and runs srun
        software = _from_container(software, spec, session, wants_host, home)
    if options.pip:
        from ...containers import packages, requirements

        lines = requirements.requirement_lines(options.pip)
        folder = packages.packages_folder(lines, software.other_image, home, notebook.say)
        software = replace(software, packages=str(folder))
    return software


def _with_image(
    software: Software, spec: Spec, name: str, session: HubSession | None, settings: GpuLab
) -> Software:
    from ...containers import images, probe, runtime

    image = images.Images(settings).resolve(name)
    if session and session.image == str(image):
        return software
    folder = runtime.runtime_folder(settings.home_path, for_notebook=spec.kind == "notebook")
    contents = probe.probe(image, folder, settings.home_path)
    return replace(
        software, image=str(image), runtime=str(folder), other_image=image, contents=contents
    )


def _from_container(
    software: Software, spec: Spec, session: HubSession, wants_host: bool, home: Path
) -> Software:
    """For a kernel that runs in a hub's container.

    A local job stays in that container. A cluster's job starts on the host, where this kernel's
    Python may not exist: so it starts with the host's, and then enters the image.
    """
    from ...containers.launch import launch_folder

    if is_this_machine(spec.backend):
        if software.other_image or wants_host:
            raise OptionError(
                "A local job runs in your server's container. Leave out --image, "
                "or use --backend slurm."
            )
        return software
    needs_this_python = spec.kind not in ("command", "template")
    if wants_host and needs_this_python and sys.prefix != session.host_prefix:
        raise OptionError(
            "--image none would leave this kernel's Python behind, since it is part of the "
            "image. Leave it out, or run a command: %submit --image none -- COMMAND"
        )
    runtime = Path(software.runtime) if software.runtime else None
    folder = launch_folder(session, runtime, environment_for_job(), home)
    software = replace(software, python=str(folder / "python"))
    if wants_host or spec.kind == "allocation":
        return software
    return replace(software, image=software.image or session.image, runtime=str(folder))


def check_can_load(software: Software, capture: Capture) -> None:
    """Refuse inputs that the image's Python could not load."""
    if software.other_image and software.contents:
        from ...containers.probe import check_packages

        extra = names_in(Path(software.packages)) if software.packages else []
        names = [name.removesuffix(".py") for name in extra]
        check_packages(software.other_image, software.contents, capture.packages(), names)
