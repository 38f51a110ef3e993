"""Follows a Dockerfile at the submit, with nothing run: to refuse early, and to keep its files."""

import re
from pathlib import Path

from ...errors import OptionError
from ..images import Images, is_address
from .context import Context
from .steps import Copy, Run, State
from .syntax import Instruction
from .words import UNKNOWN


class Survey:
    """A `Builder` that only takes notes. `folder` is the Dockerfile's."""

    def __init__(self, context: Context, images: Images, folder: Path) -> None:
        self._context, self._images, self._folder = context, images, folder
        self.bases: dict[str, str] = {}
        self.remarks: dict[str, int] = {}  # each with the first line that it is for

    def announce(self, instruction: Instruction) -> None:
        pass

    def remark(self, instruction: Instruction, text: str) -> None:
        self.remarks.setdefault(text, instruction.line)

    def image(self, name: str) -> State:
        if UNKNOWN in name:
            raise OptionError("An image's name cannot come from another image's variable.")
        if name != "scratch":
            self.bases[name] = self._located(name)
        return State(is_read=name == "scratch")

    def _located(self, name: str) -> str:
        """As for Docker, a local image comes before a registry's."""
        if is_address(name):
            return name
        wanted = name.lower().removesuffix(":latest").removesuffix(".sif")
        listed = [each.path for each in self._images.list() if each.name.lower() == wanted]
        if name.startswith(("/", ".", "~")) or name.endswith(".sif"):
            path = self._folder / Path(name).expanduser()
            if path.is_file() or (path / ".singularity.d").is_dir():
                return str(path.absolute())
            if not listed:
                raise OptionError(f"There is no image {path}. `gpulab images` lists yours.")
        if listed:
            return str(listed[0])
        if not re.fullmatch(r"\w[\w./:@-]*", name, re.ASCII):
            raise OptionError(f"{name!r} cannot name an image.")
        return f"docker://{name}"

    def duplicate(self, stage: State) -> State:
        return stage.copy()

    def make_folder(self, stage: State, path: str) -> None:
        pass

    def run(self, stage: State, step: Run) -> None:
        for mount in step.mounts:
            if mount.source is not None and not mount.origin:
                self._keep(mount.source)

    def copy(self, stage: State, step: Copy) -> None:
        for source in [] if step.origin else step.sources:
            self._keep(source)

    def _keep(self, source: str) -> None:
        """Where only the job can know the name, all the folder that it is in."""
        if UNKNOWN in source:
            source = source.partition(UNKNOWN)[0].rpartition("/")[0]
        self._context.keep(source)
