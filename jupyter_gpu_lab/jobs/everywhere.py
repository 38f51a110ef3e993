"""This kernel's `%%everywhere` cells. Nothing more is imported until it has one."""

import re
from typing import TYPE_CHECKING, Any

from . import notebook

if TYPE_CHECKING:
    from ..state.everywhere.cells import Cells
    from ..state.pull import Pulled
    from ..state.records import Result

MAGIC = re.compile(r"\s*%%everywhere(?:[ \t]+(.*))?(?:\r?\n|\r|$)")  # with the rest of its line
_KEY = "<everywhere>"  # among the shell's hidden names, which %reset clears


def cells_of(shell: Any) -> "Cells | None":
    cells = getattr(shell, "user_ns_hidden", {}).get(_KEY)
    return cells if cells and cells.all else None


def start_keeping(shell: Any) -> "Cells":
    from ..schedulers.environment import travels
    from ..state import references
    from ..state.everywhere import loading
    from ..state.everywhere.cells import Cells

    if _KEY not in shell.user_ns_hidden:
        shell.user_ns_hidden[_KEY] = Cells(shell.user_ns, travels)
        loading.notebooks.add(shell.user_ns_hidden[_KEY])
        references.resolver = loading.resolve
    return shell.user_ns_hidden[_KEY]


def other_cells() -> list[str]:
    """The notebook's history, without the cells that a job runs for itself."""
    history = notebook.history()
    if (cells := cells_of(notebook.shell())) is None:
        return history
    return [
        text
        for text in history
        if not ((magic := MAGIC.match(text)) and cells.same_as(text[magic.end() :], None))
    ]


def note_pull(result: "Result", pulled: "Pulled") -> None:
    """What such a cell made, and the job changed, has come back as new objects if it could."""
    from ..state.references import changes_kept

    pulled.notes += [
        f"The job's changes to {name!r} ({why}) cannot come back. Here, and in the next job, it is "
        "as its %%everywhere cell made it."
        for name, why in changes_kept(pulled.lost).items()
    ]
    if cells := cells_of(notebook.shell()):
        pulled.notes += cells.note_pull(set(result["succeeded"]) & set(pulled.bound))
