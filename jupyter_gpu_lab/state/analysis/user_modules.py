"""The user's own modules: a job imports them as they were at the submit."""

import importlib.machinery
import importlib.util
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ...debug import suppress
from ...errors import TransferError
from ...patterns import lazy_pattern
from ...resources import format_size
from .code import fingerprint, nested_code

# A path and its bytes, under a module's name. A config file is under its absolute path.
Snapshot = dict[str, tuple[str, bytes]]

MAX_BYTES = 256 * 2**20
_LARGE_PACKAGE = 200  # modules: past this it is a library under work, not the user's settings
_IMPORT = lazy_pattern(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|.*)", re.M)
_US = __name__.partition(".")[0]
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_left_out: dict[str, str] = {}  # the config files that the last snapshot could not take, and why
_told: set[str] = set()


def is_module(key: str) -> bool:
    """Of a snapshot's key."""
    return not os.path.isabs(key)


@cache
def is_own_path(path: str) -> bool:
    installed = "/site-packages/" in path or "/dist-packages/" in path or "/lib/spack/" in path
    return not installed and not path.startswith(_STANDARD)


def file_of(module: object) -> str | None:
    with suppress(AttributeError, TypeError):  # without waking a lazy module
        if isinstance(path := object.__getattribute__(module, "__dict__").get("__file__"), str):
            return path
    return None


def is_own(module: Any) -> bool:
    """Whether it is beside the notebook, on a path the user added, or an editable install."""
    path = file_of(module)
    if not path or not path.endswith(".py") or not is_own_path(path):
        return False
    return module.__name__.partition(".")[0] not in (_US, "__main__", "__mp_main__")


def loaded_in(package: str) -> list[ModuleType]:
    """The loaded modules of a package, if it is one of the user's own."""
    top = sys.modules.get(package)
    if top is None or (file_of(top) and not is_own(top)):
        return []
    found = [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package and is_own(module)
    ]
    return found if len(found) <= _LARGE_PACKAGE else []


def imports_in(source: bytes, package: str = "") -> Iterator[str]:
    """Every module that the source may import. Too many is harmless."""
    for origin, names in _IMPORT.findall(source):
        prefix = origin.decode()
        if prefix.startswith("."):
            try:
                prefix = importlib.util.resolve_name(prefix, package)
            except ImportError:
                continue
        for name in re.findall(r"[\w.]+", names.decode(errors="replace")):
            yield f"{prefix}.{name}" if prefix else name


def take_snapshot(wanted: Iterable[str], path: list[str] | None = None) -> Snapshot:
    """The source of the own modules among `wanted`, their packages, and what they import.

    With them go the small config files in those packages.
    """
    snapshot: Snapshot = {}
    todo, seen, size = list(filter(is_module, wanted)), set(), 0
    while todo:
        parts = todo.pop().split(".")
        search = path
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            spec = _own_spec(name, search)
            if spec is None:
                break
            search = list(spec.submodule_search_locations or [])
            if name in seen or not (spec.origin or "").endswith(".py"):
                continue
            seen.add(name)
            with suppress(OSError), open(str(spec.origin), "rb") as file:
                source = file.read()
                snapshot[name] = (os.path.abspath(file.name), source)
                size += len(source)
                todo += imports_in(source, spec.parent or "")
                todo += [f"{name}.{each.removesuffix('.py')}" for each in _members(search)]
            if size > MAX_BYTES:
                raise TransferError(
                    f"Your own modules come to over {format_size(MAX_BYTES)} of source, at "
                    f"{spec.origin}. Install that package normally instead."
                )
    return dict(sorted((snapshot | _config_files_of(snapshot)).items()))


def _config_files_of(snapshot: Snapshot) -> Snapshot:
    _left_out.clear()
    if not (folders := set(_package_folders(snapshot))):
        return {}
    from . import config_files  # which most submits and jobs have no need of

    found = config_files.find(folders)
    _left_out.update(found.left_out)
    return {path: (path, data) for path, data in found.files.items()}


