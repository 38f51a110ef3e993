"""Prepares what a job runs in: its image, and the packages of --pip."""

import sys
from pathlib import Path

from ..config import GpuLab, HubSession, hub_session
from ..errors import OptionError
from ..schedulers.environment import environment_for_job
from ..state.capture import Capture
from ..store.files import names_in
from ..store.records import Spec
from . import notebook
from .options.request import Options


class Software:
    """Fills in the spec. The containers package is imported only for the jobs that need it."""

    def __init__(self, spec: Spec, options: Options, settings: GpuLab) -> None:
        self._spec, home, session = spec, settings.home_path, hub_session()
        self._image: Path | None = None  # one that the kernel is not in
        wants_none = (options.image or "").lower() == "none"
        if options.image and not wants_none:
            from ..containers import images, probe, runtime

            image = images.Images(settings).resolve(options.image)
            if not (session and session.image == str(image)):
                self._image = image
                spec.image, spec.runtime = str(image), str(runtime.runtime_folder(home))
                self._contents = probe.probe(image, Path(spec.runtime), home)
        if session and session.image:
            # A batch file was written for the host: it loads modules, and runs srun.
            wants_none |= spec.launcher == "sbatch" and not options.image
            self._leave_container(session, wants_none, home)
        if options.pip:
            from ..containers import packages, requirements

            lines = requirements.requirement_lines(options.pip)
            spec.packages = str(packages.packages_folder(lines, self._image, home, notebook.say))

    def _leave_container(self, session: HubSession, wants_none: bool, home: Path) -> None:
        """A Slurm job starts on the host. A local one stays in here."""
        from ..containers.launch import launch_folder

        spec = self._spec
        if spec.backend == "local":
            if self._image or wants_none:
                raise OptionError(
                    "A local job runs in your server's container. Leave out --image, "
                    "or use --backend slurm."
                )
            return
        if (
            wants_none
            and spec.kind not in ("command", "template")
            and sys.prefix != session.host_prefix
        ):
            raise OptionError(
                "--image none would leave this kernel's Python behind, since it is part of the "
                "image. Leave it out, or run a command: %submit --image none -- COMMAND"
            )
        runtime = Path(spec.runtime) if spec.runtime else None
        folder = launch_folder(session, runtime, environment_for_job(), home)
        spec.python = str(folder / "python")
        if not wants_none and spec.kind != "allocation":
            spec.image, spec.runtime = spec.image or session.image, str(folder)

    def check(self, capture: Capture) -> None:
        """Refuse inputs that the image's Python could not load."""
        if self._image:
            from ..containers.probe import check_packages

            extra = names_in(Path(self._spec.packages)) if self._spec.packages else []
            names = [name.removesuffix(".py") for name in extra]
            check_packages(self._image, self._contents, capture.packages(), names)
