"""Small config files inside the user's own packages: a job reads them as they were at the submit.

A module's `__file__` stays its real path, so that its data is found and what it writes lands
there. So we cannot hand the job a copy of the folder. Instead `open` is wrapped, and gives the
snapshot's bytes for a file that has changed since.
"""

import builtins
import io
import os
import pkgutil
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...debug import suppress
from ...errors import GpulabError
from ...resources import format_size
from ...store.blobs import digest_of
from ...store.files import make_folder, names_in, touch
from ...store.folder import JobFolder

MAX_FILE_BYTES = 256 * 2**10
MAX_TOTAL_BYTES = 8 * 2**20
MAX_FILES = 500
MAX_IN_FOLDER = 100  # files of one type: more are a data set
_MAX_FOLDERS = 200  # that are not packages themselves
_MAX_ENTRIES = 1000  # read of one folder
_MARKS = "rewritten"  # in a job's folder

_CONFIG = re.compile(
    r"\.(ya?ml|json[c5]?|jsonnet|toml|ini|cfg|conf(ig)?|gin|properties|xml|txt|j2|jinja2?)", re.I
)
_WRITTEN_BY_RUNS = re.compile(
    r"__pycache__|outputs?|results?|logs?|runs|multirun|wandb|mlruns|checkpoints?|lightning_logs"
    r"|cache|node_modules|venv|.*\.(egg|dist)-info",
    re.I,
)
_SECRET_NAME = re.compile(
    r"secret|credential|passw|api.?key|private|service.?account|kaggle"
    r"|(?<![a-z])(token|auth|keys?|creds?)(?![a-z])",
    re.I,
)
_SECRET_TEXT = re.compile(
    rb"PRIVATE KEY-----|://[^\s/:@]+:[^\s/@$]+@"
    rb"|(?:passw(?:or)?d|secret|(?:api|access|secret|private)[_-]?key"
    rb"|(?:(?:api|access|auth|hf|hub|github|bot)[_-]?|(?<![\w-]))token)"
    rb"""["']?[ \t]*[:=][ \t]*["']?(?!null\b|none\b|true\b|false\b)[\w+/][^\s"']{3}""",
    re.I,
)
_COMMAND = re.compile(r"^\s*%%(?:ba)?sh\b(?s:.*)|^\s*!.*|^.*\b(?:subprocess|system)\b.*", re.M)


@dataclass
class Found:
    files: dict[str, bytes] = field(default_factory=dict)  # by absolute path
    left_out: dict[str, str] = field(
        default_factory=dict
    )  # those that a user would expect, and why


def find(package_folders: Iterable[str]) -> Found:
    """Those in these folders, and in their subfolders that are not packages."""
    found, size = Found(), 0
    for entry in _candidates(sorted(set(package_folders))):
        with suppress(OSError):
            if entry.stat().st_size > MAX_FILE_BYTES:
                continue
            with open(entry.path, "rb") as file:
                data = file.read()
            size += len(data)
            if len(found.files) == MAX_FILES or size > MAX_TOTAL_BYTES:
                limits = f"{MAX_FILES} files or {format_size(MAX_TOTAL_BYTES)}"
                found.left_out[entry.path] = f"it and the files after it are past {limits}"
                break
            if _SECRET_TEXT.search(data):
                found.left_out[entry.path] = "it seems to hold a password or a key"
            else:
                found.files[entry.path] = data
    return found


def _candidates(packages: list[str]) -> Iterator[os.DirEntry]:
    """The nearest first, so that a limit cuts off what is least likely to be a package's own."""
    todo, room = deque(packages), _MAX_FOLDERS
    while todo:
        by_suffix: dict[str, list[os.DirEntry]] = {}
        for entry in _entries(todo.popleft()):
            stem, suffix = os.path.splitext(entry.name)
            is_private = stem.startswith(".") or _SECRET_NAME.search(stem)
            if entry.is_dir(follow_symlinks=False):
                is_skipped = is_private or _WRITTEN_BY_RUNS.fullmatch(entry.name)
                if room and entry.path not in packages and not is_skipped:
                    todo.append(entry.path)
                    room -= 1
            elif _CONFIG.fullmatch(suffix) and entry.is_file() and not is_private:
                by_suffix.setdefault(suffix.lower(), []).append(entry)
        for entries in by_suffix.values():
            yield from entries if len(entries) <= MAX_IN_FOLDER else ()


def _entries(folder: str) -> list[os.DirEntry]:
    """None for a folder so large that it must hold data."""
    entries: list[os.DirEntry] = []
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            entries.append(entry)
            if len(entries) > _MAX_ENTRIES:
                return []
    return sorted(entries, key=lambda entry: entry.name)


