"""Makes the notebook's tracebacks read as they would with no job between."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.compilerop import code_name

from jupyter_gpu_lab.state.analysis.cell_numbers import Place, name_cells

_NOT_A_FILE = ("<cell>", "<tokenize>", "<string>")  # our analysis's name, and the tokenizer's


def install(shell: Any) -> None:
    name_cells(shell, {})  # for the functions that jobs define
    usual = shell.showsyntaxerror

    def showsyntaxerror(*arguments: Any, **options: Any) -> None:
        """IPython lets any exception give its own traceback, except for a SyntaxError."""
        error = sys.exception()
        if render := getattr(error, "_render_traceback_", None):
            shell._showtraceback(type(error), error, render())
        else:
            usual(*arguments, **options)

    shell.showsyntaxerror = showsyntaxerror


@contextmanager
def plain_syntax_errors(shell: Any, cell: str | None) -> Iterator[None]:
    """One in the code to be submitted is shown as a cell's own is: by its line, with no frames."""
    try:
        yield
    except SyntaxError as error:
        if cell is not None and error.filename in _NOT_A_FILE:
            _move_to_cell(error, cell)
        lines = shell.SyntaxTB.structured_traceback(type(error), error, [])
        vars(error)["_render_traceback_"] = lines.copy
        raise


def _move_to_cell(error: SyntaxError, cell: str) -> None:
    """Its lines count from the first line of code, and not from the top of the cell."""
    from jupyter_gpu_lab.jobs.submission.places import running_place

    number, above = Place.of(running_place(cell), cell)
    error.filename = code_name(cell, number)
    if error.lineno:
        lines = cell.lstrip().split("\n")
        if not error.text and error.lineno <= len(lines):  # as for `return` outside a function
            error.text = lines[error.lineno - 1]
        error.lineno += above
    if error.end_lineno:
        error.end_lineno += above
    error.msg = re.sub(r"(?<= line )\d+", lambda line: str(int(line[0]) + above), error.msg)
