"""Prepares what a job runs in: its image, and the packages of --pip."""

from pathlib import Path

from ..config import GpuLab
from ..state.capture import Capture
from ..store.files import names_in
from ..store.records import Spec
from . import notebook
from .options import Options


class Software:
    """Fills in the spec. The containers package is imported only for the jobs that need it."""

    def __init__(self, spec: Spec, options: Options, settings: GpuLab) -> None:
        self._spec, home, image = spec, settings.home_path, None
        if options.image:
            from ..containers import images, probe, runtime

            image = images.Images(settings).resolve(options.image)
            spec.image, spec.runtime = str(image), str(runtime.runtime_folder(home))
            self._contents = probe.probe(image, Path(spec.runtime), home)
        if options.pip:
            from ..containers import packages

            lines = packages.requirement_lines(options.pip)
            spec.packages = str(packages.packages_folder(lines, image, home, notebook.say))

    def check(self, capture: Capture) -> None:
        """Refuse inputs that the image's Python could not load."""
        if image := self._spec.image:
            from ..containers.probe import check_packages

            extra = names_in(Path(self._spec.packages)) if self._spec.packages else []
            names = [name.removesuffix(".py") for name in extra]
            check_packages(Path(image), self._contents, capture.packages(), names)
