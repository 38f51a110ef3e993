"""Joins a task's logs and event files into its curves.

A process reads only what a file has gained since its last look. What took long to read is saved
beside an ended task, for the next process.
"""

import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ...debug import suppress
from ...errors import StoreError
from ..files import write_record
from ..folder import JobFolder, Task
from . import log
from .curve import Curve, Points
from .events import read_events

SAVED = "curves.json"
SAVED_POINTS = 400  # of each curve
_WORTH_SAVING = 2**13  # bytes of logs and event files
_REMEMBERED_FILES = 256
_MAX_FOLDERS = 200  # of a task's TensorBoard logs
_LOG_NAME = re.compile(rf"{log.PREFIX}(\d+){re.escape(log.SUFFIX)}")
_RANK_FOLDER = re.compile(r"rank-(\d+)")

Curves = dict[str, Curve]
_Runs = dict[tuple[str, str], Curve]  # by run and name

_remembered: OrderedDict[Path, Points] = OrderedDict()
_lock = threading.Lock()  # a server reads in several threads


def read_curves(folder: JobFolder, task: int = 0) -> Curves:
    """A task's curves so far, by name. Of the ranks that have a name, the lowest gives it."""
    files = _Files(folder, folder.task(task))
    if not (files.logs or files.boards):
        return {}
    saved = files.saved()
    if saved is not None:
        return saved
    with _lock:
        curves = files.read()
    if sum(files.sizes.values()) > _WORTH_SAVING and files.task.has_ended():
        files.save(curves)
    return curves


def save_curves(folder: JobFolder, task: int) -> None:
    """For a job as it ends, so that no reader needs a long log, or TensorFlow's event files."""
    files = _Files(folder, folder.task(task))
    with _lock:
        curves = files.read()
    if sum(files.sizes.values()) > _WORTH_SAVING or files.sizes.keys() - files.logs.keys():
        files.save(curves)


class _Files:
    """One look at the files of a task's curves."""

    def __init__(self, folder: JobFolder, task: Task) -> None:
        self.folder, self.task = folder, task
        self._names = task.names()
        self.logs: dict[Path, int] = {}  # their ranks, with earlier attempts first
        for number in sorted(int(name) for name in self._names if name.isdecimal()):
            attempt = task.attempt(number)
            for match in filter(None, map(_LOG_NAME.fullmatch, attempt.names())):
                self.logs[attempt.path / match[0]] = int(match[1])
        self.boards = dict(_event_files(folder, task.index))
        self.sizes: dict[Path, int] = {}  # of those that were read
        self._is_whole = True

    def read(self) -> Curves:
        by_rank: dict[int, Curves] = {}
        copied: set[str] = set()
        boards = dict(self.boards)
        for path, rank in self.logs.items():
            points = self._points(path, log.read_log)
            _continue(by_rank.setdefault(rank, {}), _named(points.curves))
            copied |= points.copied
            boards |= {Path(each): rank for each in points.event_files}
        runs_by_rank: dict[int, _Runs] = {}
        for path in sorted(boards, key=lambda path: path.name):  # which starts with its time
            if path.name not in copied:
                copied.add(path.name)  # a log may name it by another path
                curves = self._points(path, read_events).curves
                runs = {(str(path.parent), name): curve for (_, name), curve in curves.items()}
                _continue(runs_by_rank.setdefault(boards[path], {}), runs)
        joined: Curves = {}
        for rank in sorted({*by_rank, *runs_by_rank}):
            for each in (by_rank.get(rank, {}), _named(runs_by_rank.get(rank, {}))):
                joined |= {name: each[name].thinned() for name in each if name not in joined}
        return joined

    def _open(self, path: Path) -> BinaryIO:
        return self.folder.pack.open(path) if path in self.logs else open(path, "rb")

    def _size_of(self, path: Path) -> int:
        """By opening it, since NFS answers a `stat` from its cache."""
        with suppress(OSError), self._open(path) as file:
            return file.seek(0, os.SEEK_END)
        return 0

    def _points(self, path: Path, read: Callable[[BinaryIO, Points], None]) -> Points:
        points = _remembered.pop(path, None) or Points()
        try:
            with self._open(path) as file:
                self.sizes[path] = size = file.seek(0, os.SEEK_END)
                if size < points.offset or points.has_holes:
                    points = Points()
                read(file, points)
        except FileNotFoundError:  # event files are the user's to delete
            return Points()
        except (OSError, ImportError):  # the latter, without TensorBoard
            self._is_whole = False
        self._is_whole &= not points.has_holes
        _remembered[path] = points
        if len(_remembered) > _REMEMBERED_FILES:
            _remembered.popitem(last=False)
        return points

    def _key(self, path: Path) -> str:
        """The same wherever the job's folder is seen from."""
        is_inside = path.is_relative_to(self.folder.path)
        return str(path.relative_to(self.folder.path) if is_inside else path)

    def save(self, curves: Curves) -> None:
        if not self._is_whole:
            return
        record = {
            "format": log.FORMAT,
            "files": sorted(map(self._key, [*self.logs, *self.boards])),
            "sizes": {self._key(path): size for path, size in self.sizes.items()},
            "curves": {name: list(each.thinned(SAVED_POINTS)) for name, each in curves.items()},
        }
        with suppress(OSError):  # also once it is packed, as its folder is then gone
            write_record(self.task.path / SAVED, record)

    def saved(self) -> Curves | None:
        """None if a file has come or grown since."""
        if SAVED not in self._names:
            return None
        with suppress(StoreError, KeyError, TypeError, ValueError):
            record = self.folder.pack.read_json(self.task.path / SAVED)
            now = set(map(self._key, [*self.logs, *self.boards]))
            if record["format"] != log.FORMAT or not now.issubset(record["files"]):
                return None
            sizes = record["sizes"].items()
            if all(self._size_of(self.folder.path / key) <= size for key, size in sizes):
                return {name: Curve(points) for name, points in record["curves"].items()}
        return None


def _event_files(folder: JobFolder, task: int) -> Iterator[tuple[Path, int]]:
    """Those in the folder of --tensorboard, with their ranks. A link's file is named by a log."""
    if folder.spec.tensorboard is None:
        return
    root = folder.tensorboard_logs(task)
    for parent, _, names in islice(os.walk(root), _MAX_FOLDERS):
        for path in (Path(parent, name) for name in names if "tfevents" in name):
            if path.is_file() and not path.is_symlink():
                match = _RANK_FOLDER.fullmatch(path.relative_to(root).parts[0])
                yield path, int(match[1]) if match else 0


def _continue(curves: dict, later: dict) -> None:
    for key, curve in later.items():
        curves[key] = curves[key].continued_by(curve) if key in curves else curve


def _named(runs: _Runs) -> Curves:
    """A tag that several of TensorBoard's runs have is told apart by their folders."""
    folders: dict[str, list[str]] = {}
    for run, tag in runs:
        if run:
            folders.setdefault(tag, []).append(run)
    return {
        _name(tag, run, folders[tag], ("", tag) in runs) if run else tag: curve
        for (run, tag), curve in runs.items()
    }


def _name(tag: str, run: str, runs: list[str], is_reported: bool) -> str:
    label = os.path.relpath(run, os.path.commonpath(runs))
    if label == ".":
        return f"tensorboard/{tag}" if is_reported else tag
    group = tag.replace("/", "_") + "_"  # `add_scalars` makes a folder for each of its keys
    return f"{tag}/{label.removeprefix(group)}" if label.startswith(group) else f"{label}/{tag}"
