"""`runs()`."""

import datetime
import os
from typing import Any

from ...config import load_settings
from ...errors import GpulabError
from ..notebook import warn
from .listing import list_runs
from .records import Run, column_names, columns_of

_EXACT_AS_FLOAT = 2**53
_MOST_LISTED = 10


def runs(notebook: Any = None, tag: Any = None, since: Any = None, until: Any = None) -> Any:
    """A DataFrame with a row for each job or task, newest first, indexed by id.

    It has each run's scalar inputs and results, flattened (`config.rate`), the last and best value
    of each curve, and its state, time, GPU-hours, notebook, tags, note and git commit.

    `notebook` is a name, a path or a pattern. `tag` is one, or several that a run must all have.
    `since` and `until` are dates of submission, or ages such as "7d".
    """
    try:
        import pandas
    except ImportError:
        raise GpulabError("runs() needs pandas: install it, or use Lab's Runs tab.") from None
    found = list_runs(load_settings(), notebook, tag, since, until)
    if not found and (notebook or tag):
        warn(_what_there_is(list_runs(load_settings())))
    here = os.path.join(os.path.abspath(os.curdir), "")
    rows = list(map(columns_of, found))
    large: set[str] = set()
    for row in rows:
        row["created"] = datetime.datetime.fromtimestamp(int(row["created"]))
        row["notebook"] = row["notebook"] and row["notebook"].removeprefix(here)
        row["tags"] = list(row["tags"])
        large.update(
            name for name, each in row.items() if type(each) is int and abs(each) > _EXACT_AS_FLOAT
        )
    frame = pandas.DataFrame(rows, columns=column_names(found))
    for name in large:  # such as a seed, which would be rounded beside a missing value
        frame[name] = pandas.Series([row.get(name) for row in rows], dtype=object)
    frame = frame.astype({"task": "Int64", "seconds": float, "gpu_hours": float})
    return frame.set_index("id")


def _what_there_is(every: list[Run]) -> str:
    notebooks = [os.path.basename(run["notebook"]) for run in every if run["notebook"]]
    tags = [tag for run in every for tag in run["tags"]]

    def latest(names: list[str]) -> str:
        return ", ".join([*dict.fromkeys(names)][:_MOST_LISTED]) or "none"

    return f"No run matches. The latest notebooks: {latest(notebooks)}. Tags: {latest(tags)}."
