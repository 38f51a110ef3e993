"""What cards and the status bar show of a held allocation."""

import re
from pathlib import Path

from ...debug import suppress
from ...errors import GpulabError
from ...store import live
from ...store.owners import owner_of
from ..allocations import notebook_of
from ..stored import StoredJob
from .records import Holder, Workers


def notebook_name(allocation: StoredJob) -> str | None:
    path = notebook_of(owner_of(allocation.folder))
    return Path(path).name if path else None


def holder_under(root: str, allocation: StoredJob) -> Holder:
    """As a server on `root` knows the notebook and its kernel."""
    owner = owner_of(allocation.folder)
    kernel = re.search(r"kernel-([^/]+)\.json$", owner.kernel or "") if owner else None
    holder = Holder(notebook=None, kernel=kernel[1] if kernel else None)
    with suppress(ValueError):  # it has none, or none under the root
        holder["notebook"] = Path(notebook_of(owner) or "").relative_to(root).as_posix()
    return holder


def workers_in(allocation: StoredJob) -> Workers | None:
    """Its newest, by their folder alone."""
    with suppress(GpulabError):  # a fault of theirs must not show the allocation as damaged
        if folder := live.workers_of(allocation.folder):
            ranks = folder.spec.resources.ranks
            return Workers(id=folder.id, ranks=ranks, state=live.activity_of(folder))
    return None
