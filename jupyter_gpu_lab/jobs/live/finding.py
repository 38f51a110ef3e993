"""Finds this notebook's live workers, also after the kernel has restarted."""

from ...config import load_settings
from ...store import live
from ...store.folder import JobFolder
from ..allocations import is_own
from ..stored import StoredJob
from .workers import Workers

_current: Workers | None = None


def current() -> Workers | None:
    """The newest, even if they have ended. It is the same object for as long as they are."""
    if _current and _current.is_open():
        return _current
    for allocation in live.allocations_with_workers(load_settings().home_path):
        if (folder := live.workers_of(allocation)) and is_own(allocation):
            return make_current(folder)
    return None


def make_current(folder: JobFolder) -> Workers:
    global _current
    if _current is None or _current.folder.path != folder.path:
        if _current:
            _current.link.close()
        _current = Workers(StoredJob(folder, load_settings()))
    return _current
