"""A folder of course files. A broken one spoils only itself, and edits need no restart."""

import os
import threading
from dataclasses import replace
from pathlib import Path

from ..errors import OptionError
from .course import Course
from .files import BrokenCourse, read_course


def known_course(entry: Course | OptionError | None) -> Course | None:
    """What can be told of a catalogue's entry, even a broken one. Nobody may join by this."""
    if isinstance(entry, BrokenCourse):
        return entry.known
    return entry if isinstance(entry, Course) else None


class Catalogue:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._stamp: object = None
        self._courses: dict[str, Course | OptionError] = {}

    def read(self) -> dict[str, Course | OptionError]:
        """Each course by name, or what is wrong with its file. A roster's bad rows are skipped."""
        with self._lock:
            if (stamp := self._changes()) != self._stamp:
                paths = sorted(self._folder.glob("[!.]*.[tT][oO][mM][lL]"))
                self._courses = {path.stem.lower(): self._read_one(path) for path in paths}
                self._stamp = stamp
            return self._courses

    def _read_one(self, path: Path) -> Course | BrokenCourse:
        """A broken course keeps what was last known of it, since its servers go on running."""
        before = known_course(self._courses.get(path.stem.lower()))
        try:
            return read_course(path, skip_bad_rows=True)
        except BrokenCourse as error:  # in its roster alone
            if error.known and before:
                error.known = replace(error.known, students=before.students)
            return error
        except OptionError as error:
            return BrokenCourse(str(error), before)
        except (OSError, RuntimeError, ValueError) as error:  # a loop of links, for one
            return BrokenCourse(f"Cannot read {path}: {error}", before)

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
