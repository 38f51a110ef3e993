"""Removes what jobs and servers leave outside their own folders, once nothing needs it."""

import os
import re
import shutil
import time
from pathlib import Path

from ..debug import suppress
from .files import names_in

_DAY = 86400
_SESSION_DAYS = 30  # a live server touches its folder every minute, but it may be suspended
_SOFTWARE = re.compile(rb"(?:runtimes|site-packages)/[\w-]+")


def collect_leftovers(home: Path) -> int:
    """Returns the bytes freed."""
    named = _named_in([*home.glob("jobs/*/job.json")])
    named |= _named_in([home / name / "launch.json" for name in named])
    software = [
        home / kind / name
        for kind in ("runtimes", "site-packages")
        for name in names_in(home / kind)
        if f"{kind}/{name}" not in named and not name.startswith("shims-")  # a server uses those
    ]
    drafts = [*home.glob("runtimes/.*"), *home.glob("site-packages/.*")]
    answers = [*home.glob("cache/*.json"), *home.glob("cache/*/*")]
    freed = sum(_remove_if_old(path, 1) for path in [*software, *drafts, *answers])
    return freed + sum(_remove_if_old(path, _SESSION_DAYS) for path in home.glob("sessions/*"))


def _named_in(records: list[Path]) -> set[str]:
    """Read as text, so that a job that is damaged or of a newer format keeps its software too."""
    named: set[str] = set()
    for path in records:
        with suppress(FileNotFoundError, NotADirectoryError):
            named.update(map(os.fsdecode, _SOFTWARE.findall(path.read_bytes())))
    return named


def _remove_if_old(path: Path, days: int) -> int:
    """Returns the bytes freed. In place of a lock, it is renamed and its age is read again."""

    def is_old(path: Path) -> bool:
        return path.lstat().st_mtime < time.time() - days * _DAY

    with suppress(OSError):  # another collector may be at it too
        if is_old(path):
            aside = path.rename(path.with_name(f".{os.urandom(6).hex()}"))
            if not is_old(aside):  # a submit has just taken it up
                aside.rename(path)
                return 0
            size = sum(each.lstat().st_size for each in [aside, *aside.rglob("*")])
            if aside.is_dir():
                shutil.rmtree(aside)
            else:
                aside.unlink()
            return size
    return 0
