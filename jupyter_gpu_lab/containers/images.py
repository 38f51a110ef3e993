"""The user's and the site's container images."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config import GpuLab
from ..debug import suppress
from ..errors import OptionError, suggest
from ..store.blobs import digest_of
from ..store.files import make_folder, names_in
from .apptainer import program
from .tools import run_tool

_ADDRESS = re.compile(r"(docker|oras|library|docker-archive|oci-archive|docker-daemon):")
BUILD_SECONDS = 4 * 3600


def is_address(text: str) -> bool:
    return bool(_ADDRESS.match(text))


class Image(NamedTuple):
    name: str
    path: Path
    owner: str  # "personal" or "site"


class Images:
    def __init__(self, settings: GpuLab) -> None:
        self._personal = settings.home_path / "images"
        self._site = [Path(folder).expanduser() for folder in settings.image_folders]

    def list(self) -> list[Image]:
        """Personal ones first: they hide the site's of the same name."""
        folders = [(self._personal, "personal"), *((folder, "site") for folder in self._site)]
        return [
            Image(name.removesuffix(".sif"), folder / name, owner)
            for folder, owner in folders
            for name in sorted(names_in(folder))
            if name.endswith(".sif")
        ]

    def describe(self) -> Sequence[dict[str, Any]]:
        """`list`, with sizes and times, as JSON can hold it."""
        found = []
        for image in self.list():
            with suppress(FileNotFoundError):  # a broken link, or just removed
                status = image.path.stat()
                facts = {"bytes": status.st_size, "modified": status.st_mtime}
                found.append(image._asdict() | {"path": str(image.path)} | facts)
        return found

    def resolve(self, text: str, site_first: bool = False) -> Path:
        """A name, a file or a sandbox folder, or an address, which is fetched once."""
        if is_address(text):
            name = re.sub(r"[^\w.-]+", "-", text.rpartition("/")[2], flags=re.ASCII)[:60]
            name = f"{name.strip('-.')}-{digest_of([text.encode()])[:8]}"
            fetched = self._personal / f"{name}.sif"
            return fetched if fetched.exists() else self.add(name, text)
        images, path = self.list(), Path(text).expanduser()
        named = [each for each in images if each.name.lower() == text.lower().removesuffix(".sif")]
        if site_first and (shared := [each for each in named if each.owner == "site"]):
            return shared[0].path
        if path.is_file() or (path / ".singularity.d").is_dir():
            return path.absolute()
        if named:
            return named[0].path
        hint = suggest(text, [image.name for image in images])
        raise OptionError(f"There is no image {text!r}.{hint} `gpulab images` lists them.")

    def add(self, name: str, source: str, site: bool = False) -> Path:
        """From a `.sif` file, an address, a definition file or a root folder."""
        target = self.check_new(name, source, site)
        place_image(source if is_address(source) else _absolute(source), target, site)
        return target

    def check_new(self, name: str, source: str, site: bool = False) -> Path:
        """Where `add` would put it, unless that can be refused at once."""
        target = self.path_for(name, site)
        if target.exists():
            raise OptionError(
                f"The image {name!r} exists. Remove it first, or choose another name."
            )
        if not is_address(source) and not os.path.exists(_absolute(source)):
            raise OptionError(f"There is no file {_absolute(source)}.")
        return target

    def remove(self, name: str, site: bool = False) -> None:
        path = self.path_for(name, site)
        if not path.exists():
            owner = "site" if site else "personal"
            raise OptionError(f"There is no {owner} image {name!r}. `gpulab images` lists them.")
        path.unlink()

    def path_for(self, name: str, site: bool) -> Path:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise OptionError(f"{name!r} cannot name an image: use letters, digits, . + - and _.")
        if site and not self._site:
            raise OptionError("No folder for site images is set: set c.GpuLab.image_folders.")
        return (self._site[0] if site else self._personal) / f"{name.removesuffix('.sif')}.sif"


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def place_image(source: str, target: Path, is_shared: bool) -> None:
    """Make the image under another name, so that one which is there stays whole until then."""
    draft = target.with_name(f".{target.stem}.{os.urandom(4).hex()}.draft")
    try:
        if is_shared:  # others must be able to read it
            target.parent.mkdir(parents=True, exist_ok=True)
        else:
            make_folder(target.parent)
        if source.endswith(".sif") and os.path.isfile(source):
            run_tool([program(), "sif", "list", source], f"{source} is not an image", 60)
            shutil.copyfile(source, draft)
        else:
            build = [program(), "build", str(draft), source]
            run_tool(build, f"Cannot make an image from {source}", BUILD_SECONDS)
        draft.chmod(0o644 if is_shared else 0o600)
        draft.rename(target)
    finally:
        draft.unlink(missing_ok=True)
