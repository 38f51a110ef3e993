"""Finds what cells assigned inside libraries, as in `library.flags.fast = True`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from types import ModuleType

from .. import libraries
from ..analysis.code import is_importable
from ..context import Namespace
from ..reducers.stdlib import note_rebound

_ASSIGNMENT = re.compile(r"(?:^|[;:])[ \t]*([^\W\d]\w*(?:\.\w+)+)[ \t]*[-+*/|]?=(?!=)", re.M)
# These describe one process, or travel as settings.
_OF_LIBRARIES = [each.settings_keys for each in libraries.ALL if each.settings_keys]
_NOT_CARRIED = re.compile("|".join(["sys:", "os:environ", *_OF_LIBRARIES]))


def keys_in(namespace: Namespace, cells: Iterable[str]) -> set[str]:
    """A `module:a.b` key for each. Their present values then travel as variables do."""
    keys = set()
    for target in {target for cell in cells for target in _targets_in(cell)}:
        root, _, path = target.partition(".")
        holder = namespace.get(root)
        if isinstance(holder, ModuleType) and holder.__name__ != "__main__":
            keys.add(f"{holder.__name__}:{path}")
        elif isinstance(holder, type) and is_importable(holder):
            keys.add(f"{holder.__module__}:{holder.__qualname__}.{path}")
    carried = {key for key in keys if not _NOT_CARRIED.match(key)}
    note_rebound(carried)  # or each would be pickled as the other side's own value
    return carried


@lru_cache(8192)
def _targets_in(cell: str) -> list[str]:
    return _ASSIGNMENT.findall(cell)
