"""A file that is still arriving. What has come is kept, so that a transfer can resume.

Two processes may fill one part at once with no lock. Each writes the same bytes at the same
places, and begins no later than the end of what is there.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from ...debug import suppress
from ...store.blobs import digest_of
from ...store.files import make_folder, open_private

_STEP = 2**22


@dataclass(frozen=True)
class Part:
    path: Path

    @classmethod
    def of_blob(cls, blob: Path) -> "Part":
        """Named as a draft, so that the collector deletes one that is given up."""
        return cls(blob.with_name(f".{blob.name}.draft"))

    def size(self) -> int:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size
        return 0

    def write(self, offset: int, data: bytes) -> None:
        """Does nothing if that would leave a hole: another process has finished the part."""
        if offset > self.size():
            return
        make_folder(self.path.parent)
        with open(open_private(self.path, os.O_WRONLY), "wb") as file:
            file.seek(offset)
            file.write(data)

    def become_blob(self, blob: Path) -> bool:
        """Whether the blob is there now. A part with other content than its name is dropped."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if digest_of(iter(lambda: file.read(_STEP), b"")) == blob.name:
                os.replace(self.path, blob)
            else:
                self.path.unlink()
        return blob.exists()