class StoredFiles:
    """In a job: serves the snapshot's files.

    A file that a job writes is its output, and is read from the disk from then on. The writer
    leaves a mark in its `job` folder, for its other ranks and attempts and the jobs after it.
    """

    def __init__(self, files: dict[str, bytes], cell: str, job: Path | None) -> None:
        self._files, self._job = files, job
        self._commands = "\n".join(_COMMAND.findall(cell))
        self._names = {os.path.basename(path) for path in files}
        self._began = time.time()
        self._written: set[str] = set()

    def install(self) -> None:
        self._by_real_path = {os.path.realpath(path): path for path in self._files}
        builtins.open = io.open = _Wrapper(io.open, self._open)
        if shell := sys.modules.get("IPython.core.interactiveshell"):
            shell.io_open = io.open  # type: ignore[attr-defined]  # behind a cell's own `open`
        _wrap_in_os("rename", self._rename)
        _wrap_in_os("replace", self._rename)
        if not all(map(os.path.exists, self._files)):
            _wrap_in_os("stat", self._stat)

    def _path_of(self, file: Any) -> str | None:
        """Its key among the files, if it is one of them."""
        if not isinstance(file, str | bytes | os.PathLike):
            return None
        path = os.fsdecode(file)
        if os.path.basename(path) not in self._names:
            return None
        return self._by_real_path.get(os.path.realpath(path))

    def _note_written(self, path: str) -> None:
        self._written.add(path)
        if self._job:
            with suppress(OSError):
                make_folder(self._job / _MARKS)
                touch(self._job / _MARKS / digest_of([os.fsencode(path)]))

    def _has_mark(self, path: str) -> bool:
        name, folder = digest_of([os.fsencode(path)]), self._job and JobFolder(self._job)
        with suppress(GpulabError):  # an earlier job has been deleted
            while folder:
                if name in names_in(folder.path / _MARKS):
                    return True
                folder, _ = folder.parent() or (None, None)
        return False

    def _is_superseded(self, path: str) -> bool:
        """Whether someone other than a job has changed or removed it since the submit."""
        if path in self._written:
            return False
        with suppress(OSError), io.FileIO(path) as file:
            if file.read(MAX_FILE_BYTES + 1) == self._files[path]:
                return False
            is_new = os.fstat(file.fileno()).st_mtime > self._began - 0.02
            if is_new and os.path.basename(path) in self._commands:
                return False  # the cell has rewritten it with a shell command
        return not self._has_mark(path)

    def _copy_of(self, path: str) -> int:
        """A descriptor of a file with no name."""
        with tempfile.TemporaryFile() as file:
            file.write(self._files[path])
            file.seek(0)
            return os.dup(file.fileno())

    def _open(self, real: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        path = self._path_of(arguments[0] if arguments else options.get("file"))
        if path:
            mode = arguments[1] if len(arguments) > 1 else options.get("mode", "r")
            has_opener = len(arguments) > 7 or options.get("opener")
            if not set(mode) <= set("rbt"):
                self._note_written(path)
            elif not has_opener and self._is_superseded(path):
                options["opener"] = lambda *_: self._copy_of(path)
        return real(*arguments, **options)

    def _rename(self, real: Callable[..., Any], /, src: Any, dst: Any, **options: Any) -> None:
        real(src, dst, **options)
        for path in filter(None, map(self._path_of, (src, dst))):
            self._note_written(path)

    def _stat(self, real: Callable[..., Any], /, path: Any, **options: Any) -> Any:
        """So that a file that was deleted in the meantime still exists."""
        try:
            return real(path, **options)
        except FileNotFoundError:
            if not (stored := self._path_of(path)) or not self._is_superseded(stored):
                raise
        with io.FileIO(self._copy_of(stored)) as copy:
            return os.fstat(copy.fileno())


def _wrap_in_os(name: str, handler: Callable[..., Any]) -> None:
    """`shutil` and others look for a function in these sets, to learn what it can do."""
    real = getattr(os, name)
    setattr(os, name, wrapper := _Wrapper(real, handler))
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if real in able:
            able.add(wrapper)


class _Wrapper:
    """Stands for a built-in function. Like that, it binds no `self`, and pickles by its name."""

    def __init__(self, real: Callable[..., Any], handler: Callable[..., Any]) -> None:
        self.__wrapped__, self._handler = real, handler
        self.__name__ = self.__qualname__ = real.__name__
        self.__doc__ = real.__doc__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True  # from IPython's tracebacks
        return self._handler(self.__wrapped__, *arguments, **options)

    def __reduce__(self) -> tuple:
        module = "io" if self.__name__ == "open" else "os"
        return pkgutil.resolve_name, (f"{module}:{self.__name__}",)
