"""Tells whether a new Python would still import what a warm process has imported."""

import os
import sys
from collections.abc import Iterable

from ...debug import suppress
from ...state.analysis.user_modules import file_of, is_own_path
from ...store.records import Spec

_METADATA = (".dist-info", ".egg-info", ".egg-link", ".pth")


class Installed:
    """Make it before the imports, have it in `sys.meta_path` during them, and then `finish` it."""

    def __init__(self, path: Iterable[str]) -> None:
        self._listings = {folder: _names_in(folder) for folder in set(map(os.path.abspath, path))}
        self._looked_for: set[str] = set()  # found or not: a library may do without one
        self._files: dict[str, tuple[int, ...]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._looked_for.add(name.partition(".")[0])

    def finish(self) -> None:
        files = filter(None, map(file_of, list(sys.modules.values())))
        self._files = {file: _stamp(file) for file in files if os.path.isabs(file)}

    def is_same_for(self, spec: Spec) -> bool:
        own_modules = {name.partition(".")[0] for name in (spec.inputs or {}).get("modules", ())}
        return (
            own_modules.isdisjoint(self._looked_for)
            and not any(map(self._has_other_modules, self._listings))
            and all(_stamp(file) == stamp for file, stamp in self._files.items())
        )

    def _has_other_modules(self, folder: str) -> bool:
        """In a folder of the user's, files come and go that no import would look at."""
        changed = (_names_in(folder) ^ self._listings[folder]) - {"__pycache__"}
        if not is_own_path(f"{folder}/"):
            return bool(changed)
        return any(
            name.endswith(_METADATA) or name.partition(".")[0] in self._looked_for
            for name in changed
        )


def _names_in(folder: str) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))
    return set()


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
