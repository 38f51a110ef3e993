"""What a page that follows jobs needs, gathered so that it asks once for all of them."""

import time
from dataclasses import dataclass
from pathlib import Path

from ...config import GpuLab
from ...debug import suppress
from ...errors import GpulabError
from ...store import nfs
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.records import State
from ..options.rerun import option_values
from ..polling import Poll
from ..stored import StoredJob
from ..verdict import Status
from .advice import advice, node_views
from .curves import card_charts
from .edits import checksums
from .holding import holder_under
from .origins import origin_under
from .outputs import output_tail
from .records import CardData, Watched, WatchedJobs
from .summary import has_ended, summary
from .sweeps import sweep_table

MAX_ACTIVE, MAX_NEW = 1000, 50

_ended: set[Path] = set()  # spares a system call for each old job, every few seconds


@dataclass
class _Cached:
    """What was last read of a live job on a file server, for as long as nothing new shows there."""

    folder: JobFolder
    poll: Poll
    facts: Watched
    read_at: float
    usage: CardData | None = None


_cache: dict[tuple[str, Path, str], _Cached] = {}  # by a server's root, the home, and the id


@dataclass
class View:
    """A card on the screen. With no `rank` it shows no output."""

    id: str
    task: int | None = None  # the task of a sweep whose output it shows
    rank: int | None = None
    attempt: int = 0
    offset: int = 0
    row: int = 0  # the first of a sweep's table
    sort: str | None = None  # the column that orders that table
    descending: bool = False


class _JobSnapshot(StoredJob):
    """Reads its tasks' states once, so that one answer agrees with itself and a sweep is cheap."""

    _each: dict[int, Status] | None = None

    def statuses(self) -> dict[int, Status]:
        self._each = self._each or super().statuses()
        return self._each

    def at(self, position: int) -> StoredJob:
        seen = _JobSnapshot(self.folder, self.settings, super().at(position).task)
        if self.task is None:
            (task,) = seen.tasks
            seen._each = {task: self.statuses()[task]}
        return seen


class Look:
    """One look at a user's jobs, for a server whose files are under `root`."""

    def __init__(self, settings: GpuLab, root: str) -> None:
        self._settings, self._root, self._home = settings, root, Home(settings.home_path)
        self._jobs: dict[str, StoredJob | None] = {}
        self._found: dict[str, Watched | None] = {}  # what `jobs` has answered

    def _job(self, name: str) -> StoredJob | None:
        """The same object each time that it is asked for. None if there is no such job."""
        if name not in self._jobs:
            self._jobs[name] = None
            with suppress(GpulabError):
                cached = _cache.get((self._root, self._home.path, name))
                if cached and cached.folder.id == name:
                    folder, task = cached.folder, None
                else:
                    folder, task = self._home.find(name)
                if task is None or task in folder.spec.tasks:
                    self._jobs[name] = _JobSnapshot(folder, self._settings, task)
        return self._jobs[name]

    def _cached(self, job: StoredJob) -> _Cached | None:
        return _cache.get((self._root, self._home.path, job.id))

    def facts(self, job: StoredJob) -> Watched:
        """From the cache while nothing new shows in the job's folder, with its clock moved on."""
        cached = self._cached(job)
        if cached and not cached.poll.is_due():
            facts = cached.facts.copy()
            if facts["seconds"]:
                facts["seconds"] += time.time() - cached.read_at
            return facts
        facts = self._read_facts(job)
        key = (self._root, self._home.path, job.id)
        if facts["kind"] and not State(facts["state"]).is_final and nfs.is_remote(self._home.path):
            poll = cached.poll if cached else Poll(job.folder, job.tasks)
            _cache[key] = _Cached(job.folder, poll, facts, time.time())
        else:
            _cache.pop(key, None)
        return facts

    def _usage(self, job: StoredJob) -> CardData:
        cached = self._cached(job)
        if cached is None:
            return _read_usage(job)
        cached.usage = cached.usage or _read_usage(job)
        return cached.usage.copy()

    def _read_facts(self, job: StoredJob) -> Watched:
        facts = summary(job)
        has_variables = False
        if facts["kind"] == "cell" and facts["tasks"] == 1 and State(facts["state"]).is_final:
            attempt = job.folder.task(job.tasks[0]).latest()
            has_result = facts["kept"] or (attempt and "result.json" in attempt.names())
            has_variables = bool(has_result and facts["has_data"])
        elif facts["kind"] == "cell" and job.spec.search:  # its best trial's
            has_variables = facts["state"] == State.COMPLETED and facts["has_data"]
        origin = origin_under(self._root, job)
        watched: Watched = {**facts, "origin": origin, "has_variables": has_variables}
        if facts["kind"]:
            watched["request"] = option_values(job.spec.resources)
            watched["checksums"] = checksums(job)
        if facts["kind"] == "allocation":
            watched["holder"] = holder_under(self._root, job)
        return watched

    def jobs(self, wanted: list[str], after: str | None) -> WatchedJobs:
        """Those wanted, those that have not ended, and those newer than `after`."""
        ids = self._home.ids()
        new = [each for each in ids[:MAX_NEW] if after is not None and each > after]
        found: dict[str, Watched | None] = {}
        for name in dict.fromkeys([*wanted, *new, *self._active(ids)[:MAX_ACTIVE]]):
            if job := self._job(name):
                found[name] = self.facts(job)
            elif name in wanted:
                found[name] = None
        self._found = found
        newest = next(filter(self._job, ids), "")
        return {"time": time.time(), "jobs": found, "newest": newest, "total": len(ids)}

    def _active(self, ids: list[str]) -> list[str]:
        active = []
        for name in ids:
            path = self._home.jobs / name
            job = None if path in _ended else self._job(name)
            if job is None:
                continue
            if self._cached(job) or not has_ended(job):
                active.append(name)
            elif (path / "ended").exists():  # else it could not be read, this time
                _ended.add(path)
        return active

    def view(self, view: View) -> CardData:
        """A card's trouble is its own, and does not fail the others."""
        job = self._job(view.id)
        if job is None:
            return {}
        try:
            return self._card_data(job, view)
        except (GpulabError, OSError, IndexError) as error:
            return {"problem": str(error)}

    def _card_data(self, job: StoredJob, view: View) -> CardData:
        shown = job if view.task is None else job.at(view.task)
        data = self._usage(shown)
        if view.task is not None:
            data["task"] = self.facts(shown)
        facts = data.get("task") or self._found.get(view.id) or self.facts(job)
        if charts := card_charts(shown, facts):
            data["curves"] = charts
        if job.is_whole_sweep:
            data["sweep"] = sweep_table(job, view.row, sort=view.sort, descending=view.descending)
        if view.rank is not None and not shown.is_whole_sweep:
            data["output"] = output_tail(shown, view.rank, view.attempt, view.offset)
        return data


def _read_usage(job: StoredJob) -> CardData:
    """The advice reads every attempt's files, and a card shows it only at the end."""
    status = job.status()
    closing = advice(job, status) if status.state.is_final else None
    return {"nodes": node_views(job, job.statuses()), "advice": closing}
