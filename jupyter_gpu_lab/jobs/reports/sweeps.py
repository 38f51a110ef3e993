"""A sweep's table, as a card shows it: a page of rows, in the order of one column."""

import math
from collections.abc import Container
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...store.records import State
from ...store.trials import PRUNED, search_of
from ..stored import StoredJob
from .advice import idle_tasks
from .records import SweepTable
from .searches import describe_best
from .summary import count_states

TABLE_ROWS, TABLE_COLUMNS = 50, 30
_NARROW = 8  # columns
_CELL_TEXT = 200

_Row = dict[str, Any]  # a task's parameters, state and scalar results, by name


def sweep_table(
    job: StoredJob,
    first: int = 0,
    count: int = TABLE_ROWS,
    sort: str | None = None,
    descending: bool = False,
) -> SweepTable:
    """`sort` names a column, or `state`. All of the sweep is sorted, and not only the page."""
    tasks = list(job.tasks)[:: -1 if descending and sort is None else 1]
    rows = _rows(job, tasks[first : first + count] if sort is None else tasks)
    columns = columns_for(list(rows.values()), swept=(job.spec.sweep or [{}])[0])
    if sort is not None:
        tasks = _in_order({task: row.get(sort) for task, row in rows.items()}, descending)
    idle = idle_tasks(job, job.status())
    table: SweepTable = {
        "counts": count_states(job),
        "columns": columns,
        "rows": [
            {
                "task": task,
                "state": rows[task]["state"],
                "idle": task in idle,
                "cells": [_cell(rows[task].get(name, "")) for name in columns],
            }
            for task in tasks[first : first + count]
        ],
    }
    if job.spec.search and (best := _best_trial(job)) is not None:
        table["best"] = {"task": best, "text": describe_best(job.folder, best)}
    return table


def columns_for(rows: list[_Row], swept: Container[str]) -> list[str]:
    """A wide table loses the fields that all its tasks share, such as an estimator's defaults."""
    names = list(dict.fromkeys(name for row in rows for name in row if name != "state"))

    def is_shared_field(name: str) -> bool:
        values = [repr(row[name]) for row in rows if name in row]
        return "." in name and name not in swept and len(values) > 1 and len(set(values)) == 1

    if len(names) > _NARROW:
        names = [name for name in names if not is_shared_field(name)]
    return names[:TABLE_COLUMNS]


def _best_trial(job: StoredJob) -> int | None:
    """As `trials.best_task` finds it, but from the rows, which are not read again at each look."""
    search = search_of(job.spec)
    ended = [task for task, status in job.statuses().items() if status.state is State.COMPLETED]
    values = {
        task: row[search["metric"]]
        for task, row in _rows(job, ended).items()
        if row["state"] != PRUNED and isinstance(row.get(search["metric"]), float)
    }
    return (max if search["maximize"] else min)(values, key=values.__getitem__, default=None)


@lru_cache(16)
def _completed_rows(folder: Path) -> dict[int, _Row]:
    """A sweep's, by task. They never change, and a sorted table needs them all at each look."""
    return {}


def _rows(job: StoredJob, tasks: list[int]) -> dict[int, _Row]:
    completed, statuses = _completed_rows(job.folder.path), job.statuses()
    rows = {}
    for task in tasks:
        state = statuses[task].state
        rows[task] = row = completed.get(task) or job.row(task, state)
        # On NFS a result can show here later than its task's end does.
        has_results = len(row) > len((job.spec.sweep or [])[task]) + 1
        if state is State.COMPLETED and has_results:
            completed[task] = row
    return rows


def _in_order(values: dict[int, Any], descending: bool) -> list[int]:
    """Numbers by size, and then text. A task with no value, or NaN, is last in both directions."""
    numbers, texts, lacking = [], [], []
    for task, value in values.items():
        if value is None or (isinstance(value, float) and math.isnan(value)):
            lacking.append(task)
        elif isinstance(value, int | float):
            numbers.append(task)
        else:
            texts.append(task)
    numbers.sort(key=values.__getitem__, reverse=descending)
    texts.sort(key=lambda task: str(values[task]).casefold(), reverse=descending)
    return numbers + texts + lacking


def _cell(value: object) -> str:
    """As text, since a browser would round a large integer."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:_CELL_TEXT]
