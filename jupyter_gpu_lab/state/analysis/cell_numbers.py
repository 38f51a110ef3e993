"""Which of the notebook's cells a piece of code came from, so that a job can name it so.

Code knows only a file name. The kernel's are temporary files, whose cells' numbers go in the job's
inputs. A cell that the job compiles has its number in its name, as in a terminal's IPython, so a
function that the job defines takes it along to a notebook or to a later job.
"""

import re
from collections.abc import Mapping
from typing import Any

NO_NUMBER = 0  # for code that was no notebook's cell, such as a template's script
_WITH_NUMBER = re.compile(r"<ipython-input-(\d+)-\w+>")


def number_in_name(filename: str) -> int | None:
    match = _WITH_NUMBER.fullmatch(filename)
    return int(match[1]) if match else None


def cell_name(inputs: Mapping[str, Any], filename: str) -> str | None:
    """Such as `Cell In[4]`, for a file name in the job that has these inputs. None for a file."""
    number = inputs.get("cell_files", {}).get(filename, number_in_name(filename))
    if number is None:
        return None
    return "Submitted code" if number == NO_NUMBER else f"Cell In[{number}]"


def describe_line(inputs: Mapping[str, Any], filename: str, line: int) -> str:
    """A frame's place as a traceback gives it: `Cell In[4], line 4` or `File /a/b.py:4`."""
    name = cell_name(inputs, filename)
    return f"{name}, line {line}" if name else f"File {filename}:{line}"


def lines_above(cell: str, code: str) -> int | None:
    """How many lines stand above the first that is not blank in `code`. None unless the cell ends
    with that code. IPython may have changed its indentation and its line ends."""
    ours = [line.strip() for line in code.strip().splitlines()]
    whole = [line.strip() for line in cell.rstrip().splitlines()]
    return len(whole) - len(ours) if ours and whole[-len(ours) :] == ours else None
