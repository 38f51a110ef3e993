"""Which of the notebook's cells a piece of code came from, so that a job can name it so.

Code knows only a file name. The kernel's are temporary files, whose cells' numbers go in the job's
inputs. A cell that the job compiles has its number in its name, as in a terminal's IPython, so a
function that the job defines takes it along to a notebook or to a later job.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

NO_NUMBER = 0  # for code that was no notebook's cell, such as a template's script
_WITH_NUMBER = re.compile(r"<ipython-input-(\d+)-\w+>")


class Place(NamedTuple):
    """Where the code under a cell magic stands in the notebook. A list, once it is stored."""

    number: int  # as in In[4]
    lines_above: int  # the magic's line and blank ones, which IPython drops before it compiles

    @classmethod
    def of(cls, stored: Sequence[int] | None, code: str) -> "Place":
        """For code that has none stored, lines count from its own start."""
        return cls(*stored) if stored else cls(NO_NUMBER, _blank_lines_at_start(code))


def _blank_lines_at_start(code: str) -> int:
    return code[: len(code) - len(code.lstrip())].count("\n")


def place_in(cell: str, number: int, magic: str, code: str) -> Place | None:
    """None unless the cell is that magic over that code, whose indentation may have changed."""
    ours = [line.strip() for line in code.strip().splitlines()]
    whole = [line.strip() for line in cell.rstrip().splitlines()]
    above = whole[: len(whole) - len(ours)]
    if whole[len(above) :] != ours or not any(line.startswith(magic) for line in above):
        return None
    return Place(number, len(above))


def numbers_of(shell: Any, filenames: Iterable[str]) -> dict[str, int]:
    """For those files that are this shell's cells."""
    numbers = {}
    for filename in filenames:
        _, name = shell.compile.format_code_name(filename) or ("", "")
        if match := re.fullmatch(r"In\[(\d+)\]", name):
            numbers[filename] = int(match[1])
    return numbers


def _label(inputs: Mapping[str, Any], filename: str) -> tuple[str, str] | None:
    """In the two parts that IPython colours."""
    match = _WITH_NUMBER.fullmatch(filename)
    number = int(match[1]) if match else inputs.get("cell_files", {}).get(filename)
    if number is None:
        return None
    return ("Submitted", "code") if number == NO_NUMBER else ("Cell", f"In[{number}]")


def cell_name(inputs: Mapping[str, Any], filename: str) -> str | None:
    """Such as `Cell In[4]`, for a file name in the job that has these inputs. None for a file."""
    label = _label(inputs, filename)
    return " ".join(label) if label else None


def describe_line(inputs: Mapping[str, Any], filename: str, line: int) -> str:
    """A frame's place as a traceback gives it: `Cell In[4], line 4` or `File /a/b.py:4`."""
    name = cell_name(inputs, filename)
    return f"{name}, line {line}" if name else f"File {filename}:{line}"


def name_cells(shell: Any, inputs: Mapping[str, Any]) -> None:
    """Have the shell's tracebacks name the cells that another process compiled, too."""
    usual = shell.compile.format_code_name
    shell.compile.format_code_name = lambda filename: _label(inputs, filename) or usual(filename)
