"""Finds a job's code among the notebook's cells, for its tracebacks."""

import traceback
from collections.abc import Iterable, Sequence
from types import CodeType

from ...state.analysis.cell_numbers import Place, numbers_of, place_in
from ...state.records import Inputs
from .. import notebook


def note_places(record: Inputs, source: str, functions: Iterable[CodeType]) -> None:
    """Add those of the submitted cell, of the functions that go with it, and of %%everywhere."""
    if (shell := notebook.shell()) is None:
        return
    record["cell"] = running_place(source)
    record["cell_files"] = numbers_of(shell, {code.co_filename for code in functions})
    if "everywhere" in record:
        history = notebook.history()
        record["everywhere_cells"] = [_last_place(history, code) for code in record["everywhere"]]


def running_place(source: str) -> Place | None:
    """None unless the running cell is `%%submit` over this code.

    Its number is read from its frame. IPython's counter moves on before a cell in some releases
    and after it in others.
    """
    if not (history := notebook.history()):
        return None
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)]
    outermost_first = list(numbers_of(notebook.shell(), reversed(files)).values())
    if not outermost_first:
        return None
    return place_in(history[-1], outermost_first[0], "%%submit", source)


def _last_place(history: Sequence[str], code: str) -> Place | None:
    for number, cell in reversed(list(enumerate(history))):
        if "%%everywhere" in cell and (place := place_in(cell, number, "%%everywhere", code)):
            return place
    return None