def _package_folders(snapshot: Snapshot) -> Iterator[str]:
    """Also those with no `__init__.py`. A lone module's folder is the notebook's, and not one."""
    for name, (path, _) in snapshot.items():
        depth = name.count(".") + (os.path.basename(path) == "__init__.py")
        yield from map(str, Path(path).parents[:depth])


def on_files_left_out() -> list[str]:
    """Warnings on the last snapshot, once for each file."""
    new = sorted(_left_out.keys() - _told)
    _told.update(new)
    return [
        f"{path} is not copied with your code: {_left_out[path]}. "
        "The job reads the file as it is when it runs."
        for path in new
    ]


def snapshot_of_script(path: str) -> Snapshot:
    """The script, under `__main__`, and the own modules that it imports."""
    with open(path, "rb") as file:
        source = file.read()
    compile(source, path, "exec", dont_inherit=True)  # a syntax error need not wait in the queue
    return take_snapshot(imports_in(source), [os.path.dirname(path)]) | {"__main__": (path, source)}


def _members(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        for entry in os.scandir(folder):
            is_module = entry.name.endswith(".py") and entry.name != "__init__.py"
            if is_module or os.path.isfile(os.path.join(entry.path, "__init__.py")):
                yield entry.name


def _own_spec(name: str, search: list[str] | None) -> importlib.machinery.ModuleSpec | None:
    if name in (_US, "__main__", "") or name in sys.stdlib_module_names:
        return None
    beside_script = search is not None and "." not in name
    spec = None if beside_script else getattr(sys.modules.get(name), "__spec__", None)
    with suppress(ImportError, ValueError, KeyError):
        if spec is None and search is not None:
            spec = importlib.machinery.PathFinder.find_spec(name, search)
        if spec is None and "." not in name:
            spec = importlib.util.find_spec(name)
    if spec is None:
        return None
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or [])
    return spec if any(is_own_path(str(place)) for place in places) else None


def edited_since_import(snapshot: Snapshot) -> list[str]:
    """Files whose functions differ from those that the notebook is running."""
    if not snapshot:
        return []
    import psutil

    started = psutil.Process().create_time()
    edited = []
    for name, (path, source) in snapshot.items():
        with suppress(OSError, SyntaxError, ValueError):
            if name in sys.modules and os.stat(path).st_mtime > started - 2:
                code = compile(source, path, "exec", dont_inherit=True)
                written = {fingerprint(each) for each in nested_code(code)}
                live = [f.__code__ for f in _functions_of(sys.modules[name])]
                if any(c.co_filename == path and fingerprint(c) not in written for c in live):
                    edited.append(path)
    return edited


def _functions_of(module: ModuleType) -> Iterator[FunctionType]:
    for value in list(vars(module).values()):
        for each in vars(value).values() if isinstance(value, type) else [value]:
            if isinstance(each, FunctionType):
                yield each


class SnapshotFinder:
    """Imports from a snapshot. `__file__` stays the real path, so that data files are found."""

    def __init__(self, snapshot: Snapshot, cell: str = "", job: Path | None = None) -> None:
        self.snapshot, self.cell, self.began = snapshot, cell, time.time()
        self.job = job  # its folder

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        if files := {key: data for key, (_, data) in self.snapshot.items() if not is_module(key)}:
            from .config_files import StoredFiles

            StoredFiles(files, self.cell, self.job).install()

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self.snapshot:
            return None
        file, source = self.snapshot[name]
        with suppress(OSError):  # a file that the cell itself has just rewritten
            if os.path.basename(file) in self.cell and os.stat(file).st_mtime > self.began - 0.02:
                return None
        loader = _SnapshotLoader(name, file)
        loader.source = source
        return importlib.util.spec_from_file_location(name, file, loader=loader)


class _SnapshotLoader(importlib.machinery.SourceFileLoader):
    source: bytes

    def get_data(self, path: str) -> bytes:
        """What `pkgutil.get_data` calls. The usual one goes past `open`."""
        with open(path, "rb") as file:
            return file.read()

    def get_code(self, fullname: str) -> Any:
        import linecache

        text = importlib.util.decode_source(self.source)
        linecache.cache[self.path] = (len(text), None, text.splitlines(True), self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)
