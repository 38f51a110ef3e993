"""A folder of course files. A broken one spoils only itself, and edits need no restart."""

import os
import threading
from pathlib import Path

from ..errors import OptionError
from .course import Course
from .files import read_course


class Catalogue:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._stamp: object = None
        self._courses: dict[str, Course | OptionError] = {}

    def read(self) -> dict[str, Course | OptionError]:
        """Each course by name, or what is wrong with its file."""
        with self._lock:
            if (stamp := self._changes()) != self._stamp:
                paths = sorted(self._folder.glob("[!.]*.[tT][oO][mM][lL]"))
                self._courses = {path.stem.lower(): _course_or_error(path) for path in paths}
                self._stamp = stamp
            return self._courses

    def _changes(self) -> list[tuple[str, int, int]]:
        stamps = []
        for folder, inner, names in os.walk(self._folder):
            inner[:] = [name for name in inner if not name.startswith(".")]
            for path in (os.path.join(folder, name) for name in names):
                try:
                    status = os.stat(path)
                except OSError:
                    continue
                stamps.append((path, status.st_ctime_ns, status.st_size))
        return stamps


def _course_or_error(path: Path) -> Course | OptionError:
    try:
        return read_course(path)
    except OptionError as error:
        return error
    except (OSError, RuntimeError, ValueError) as error:  # a loop of links, for one
        return OptionError(f"Cannot read {path}: {error}")
