"""The decoded pictures, in one scratch file that has no name, and so ends with the job.

A compressed tar can only be read in order, and decoding a photograph costs far more than a step
on a GPU. So each picture is decoded once, and every epoch reads it from here.
"""

import os
import tempfile
from array import array
from pathlib import Path

import psutil
import torch
from PIL import Image

from ...errors import JobError
from .pixels import MODES, as_tensor


class Cache:
    def __init__(self, size: int, channels: int, spare_folder: Path) -> None:
        self.size, self.channels = size, channels
        self._folder = _scratch_folder(spare_folder)
        self._file = tempfile.TemporaryFile(dir=self._folder, prefix=".pictures-")  # noqa: SIM115
        self._starts, self._widths = array("q", [0]), array("q")

    def add(self, picture: Image.Image) -> int:
        """Returns its number."""
        try:
            self._file.write(picture.tobytes())
            self._file.flush()
        except OSError as error:
            raise JobError(
                f"The decoded pictures do not fit in {self._folder} ({error.strerror}). Name a "
                "folder with more room, with --env TMPDIR=FOLDER, or lower the size."
            ) from None
        self._starts.append(self._file.tell())
        self._widths.append(picture.width)
        return len(self._widths) - 1

    def read(self, number: int) -> torch.Tensor:
        start, width = self._starts[number], self._widths[number]
        data = os.pread(self._file.fileno(), self._starts[number + 1] - start, start)
        height = len(data) // (width * self.channels)
        return as_tensor(Image.frombytes(MODES[self.channels], (width, height), data), self.size)

    def close(self) -> None:
        self._file.close()


def _scratch_folder(spare: Path) -> Path:
    """The temporary folder, unless its files would be held in memory."""
    folder = Path(tempfile.gettempdir()).resolve()
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "")
    return spare if kind in ("tmpfs", "ramfs") else folder
