"""Which notebook cell made a job, so that a list of jobs can lead back to it."""

import os
from pathlib import Path
from typing import Any

from ...debug import suppress
from ...errors import JobError, OptionError
from ...store.files import read_cache
from ...store.records import Origin
from ..stored import StoredJob

_MAX_PATH = 4096


def recorded_origin(job: StoredJob) -> Origin | None:
    return read_cache(job.folder.path / "origin.json")


def record_origin(job: StoredJob, origin: Origin | None) -> None:
    """The first one stands. A job is no worse for having none."""
    with suppress(OSError):
        if origin and not recorded_origin(job):
            job.folder.write("origin", origin)


def rename_origin(root: str, job: StoredJob, notebook: object) -> None:
    """A kernel keeps the name that its notebook had when it started, so the page corrects it."""
    path = Path(notebook) if isinstance(notebook, str) and len(notebook) < _MAX_PATH else Path()
    if not path.name or path.is_absolute() or ".." in path.parts:
        raise OptionError('Send a path inside the server\'s folder: {"notebook": "a/b.ipynb"}.')
    origin = recorded_origin(job)
    if not origin:
        raise JobError(f"Job {job.id} came from no notebook, so there is none to rename.")
    job.folder.write("origin", {**origin, "notebook": str(root / path)})


def is_from_notebook(job: StoredJob, search: str) -> bool:
    """Whether this text is in its notebook's name, or if it has a slash, in that one's path."""
    origin = recorded_origin(job)
    with suppress(KeyError, TypeError):  # damaged
        path = Path(origin["notebook"]) if origin else Path()
        return search.casefold() in (str(path) if "/" in search else path.name).casefold()
    return False


def running_cell(shell: Any) -> Origin | None:
    """As Jupyter's server and front end name it to the kernel."""
    request = getattr(shell, "parent_header", None) or {}
    notebook = os.environ.get("JPY_SESSION_NAME")
    cell = request.get("metadata", {}).get("cellId")
    return {"notebook": notebook, "cell": cell} if notebook and cell else None


def origin_under(root: str, job: StoredJob) -> Origin | None:
    """With the notebook's path as a server on `root` knows it. None if it is out of its reach."""
    origin = recorded_origin(job)
    if not origin:
        return None
    with suppress(KeyError, TypeError, ValueError):  # damaged, or not under the root
        path = Path(origin["notebook"]).relative_to(root)
        return {"notebook": path.as_posix(), "cell": str(origin["cell"])}
    return None
