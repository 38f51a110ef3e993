"""Tells the user's frames from a library's and from ours, by their files' names."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..patterns import lazy_pattern
from ..state.analysis.cell_numbers import cell_name
from ..state.analysis.user_modules import is_own_path

_OUR_FILE = lazy_pattern(r"/jupyter_gpu_lab/((runner|state|store|jobs)/|(checkpoint|debug)\.py)")
_PYTHONS_FOLDER = lazy_pattern(r"/lib(64)?/python3\.\d+/")  # an image's is not this process's
_UNDER_A_MAGIC = ("<timed ", "<magic-timeit>")


def is_our_code(file: str) -> bool:
    """Not by this file's own path: an image has a copy of the package."""
    return bool(_OUR_FILE.search(file))


def is_own_code(inputs: Mapping[str, Any], file: str) -> bool:
    """Whether it is a notebook's cell, or a file of the user's that is not installed."""
    if cell_name(inputs, file) or file.startswith(_UNDER_A_MAGIC):
        return True
    is_elsewhere = file.startswith("<") or is_our_code(file)
    return not is_elsewhere and is_own_path(file) and not _PYTHONS_FOLDER.search(file)


def first_users_frame(inputs: Mapping[str, Any], files: Sequence[str]) -> int:
    """How many of a stack's outer frames only lead to the user's code. If none is the user's, as
    when the job is a library's function, it starts from our innermost."""
    for position, file in enumerate(files):
        if is_own_code(inputs, file):
            return position
    return max((position for position, file in enumerate(files) if is_our_code(file)), default=0)
