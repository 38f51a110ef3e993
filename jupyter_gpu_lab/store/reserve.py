"""Room that a running job sets aside, so that it can say how it ended on a disk that is full."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..debug import suppress
from .files import open_private

_RECORD_BYTES = 32 * 2**10
_SPARE_BYTES = 224 * 2**10  # for the last of its output


@dataclass(frozen=True)
class Reserve:
    path: Path

    def fill(self) -> None:
        with suppress(OSError), open(open_private(self.path, os.O_WRONLY), "wb") as file:
            file.write(os.urandom(_RECORD_BYTES + _SPARE_BYTES))  # zeros may take no room

    def free_spare(self) -> None:
        with suppress(OSError):
            os.truncate(self.path, _RECORD_BYTES)

    def become(self, target: Path, data: bytes) -> None:
        """Overwriting needs no new block, and renaming no new file."""
        with open(self.path, "r+b") as file:
            file.write(data)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        self.path.replace(target)
