"""The user's own modules that a model needs, as they were when its job was submitted.

Another notebook may lack `nets.py`, or have an edited one, or another project's.
"""

import importlib.machinery
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...state.analysis import user_modules
from ...state.analysis.user_modules import Snapshot, SnapshotFinder


def needed(snapshot: Snapshot, wanted: Iterable[str]) -> Snapshot:
    """Those of the snapshot's modules that are wanted, with their packages and imports."""
    found: Snapshot = {}
    todo = list(wanted)
    while todo:
        name = todo.pop()
        if parent := name.rpartition(".")[0]:
            todo.append(parent)
        if name in snapshot and name not in found and user_modules.is_module(name):
            path, source = found[name] = snapshot[name]
            todo += user_modules.imports_in(source, name if _is_package(path) else parent)
    return found


def _is_package(path: str) -> bool:
    return path.endswith("/__init__.py")


def are_here(snapshot: Snapshot) -> bool:
    """Whether an import in this process gives these very sources."""
    here = user_modules.take_snapshot(snapshot)
    is_same = all(name in here and here[name][1] == each[1] for name, each in snapshot.items())
    return is_same and not user_modules.edited_since_import({name: here[name] for name in snapshot})


class _Finder(SnapshotFinder):
    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        """A folder with no `__init__.py` is in no snapshot, and may be nowhere else either."""
        if name not in self.snapshot and any(key.startswith(f"{name}.") for key in self.snapshot):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return super().find_spec(name, path, target)


@contextmanager
def imported_apart(snapshot: Snapshot) -> Iterator[None]:
    """Inside the block these modules are imported anew from the snapshot. Afterwards the names
    mean what they did before, and only what was loaded meanwhile holds the copies."""
    packages = {name.partition(".")[0] for name in snapshot}

    def take_out() -> dict[str, Any]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    finder, before = _Finder(snapshot), take_out()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        take_out()
        sys.modules.update(before)
