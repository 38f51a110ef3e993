"""What a build's job is given: `build/` in its folder, with the request and the context's files."""

from dataclasses import asdict, dataclass
from pathlib import Path

from ...errors import StoreError
from ...store.files import read_json, write_json
from .syntax import Instruction, parse

FORMAT = 1
CONTEXT = "context.tar"


@dataclass(frozen=True)
class Request:
    image: str  # the file to make
    is_shared: bool  # with the whole site
    file: str  # the Dockerfile's name, for errors
    text: str
    arguments: dict[str, str]  # --build-arg
    target: str | None
    bases: dict[str, str]  # each image that it names: a path, or an address

    def instructions(self) -> list[Instruction]:
        return parse(self.text, self.file)

    def write(self, folder: Path) -> None:
        write_json(folder / "request.json", {"format": FORMAT, **asdict(self)}, sync=True)


def read_request(folder: Path) -> Request:
    saved = read_json(folder / "request.json")
    if not saved:
        raise StoreError("This build's files have been deleted. Run `gpulab images build` again.")
    if saved.pop("format") > FORMAT:
        raise StoreError("A newer release queued this build. Upgrade jupyter-gpu-lab.")
    return Request(**saved)
