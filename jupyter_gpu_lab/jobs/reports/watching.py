"""What a page that follows jobs needs, gathered so that it asks once for all of them."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...config import GpuLab
from ...debug import suppress
from ...errors import GpulabError
from ...store import nfs
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.records import State
from ..polling import Poll
from ..stored import StoredJob
from ..verdict import Status
from .advice import metrics
from .origins import origin_under
from .outputs import output_tail
from .summary import has_ended, summary

MAX_ACTIVE, MAX_NEW = 1000, 50
TABLE_ROWS, TABLE_COLUMNS = 50, 30
_CELL_TEXT = 200

_ended: set[Path] = set()  # spares a system call for each old job, every few seconds


@dataclass
class _Memory:
    """What was last read of a live job on a file server, for as long as nothing new shows there."""

    folder: JobFolder
    poll: Poll
    facts: dict[str, Any] | None = None
    read_at: float = 0
    usage: dict[str, Any] | None = None


_memories: dict[tuple[str, Path, str], _Memory] = {}  # by a server's root, the home, and the id


@dataclass
class View:
    """A card on the screen. With no `rank` it shows no output."""

    id: str
    task: int | None = None  # the task of a sweep whose output it shows
    rank: int | None = None
    attempt: int = 0
    offset: int = 0
    row: int = 0  # the first of a sweep's table


class _Seen(StoredJob):
    """Reads its tasks' states once, so that one answer agrees with itself and a sweep is cheap."""

    _each: dict[int, Status] | None = None

    def statuses(self) -> dict[int, Status]:
        self._each = self._each or super().statuses()
        return self._each

    def at(self, position: int) -> StoredJob:
        seen = _Seen(self.folder, self.settings, super().at(position).task)
        if self.task is None:
            (task,) = seen.tasks
            seen._each = {task: self.statuses()[task]}
        return seen


class Look:
    """One look at a user's jobs, for a server whose files are under `root`."""

    def __init__(self, settings: GpuLab, root: str) -> None:
        self._settings, self._root, self._home = settings, root, Home(settings.home_path)
        self._jobs: dict[str, StoredJob | None] = {}

    def _job(self, name: str) -> StoredJob | None:
        if name not in self._jobs:
            self._jobs[name] = None
            with suppress(GpulabError):
                memory = _memories.get((self._root, self._home.path, name))
                if memory and memory.folder.id == name:
                    folder, task = memory.folder, None
                else:
                    folder, task = self._home.find(name)
                if task is None or task in folder.spec.tasks:
                    self._jobs[name] = _Seen(folder, self._settings, task)
        return self._jobs[name]

    def _memory(self, job: StoredJob) -> _Memory | None:
        return _memories.get((self._root, self._home.path, job.id))

    def facts(self, job: StoredJob) -> dict[str, Any]:
        key, memory = (self._root, self._home.path, job.id), self._memory(job)
        if memory and not memory.poll.is_due() and memory.facts:
            seconds = memory.facts["seconds"]
            return memory.facts | {"seconds": seconds and seconds + time.time() - memory.read_at}
        facts = self._read_facts(job)
        if facts["kind"] and not State(facts["state"]).is_final and nfs.is_remote(self._home.path):
            poll = memory.poll if memory else Poll(job.folder, job.tasks)
            _memories[key] = _Memory(job.folder, poll, facts, time.time())
        else:
            _memories.pop(key, None)
        return facts

    def _usage(self, job: StoredJob) -> dict[str, Any]:
        if (memory := self._memory(job)) is None:
            return metrics(job)
        memory.usage = memory.usage or metrics(job)
        return memory.usage

    def _read_facts(self, job: StoredJob) -> dict[str, Any]:
        facts, has_variables = summary(job), False
        if facts["kind"] == "cell" and facts["tasks"] == 1 and State(facts["state"]).is_final:
            attempt = job.folder.task(job.tasks[0]).latest()
            has_variables = bool(attempt and "result.json" in attempt.names())
            has_variables = has_variables and facts["has_data"]
        return facts | {"origin": origin_under(self._root, job), "has_variables": has_variables}

    def jobs(self, wanted: list[str], after: str | None) -> dict[str, Any]:
        """Those wanted, those that have not ended, and those newer than `after`."""
        ids = self._home.ids()
        new = [each for each in ids[:MAX_NEW] if after is not None and each > after]
        names = dict.fromkeys([*wanted, *new, *self._active(ids)[:MAX_ACTIVE]])
        found = {name: (job := self._job(name)) and self.facts(job) for name in names}
        return {
            "time": time.time(),
            "jobs": {name: facts for name, facts in found.items() if facts or name in wanted},
            "newest": next(filter(self._job, ids), ""),
            "total": len(ids),
        }

    def _active(self, ids: list[str]) -> list[str]:
        active = []
        for name in ids:
            if (path := self._home.jobs / name) not in _ended and (job := self._job(name)):
                if self._memory(job) or not has_ended(job):
                    active.append(name)
                elif (path / "ended").exists():  # else it could not be read, this time
                    _ended.add(path)
        return active

    def view(self, view: View) -> dict[str, Any]:
        """A card's trouble is its own, and does not fail the others."""
        if not (job := self._job(view.id)):
            return {}
        try:
            shown = job if view.task is None else job.at(view.task)
            usage = self._usage(shown)
            ended = State(usage["state"]).is_final
            answer = {"nodes": usage["nodes"], "advice": usage["advice"] if ended else None}
            if view.task is not None:
                answer["task"] = self.facts(shown)
            if job.is_whole_sweep:
                answer["sweep"] = _sweep(job, view.row)
            if view.rank is not None and not shown.is_whole_sweep:
                answer["output"] = output_tail(shown, view.rank, view.attempt, view.offset)
            return answer
        except (GpulabError, OSError, IndexError) as error:
            return {"problem": str(error)}


def _sweep(job: StoredJob, first: int) -> dict[str, Any]:
    tasks = job.tasks[first : first + TABLE_ROWS]
    rows = [job.at(task).rows()[0] for task in tasks]
    columns = [name for name in {k: 0 for row in rows for k in row} if name != "state"]
    del columns[TABLE_COLUMNS:]
    return {
        "counts": Counter(status.state.value for status in job.statuses().values()),
        "columns": columns,
        "rows": [
            {"task": task, "state": row["state"], "cells": [_cell(row.get(c, "")) for c in columns]}
            for task, row in zip(tasks, rows, strict=True)
        ],
    }


def _cell(value: object) -> str:
    """As text, since a browser would round a large integer."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:_CELL_TEXT]
