"""What a folder here and its folder on a host last had in common, in `projects/` under GPULAB_HOME.

With that, a file that differs is known to have changed here, there or on both sides.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path, PurePosixPath

from ...errors import StoreError
from ...resources import first_few
from ...store.blobs import digest_of
from ...store.files import make_folder, read_cache, write_json

FORMAT = 1
_STEP = 2**22
_NAMES_SHOWN = 6


@dataclass
class Ledger:
    host: str
    here: str
    there: str
    digests: dict[str, str] = field(default_factory=dict)  # by name
    sent: list[str] = field(default_factory=list)  # the names whose content came from here

    @classmethod
    def load(cls, home: Path, host: str, there: str) -> "Ledger | None":
        saved = read_cache(_path(home, host, there))
        if not saved:
            return None
        if saved.pop("format", None) != FORMAT:
            raise StoreError(f"A newer release sent files to {host}. Upgrade jupyter-gpu-lab.")
        return cls(**{each.name: saved[each.name] for each in fields(cls)})

    def save(self, home: Path) -> None:
        path = _path(home, self.host, self.there)
        make_folder(path.parent)
        write_json(path, {"format": FORMAT, **asdict(self)})

    def note(self, name: str, digest: str, is_sent: bool) -> None:
        self.forget(name)
        self.digests[name] = digest
        self.sent += [name] * is_sent

    def forget(self, name: str) -> None:
        self.digests.pop(name, None)
        if name in self.sent:
            self.sent.remove(name)


def _path(home: Path, host: str, there: str) -> Path:
    return home / "projects" / f"{digest_of([os.fsencode(f'{host}:{there}')])}.json"


def file_digest(path: Path, size: int | None = None) -> str | None:
    """Of its first `size` bytes, or of all. None if it is no file."""
    if not path.is_file():
        return None
    size = path.stat().st_size if size is None else size
    with path.open("rb") as file:
        return digest_of(file.read(min(_STEP, size - start)) for start in range(0, size, _STEP))


def beside(name: str, label: str) -> str:
    """A name for another version of a file: `model.pt` becomes `model.LABEL.pt`."""
    path = PurePosixPath(name)
    return str(path.with_name(f"{path.stem}.{label}{path.suffix}"))


def listed(names: Iterable[str]) -> str:
    """For a message."""
    every = [name.encode(errors="replace").decode() for name in names]
    return first_few(every, _NAMES_SHOWN)
