"""A pause that ends early when a file is made in a folder by a process of this machine."""

import ctypes
import os
import select
from pathlib import Path

_IN_MOVED_TO, _IN_CREATE = 0x80, 0x100


class Doorbell:
    """It is inotify's. Where the user has none left, a pause just takes its whole time."""

    def __init__(self, folder: Path) -> None:
        libc = ctypes.CDLL(None)
        descriptor = libc.inotify_init1(os.O_CLOEXEC)
        self._descriptors = [descriptor] if descriptor >= 0 else []
        libc.inotify_add_watch(descriptor, os.fsencode(folder), _IN_MOVED_TO | _IN_CREATE)

    def pause(self, seconds: float) -> None:
        for descriptor in select.select(self._descriptors, [], [], seconds)[0]:
            os.read(descriptor, 2**16)
